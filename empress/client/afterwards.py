"""Adding and removing tags on what is already committed."""

import functools
from typing import Any, NamedTuple

import msgspec
import numpy as np

from empress.client.tags import Place, Tagger
from empress.core.box import Box, Region
from empress.core.columns import Array
from empress.core.coordinates import in_indices
from empress.core.errors import NotFoundError, UsageError
from empress.core.table import Row, Table
from empress.core.values import typed
from empress.core.variable import check_name
from empress.query import cover, hits
from empress.query.find import Cells
from empress.query.hits import Chunk, Tag, Tags
from empress.query.request import step_number
from empress.query.scan import Scan, Scanner
from empress.storage.records import Removal
from empress.storage.schema import ON_RUN
from empress.storage.snapshot import Snapshot


class _Spot(NamedTuple):
    """Boxes of a variable at a step; without `var`, the step; without `step`, the run."""

    step: int | None
    var: str | None
    start: Array
    stop: Array


class Tagging:
    """Changes to a run's tags that commit together, when the `with` block ends.

    Removing and replacing act on tags that were committed before, not on those of this batch.
    """

    def __init__(self, tagger: Tagger, snapshot: Snapshot) -> None:
        self._open_tagger: Tagger | None = tagger
        self._snapshot = snapshot
        self._places = functools.cache(self._find_place)

    def close(self) -> None:
        self._open_tagger = None

    @property
    def _tagger(self) -> Tagger:
        if self._open_tagger is None:
            raise UsageError("this batch has ended; tag inside `with run.tagging() as batch:`")
        return self._open_tagger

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
        """As `run.tag`."""
        if on is None:
            place = self._place(step, var)
            self._tagger.one(name, value, var, box, place)
            if replace:
                self._tagger.remove(name, var, self._removal(var, place, box))
        elif step is not None or box is not None or not (var is None or isinstance(on, Cells)):
            raise UsageError(f'tag "{name}" takes on=, or step=, var= and box=, but not both')
        else:
            typed(check_name(name, "tag"), value)  # refused even if there is no hit
            spots = self._of_cells(on, var) if isinstance(on, Cells) else self._of_rows(on)
            for step, var, start, stop in spots:
                if step is None or var is None:
                    self.tag(name, value, step=step, replace=replace)
                    continue
                values = [value] * len(start)
                self.tag_boxes(
                    name, values, var=var, step=step, start=start, stop=stop, replace=replace
                )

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
        """As `run.tag_boxes`."""
        place = self._place(step, var)
        boxes = self._tagger.many(name, values, var, start, stop, place)
        for first, last in zip(*(ends.tolist() for ends in boxes), strict=True) if replace else ():
            self._tagger.remove(name, var, Removal(place.target, tuple(first), tuple(last)))

    def untag(
        self, which: Any, *, var: str | None = None, step: int | None = None, box: Any = None
    ) -> None:
        """As `run.untag`."""
        if isinstance(which, Tag | Tags | list | tuple):
            if var is not None or step is not None or box is not None:
                raise UsageError(
                    "untag takes tags from a query, or a name and a place, but not both"
                )
            for tag in [which] if isinstance(which, Tag) else which:
                if not isinstance(tag, Tag):
                    raise UsageError(f"untag takes a name, or what run.tags found, not {tag!r}")
                self._check_is_ours(tag, tag.owner)
                removal = Removal(
                    tag.owner,
                    tag.start or (),
                    tag.stop or (),
                    msgspec.msgpack.encode(tag.value),
                    tag.commit + 1,
                )
                self._tagger.remove(tag.name, tag.var, removal)
            return
        name, place = check_name(which, "tag"), self._place(step, var)
        if var is None and box is not None:
            raise UsageError(f'the box of tag "{name}" needs var=, the variable that it lies in')
        removal = self._removal(var, place, box)
        near = Region.of(Box(removal.start, removal.stop)) if var else None
        found = hits.table_of(
            Scanner(self._snapshot), Scan("tags", name, var or "", np.array([place.target]), near)
        )
        if not any(
            (tag.start or (), tag.stop or ()) == (removal.start, removal.stop) for tag in found
        ):
            where = "the run itself" if step is None else f"step {step}"
            where = (
                f'exactly {Box(removal.start, removal.stop)} of "{var}" at {where}'
                if var
                else where
            )
            raise NotFoundError(
                f'no tag "{name}" is on {where}; to remove whatever a query finds, '
                "pass the result of run.tags(...)"
            )
        self._tagger.remove(name, var, removal)

    def _removal(self, var: str | None, place: Place, box: Any) -> Removal:
        if var is None or place.bounds is None:
            return Removal(place.target, (), ())
        region = in_indices(Region.of(box), var, self._snapshot.state.axes(var), place.shaped)
        cells = region.within(var, place.bounds, place.shaped)
        return Removal(place.target, cells.start, cells.stop)

    def _of_rows(self, on: Any) -> list[_Spot]:
        """The distinct places of chunks, tags or steps."""
        boxes: dict[tuple[int | None, str | None], dict[Any, None]] = {}
        checked = set()
        for row in on if isinstance(on, Table | list | tuple) else [on]:
            is_boxed = isinstance(row, Chunk | Tag)
            if not is_boxed and not (isinstance(row, Row) and hasattr(row, "commit")):
                raise UsageError(
                    f"on= takes the chunks, tags, steps or cells that a query found, not {row!r}"
                )
            owner = row["owner" if isinstance(row, Tag) else "commit"]
            if (row["run"], owner) not in checked:
                self._check_is_ours(row, owner)
                checked.add((row["run"], owner))
            var = row["var"] if is_boxed else None
            ends = (row["start"], row["stop"]) if var else ((), ())
            boxes.setdefault((row["step"], var), {})[ends] = None
        return [
            _Spot(step, var, *(np.array(ends, np.int64) for ends in zip(*found, strict=True)))
            for (step, var), found in boxes.items()
        ]

    def _of_cells(self, cells: Cells, var: str | None) -> list[_Spot]:
        for run in set(cells.values("run")):
            self._check_run(run)
        spots = []
        for step in np.unique(cells.step).tolist():
            index = cells.index[cells.step == step]
            index = np.array(index.tolist(), np.int64) if index.dtype == object else index
            spots.append(_Spot(step, var or cells.variables[0], index, index + 1))
        return spots

    def _check_run(self, run: str) -> None:
        if run != self._snapshot.name:
            raise UsageError(f'this row is of run "{run}", not of "{self._snapshot.name}"')

    def _check_is_ours(self, row: Row, owner: int) -> None:
        self._check_run(row.run)
        if owner != ON_RUN and not self._snapshot.state.is_live(owner):
            raise UsageError(f'the step {row.step} of this row is no longer in run "{row.run}"')

    def _place(self, step: Any, var: Any) -> Place:
        """Where a tag goes: on the run, on a step, or within a variable as it was at that step."""
        var = None if var is None else check_name(var, "variable")
        if step is None and var is not None:
            raise UsageError(f'a tag on "{var}" needs step=; inside a step, call empress.tag')
        return Place(ON_RUN) if step is None else self._places(step_number(step), var)

    def _find_place(self, step: int, var: str | None) -> Place:
        if var is None:
            return Place(cover.commit_at(self._snapshot, step))
        commit, variable = cover.locate(self._snapshot, var, step, None)
        bounds = cover.bounds(Scanner(self._snapshot), var, variable, commit)
        return Place(commit, bounds, variable.shape is not None)
