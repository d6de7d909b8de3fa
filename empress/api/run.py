"""A run, for reading and for tagging afterwards."""

import copy
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

from empress.api.variables import Variables
from empress.core.columns import Array
from empress.core.table import Table
from empress.query import request
from empress.query.cover import Wanted
from empress.query.hits import Chunks, Tags
from empress.query.reader import Reader
from empress.query.result import read_box
from empress.storage.snapshot import Snapshot

if TYPE_CHECKING:
    from empress.client.tags import Tagger

Params = Mapping[str, Any] | None


class Run:
    """One run, as of one commit until `refresh()`.

    On a handle that has a `comm`, `chunks`, `tags`, `steps`, `tag_types`, `query` and `refresh`
    are collective. With `deal=True`, the ranks that ask the same query each get an even share.

    Every filter is optional. `box` keeps what overlaps it; `steps` is a number, a list, a range
    or a slice; `params` gives the values of `$names` in `where`; `order_by` is like "max desc".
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
        steps = self._snapshot.state.steps
        return int(steps[-1]) if len(steps) else None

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
        params: Params = None,
        order_by: str | None = None,
        limit: int | None = None,
        deal: bool = False,
    ) -> Chunks:
        """The chunks that meet a condition such as "max > 900 and not tag.blob"."""
        return self._ask(
            "chunks", deal, where, params, order_by, limit, var=var, box=box, steps=steps
        )

    def tags(
        self,
        name: str | None = None,
        where: str | None = None,
        *,
        var: str | None = None,
        box: Any = None,
        steps: Any = None,
        params: Params = None,
        order_by: str | None = None,
        limit: int | None = None,
        deal: bool = False,
    ) -> Tags:
        """The tags that meet a condition such as "value > 0.5"."""
        return self._ask(
            "tags", deal, where, params, order_by, limit, name=name, var=var, box=box, steps=steps
        )

    def steps(
        self,
        where: str | None = None,
        *,
        var: str | None = None,
        box: Any = None,
        steps: Any = None,
        params: Params = None,
        order_by: str | None = None,
        limit: int | None = None,
        deal: bool = False,
    ) -> Table:
        """The steps that meet a condition such as "tag.energy > 3", and hold `var` in `box`."""
        return self._ask(
            "steps", deal, where, params, order_by, limit, var=var, box=box, steps=steps
        )

    def tag_types(self, *, var: str | None = None, box: Any = None, steps: Any = None) -> Table:
        """The names of the tags that are present, with their types and counts."""
        return self._ask("tag_types", False, var=var, box=box, steps=steps)

    def query(
        self,
        text: str,
        params: Params = None,
        *,
        var: str | None = None,
        name: str | None = None,
        box: Any = None,
        steps: Any = None,
        deal: bool = False,
    ) -> Any:
        """As `store.query`, on this run."""
        filters = {"name": name, "var": var, "box": box, "steps": steps}
        return self._reader.ask(lambda: request.parse(text, self.name, params, **filters), deal)

    def _ask(self, subject: str, deal: bool, *arguments: Any, **filters: Any) -> Any:
        return self._reader.ask(
            lambda: request.build(subject, self.name, *arguments, **filters), deal
        )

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
        cover, chunks = self._reader.cover(
            lambda: Wanted.of(self.name, var, box, step, time), collective
        )
        return read_box(f'"{var}" at step {cover.step}', cover, chunks, out, fill)

    def tag(
        self,
        name: str,
        value: Any = None,
        *,
        on: Any = None,
        var: str | None = None,
        step: int | None = None,
        box: Any = None,
    ) -> None:
        """Tag the run, a committed `step`, a `box` of `var` in it, or the hits `on`.

        This is a transaction of its own. Afterwards, the handle sees it and all before it.
        """
        from empress.client.afterwards import tag_afterwards

        self._commit_tags(
            lambda tagger: tag_afterwards(tagger, self._snapshot, name, value, on, var, step, box)
        )

    def tag_boxes(
        self, name: str, values: Any, *, var: str, step: int, start: Any, stop: Any
    ) -> None:
        """Tag many boxes of a committed step in one transaction, as `empress.tag_boxes` does."""
        from empress.client.afterwards import place

        self._commit_tags(
            lambda tagger: tagger.many(
                name, values, var, start, stop, place(self._snapshot, step, var)
            )
        )

    def _commit_tags(self, add: Callable[["Tagger"], None]) -> None:
        from empress.client.writer import Writer

        snapshot = self._snapshot
        state = snapshot.state.copy()
        snapshot.log.catch_up(state)
        Writer.analyst(snapshot.log, state).tag(add)
        self._own_reader.adopt(Snapshot(snapshot.log, state))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        """A reader holds nothing that needs closing."""

    def __repr__(self) -> str:
        steps, variables = self._snapshot.state.steps, self._snapshot.variables
        return f'<run "{self.name}": {len(steps)} steps of {len(variables)} variables>'
