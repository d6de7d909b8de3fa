"""The part of a run that an export of arrays copies: all of it, or a query's hits."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from empress.core.box import Box
from empress.core.columns import Array
from empress.core.errors import UsageError
from empress.core.stats import tile_shape
from empress.core.table import Table
from empress.interop import blocks, gaps
from empress.interop.fields import (
    BLOCK_BYTES,
    Field,
    Readable,
    common,
    names_of,
    read_filled,
    stored_names,
    survey,
)
from empress.query.find import Cells
from empress.query.hits import Chunks, Tags

log = logging.getLogger("empress")

# What is kept of a variable at a step: these boxes, the cells at these indices, or (None) all.
Kept = list[Box] | Array | None


@dataclass(frozen=True)
class Selection:
    """`hits` is None for a whole run. `is_named` tells that the user chose the variables."""

    run: Readable
    steps: list[int]
    times: Array
    fields: list[Field]
    hits: dict[tuple[str, int], Kept] | None
    is_named: bool
    fill: Any

    def leave_out(self, field: Field, reason: str) -> None:
        if self.is_named:
            raise UsageError(f'cannot export "{field.name}": {reason}')
        log.warning('"%s" is left out: %s', field.name, reason)

    def kept(self, field: Field, step: int) -> Kept:
        if step not in field.bounds:
            return []
        return None if self.hits is None else self.hits.get((field.name, step), [])

    def marker(self, field: Field) -> Array | None:
        """What stands in for the cells that are not copied, if there are any."""
        is_whole = all(self.kept(field, step) is None for step in self.steps)
        if is_whole and not gaps.has_gaps(self.run, field, self.steps):
            return None
        return gaps.marker(self.run, field, self.fill)

    def pieces(self, field: Field, step: int, marker: Array | None) -> Iterator[tuple[Box, Array]]:
        """Boxes of bounded size, with their values, that hold all that is kept."""
        fill = np.zeros((), field.dtype) if marker is None else marker
        max_cells, kept = BLOCK_BYTES // fill.itemsize, self.kept(field, step)
        if isinstance(kept, np.ndarray):
            for box, index in _by_tile(kept, field.hull, max_cells // 16):
                values, own = np.full(box.shape, fill), tuple((index - box.start).T)
                values[own] = read_filled(self.run, field, step, box, fill)[own]
                yield box, values
            return
        for whole in self._everything(field, step, max_cells) if kept is None else kept:
            if (inside := common(whole, field.readable(step))) is not None:
                for box in blocks.slabs(inside, max_cells):
                    yield box, read_filled(self.run, field, step, box, fill)

    def _everything(self, field: Field, step: int, max_cells: int) -> Iterator[Box]:
        bounds = field.readable(step)
        assert bounds is not None
        if field.is_stitched:
            return iter([bounds])
        chunks = self.run.chunks(field.name, steps=step)
        if 2 * int(chunks["cells"].sum()) < bounds.size:  # the space between may be vast
            return (chunk.box for chunk in chunks)
        return blocks.grid(blocks.merged(blocks.chunk_edges(bounds, chunks), max_cells))


def select(
    run: Readable, var: Any, steps: Any, hits: Any, params: Any = None, fill: Any = None
) -> Selection:
    """`hits` is a table of chunks, tags, cells or steps, or the text of a query for one."""
    names = stored_names(run) if var is None else names_of(var)
    table, places = run.steps(steps=steps), None
    if hits is not None:
        if isinstance(hits, str):
            hits = _answer(run, hits, params, steps, None if var is None else names)
        places = _places(run, hits, names, table.values("step"))
        if not places:
            raise UsageError("the query has no hits with values, so there is nothing to export")
        found = {name for name, _ in places}
        names = [name for name in names if name in found]
        table = table[np.isin(table["step"], [step for _, step in places])]
    numbers = table.values("step")
    fields = [field for name in names if (field := survey(run, name, numbers))]
    if var is not None and hits is None:
        for name in set(names) - {field.name for field in fields}:
            raise UsageError(f'none of the chosen steps of run "{run.name}" holds "{name}"')
    if not fields:
        raise UsageError(f'the chosen steps of run "{run.name}" hold no arrays to export')
    return Selection(run, numbers, table["time"], fields, places, var is not None, fill)


def _answer(run: Readable, text: str, params: Any, steps: Any, names: list[str] | None) -> Any:
    """The variables narrow the query itself, so that its `limit` counts only theirs."""
    for name in names or ():
        run.variables[name]  # raises, with the near names
    if text.lower().split()[:1] == ["cells"]:
        return run.query(text, params, steps=steps, also=names)
    return run.query(text, params, steps=steps, var=names[0] if names and not names[1:] else None)


def _places(
    run: Readable, hits: Any, names: list[str], steps: list[int]
) -> dict[tuple[str, int], Kept]:
    if not isinstance(hits, Table) or "step" not in hits.columns + hits.hidden:
        raise UsageError("hits are chunks, tags, cells or steps, or the text of a query for them")
    if "run" in hits.columns + hits.hidden:
        hits = hits[hits["run"] == run.name]
    places: dict[tuple[str, int], Kept] = {}
    if isinstance(hits, Cells):
        order = hits["step"].argsort(kind="stable")
        found, firsts = np.unique(hits["step"][order], return_index=True)
        for step, rows in zip(found.tolist(), np.split(order, firsts[1:]), strict=False):
            places |= dict.fromkeys(((var, step) for var in hits.variables), hits.index[rows])
    else:
        has_boxes = isinstance(hits, Chunks | Tags)
        for row in hits:
            if not has_boxes or row.var is None:  # a step, or a tag on a step or on the run
                own = steps if row.step is None else [row.step]
                places |= dict.fromkeys((var, step) for var in names for step in own)
            elif isinstance(boxes := places.setdefault((row.var, row.step), []), list):
                boxes.append(row.box)
    wanted = set(names), set(steps)
    return {
        key: kept for key, kept in places.items() if key[0] in wanted[0] and key[1] in wanted[1]
    }


def _by_tile(index: Array, hull: Box, max_cells: int) -> Iterator[tuple[Box, Array]]:
    """Neighbouring cells, with the box around them. No two boxes overlap."""
    index = index[((index >= hull.start) & (index < hull.stop)).all(axis=1)]
    if not len(index):
        return
    tiles = (index - hull.start) // tile_shape(hull.shape, max_cells)
    order = np.lexsort(tiles.T) if tiles.size else np.arange(len(index))
    firsts = np.flatnonzero(np.diff(tiles[order], axis=0).any(axis=1)) + 1
    for own in np.split(index[order], firsts):
        yield Box(own.min(axis=0), own.max(axis=0) + 1), own
