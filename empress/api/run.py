"""A run, for reading and for tagging afterwards."""

import contextlib
import copy
import functools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from empress.api.variables import Variables
from empress.client import editing
from empress.core.columns import Array
from empress.core.errors import NotFoundError, UsageError
from empress.core.table import Table
from empress.query import request
from empress.query.cover import Wanted
from empress.query.find import Cells
from empress.query.hits import Chunks, Tags
from empress.query.reader import Reader, portable
from empress.storage.log import Log
from empress.storage.snapshot import Snapshot
from empress.storage.state import RunState

if TYPE_CHECKING:
    from empress.client.afterwards import Tagging
    from empress.client.tags import Tagger

Params = Mapping[str, Any] | None


class Run:
    """One run, as of one commit until `refresh()`.

    On a handle that has a `comm`, `chunks`, `tags`, `steps`, `tag_types`, `find`, `query` and
    `refresh` are collective. With `deal=True`, ranks that ask the same each get an even share.

    Every filter is optional. `box` keeps what overlaps it; `steps` is a number, a list, a range
    or a slice; `time` is a number or a pair; `params` gives the values of `$names` in `where`;
    `order_by` is like "max desc".

    Each change is a transaction. After one, the handle shows it and all commits before it.
    """

    def __init__(self, reader: Reader, name: str) -> None:
        self.name = name
        self._own_reader = reader

    @property
    def _reader(self) -> Reader:
        return self._own_reader

    @property
    def _snapshot(self) -> Snapshot:
        return self._reader.snapshot(self.name)

    @property
    def variables(self) -> Variables:
        return Variables(self._snapshot, {})

    @property
    def params(self) -> dict[str, Any]:
        return copy.deepcopy(self._snapshot.params)

    @property
    def last_step(self) -> int | None:
        """The newest committed step."""
        return self._snapshot.state.last_step()

    @property
    def hidden_steps(self) -> list[int]:
        return [step for step, _ in self._snapshot.state.hidden.values()]

    def refresh(self) -> Self:
        """See what has been committed since this handle was opened."""
        self._reader.refresh(self.name)
        return self

    def chunks(
        self,
        var: str | None = None,
        where: str | None = None,
        *,
        box: Any = None,
        steps: Any = None,
        time: Any = None,
        params: Params = None,
        order_by: str | None = None,
        limit: int | None = None,
        deal: bool = False,
    ) -> Chunks:
        """The chunks that meet a condition such as "max > 900 and not tag.blob"."""
        return self._ask(
            "chunks", deal, where, params, order_by, limit, var=var, box=box, steps=steps, time=time
        )

    def tags(
        self,
        name: str | None = None,
        where: str | None = None,
        *,
        var: str | None = None,
        box: Any = None,
        steps: Any = None,
        time: Any = None,
        params: Params = None,
        order_by: str | None = None,
        limit: int | None = None,
        deal: bool = False,
    ) -> Tags:
        """The tags that meet a condition such as "value > 0.5"."""
        return self._ask(
            "tags",
            deal,
            where,
            params,
            order_by,
            limit,
            name=name,
            var=var,
            box=box,
            steps=steps,
            time=time,
        )

    def steps(
        self,
        where: str | None = None,
        *,
        var: str | None = None,
        box: Any = None,
        steps: Any = None,
        time: Any = None,
        params: Params = None,
        order_by: str | None = None,
        limit: int | None = None,
        deal: bool = False,
    ) -> Table:
        """The steps that meet a condition such as "tag.energy > 3", and hold `var` in `box`."""
        return self._ask(
            "steps", deal, where, params, order_by, limit, var=var, box=box, steps=steps, time=time
        )

    def tag_types(
        self, *, var: str | None = None, box: Any = None, steps: Any = None, time: Any = None
    ) -> Table:
        """The names of the tags that are present, with their types and counts."""
        return self._ask("tag_types", False, var=var, box=box, steps=steps, time=time)

    def find(
        self,
        where: str,
        *,
        also: Any = None,
        box: Any = None,
        steps: Any = None,
        time: Any = None,
        params: Params = None,
        order_by: str | None = None,
        limit: int | None = None,
        deal: bool = False,
    ) -> Cells:
        """The cells that meet a condition such as "temperature > 900 and pressure < 2".

        The result shows the condition's variables at those cells, and `also` any others.
        """
        return self._ask(
            "cells",
            deal,
            where,
            params,
            order_by,
            limit,
            also=also,
            box=box,
            steps=steps,
            time=time,
        )

    def find_batches(
        self,
        where: str,
        *,
        rows: int = 2**18,
        also: Any = None,
        box: Any = None,
        steps: Any = None,
        time: Any = None,
        params: Params = None,
        deal: bool = False,
    ) -> Iterator[Any]:
        """As `find`, in tables of at most `rows` cells, for an answer too large for memory.

        Steps come in order, and the cells of a step box by box. Only the call is collective.
        """

        def build() -> request.Query:
            if not isinstance(rows, int | np.integer) or rows < 1:
                raise UsageError(f"rows is a positive whole number, not {rows!r}")
            return request.build(
                "cells", self.name, where, params, also=also, box=box, steps=steps, time=time
            )

        return self._reader.stream(build, rows, deal)

    def query(self, text: str, params: Params = None, *, deal: bool = False, **filters: Any) -> Any:
        """As `store.query`, on this run."""
        return self._reader.ask(
            lambda: request.dealable(request.parse(text, self.name, params, **filters), deal), deal
        )

    def sql(self, text: str, params: Params = None) -> Table:
        """As `store.sql`, on this run."""
        from empress.query import sql

        return sql.answer(self._reader, text, params, self.name)

    def watch(self, text: str, params: Params = None, **options: Any) -> Any:
        """Each commit's matches for a query, in order, until the run closes."""
        from empress.live.watching import watch

        return watch(self._own_reader.path, text, params, run=self.name, **options)

    def _ask(self, subject: str, deal: bool, *arguments: Any, **filters: Any) -> Any:
        if "var" in filters:
            filters["var"] = self._known_as(filters["var"])

        def build() -> request.Query:
            query = request.build(subject, self.name, *arguments, **filters)
            return request.dealable(query, deal) if deal else query

        return self._reader.ask(build, deal)

    def _known_as(self, var: Any) -> Any:
        return self.variables.known_as(var) if type(var) is str and var.startswith("/") else var

    def read(
        self,
        var: str,
        step: int | None = None,
        box: Any = None,
        *,
        time: float | None = None,
        out: Array | None = None,
        fill: Any = None,
        collective: bool = False,
    ) -> Array:
        """Any box of a variable at a `step` or a `time`; by default all of it, at its newest step.

        Cells that nobody wrote raise, unless `fill` stands in for them. On a handle with a `comm`,
        `collective=True` lets the servers find the chunks for all ranks, each for its own box.
        """
        var = self._known_as(var)
        return self._reader.read(
            lambda: Wanted.of(self.name, var, box, step, time), out, fill, collective
        )

    def tag(
        self,
        name: str,
        value: Any = None,
        *,
        on: Any = None,
        var: str | None = None,
        step: int | None = None,
        box: Any = None,
        replace: bool = False,
    ) -> None:
        """Tag the run, a committed `step`, a `box` of `var` in it, or the hits `on`.

        Hits are chunks, tags, steps or cells. Cells are tagged in `var`, by default their first.
        `replace` removes the tags of that name that are at exactly the same place.
        """
        with self.tagging() as batch:
            batch.tag(name, value, on=on, var=var, step=step, box=box, replace=replace)

    def tag_boxes(
        self,
        name: str,
        values: Any,
        *,
        var: str,
        step: int,
        start: Any,
        stop: Any,
        replace: bool = False,
    ) -> None:
        """Tag many boxes of a committed step, as `empress.tag_boxes` does in an open one."""
        with self.tagging() as batch:
            batch.tag_boxes(
                name, values, var=var, step=step, start=start, stop=stop, replace=replace
            )

    def untag(
        self, which: Any, *, var: str | None = None, step: int | None = None, box: Any = None
    ) -> None:
        """Remove the tags that `run.tags` found, or those of a name at exactly one place."""
        with self.tagging() as batch:
            batch.untag(which, var=var, step=step, box=box)

    @contextlib.contextmanager
    def tagging(self) -> Iterator["Tagging"]:
        """A batch with `tag`, `tag_boxes` and `untag`, which commits whole or not at all."""
        from empress.client.afterwards import Tagging

        snapshot = self._snapshot
        with self._tagger() as tagger, contextlib.closing(Tagging(tagger, snapshot)) as batch:
            yield batch

    @contextlib.contextmanager
    def _tagger(self) -> Iterator["Tagger"]:
        from empress.client.writer import Writer

        with self._changing() as (log, state), Writer.analyst(log, state).tagging() as tagger:
            yield tagger

    @contextlib.contextmanager
    def _changing(self) -> Iterator[tuple[Log, RunState]]:
        """The run as it is now, for a transaction after which this handle shows that."""
        log, state = self._snapshot.log, self._snapshot.state.copy()
        log.catch_up(state)
        yield log, state
        self._own_reader.adopt(Snapshot(log, state))

    def hide(self, steps: Any) -> None:
        """Leave steps out of every answer, and keep their files, until `show`."""
        self._edit(editing.hide(steps))

    def show(self, steps: Any) -> None:
        self._edit(editing.show(steps))

    def delete_steps(self, steps: Any) -> None:
        """Delete steps, with their chunks and tags. Their files go at the next `gc`."""
        self._edit(editing.delete_steps(steps))

    def delete_variable(self, name: str) -> None:
        """Delete a variable from every step, with the tags on it."""
        self._edit(editing.delete_variable(name))

    def delete_tag_type(self, name: str) -> None:
        """Delete every tag of a name, which can then take another type."""
        self._edit(editing.delete_tag_type(name))

    def delete(self) -> None:
        """Delete the whole run, and free its name. A job that is writing it can commit no more."""
        self._edit(editing.delete_run)

    def _edit(self, edit: editing.Edit) -> None:
        record = functools.partial(edit, self._snapshot)
        with self._changing() as (log, state):
            editing.commit(log, state, record)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self._own_reader.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, here or in another process, is a plain reader of the same snapshot."""
        return Run, (portable(self._reader, self.name), self.name)

    def _repr_html_(self) -> str:
        from empress.api.notebook import run_html

        return run_html(self)

    def __repr__(self) -> str:
        try:
            steps, variables = self._snapshot.state.steps, self._snapshot.variables
        except NotFoundError:
            return f'<run "{self.name}": deleted>'
        return f'<run "{self.name}": {len(steps)} steps of {len(variables)} variables>'
