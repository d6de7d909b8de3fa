"""Carrying out a cell search: read the planned boxes, and test every cell with NumPy."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from empress.core import columns, overlap
from empress.core.box import Box
from empress.core.columns import Array, repeated
from empress.core.errors import UnwrittenError, UsageError
from empress.core.table import Table
from empress.core.text import size_text
from empress.core.variable import Variable
from empress.query.boxread import memory_bytes
from empress.query.cells import Probe
from empress.query.checking import CELL_COLUMNS, cell_column, cell_variables
from empress.query.explain import Explanation, Tally
from empress.query.gather import gather_known
from empress.query.mosaic import MOSAIC_CHUNKS, Mosaic
from empress.query.ordering import ordered
from empress.query.patchwork import Patchwork, is_patchwork
from empress.query.request import Query
from empress.query.route import Route
from empress.query.scan import cells_meeting
from empress.storage.datareader import OpenFiles

_RENAMED = {cell_column(name): name for name in CELL_COLUMNS}
_PIECE_CELLS = 2**16  # an index takes several times the memory of the values that it points at

_Found = dict[str, Array]
"""Some cells of one step: the column `index`, and one for each variable."""


class Cells(Table):
    """Cells, each with its step, its global index and its variables' values."""

    @property
    def step(self) -> Array:
        return self["step"]

    @property
    def index(self) -> Array:
        """Of shape (cells, axes)."""
        return self["index"]

    @property
    def variables(self) -> list[str]:
        """Those of the condition, and then the others that are shown."""
        shown = (name for name in (*self.columns, *self.hidden) if name not in CELL_COLUMNS)
        return [_RENAMED.get(name, name) for name in shown]


class Search:
    """One search. `variables` gives the types of an answer without cells.

    `explain` takes the chunks and the bytes that were read.
    """

    def __init__(
        self,
        query: Query,
        probes: Iterable[Probe],
        variables: Mapping[str, Variable],
        explain: Callable[[int, int], Explanation],
    ) -> None:
        self._query = query
        self._probes = probes
        self._explain = explain
        self._tally = Tally()
        self._files = OpenFiles()
        self._mosaics: dict[str, Mosaic] = {}
        self._tested = cell_variables(query)
        self._shown = {var: variables.get(var) for var in (*self._tested, *query.also)}

    def batches(self, rows: int) -> Iterator[Cells]:
        """At most `rows` cells at a time, box by box, and never of two steps."""
        for probe in self._probes:
            waiting: list[_Found] = []
            room = rows
            for box, crossed in _reads(probe):
                for found in self._search(probe, box, crossed):
                    while len(found["index"]) >= room:
                        batch = _joined([*waiting, _rows(found, slice(room))])
                        found, waiting, room = _rows(found, slice(room, None)), [], rows
                        yield self._explained(_cells(probe.run, probe.step, batch))
                    waiting.append(found)
                    room -= len(found["index"])
            if room < rows:
                yield self._explained(_cells(probe.run, probe.step, _joined(waiting)))

    def table(self) -> Cells:
        """Every cell: by step, and within a step in the order of `np.argwhere`."""
        order_by, limit = self._query.order_by, self._query.limit
        if order_by:
            ordered(self._nothing(), order_by)  # refuses an unknown column before anything is read
        steps: list[Cells] = []
        count = 0
        for probe in self._probes if limit != 0 else ():
            if found := self._of_step(probe, count):
                steps.append(_cells(probe.run, probe.step, _in_index_order(found)))
                count += len(steps[-1])
            if limit is not None and count >= limit:
                steps, count = [self._first(_all_of(steps))], limit
                if not order_by:
                    break
        return self._explained(self._first(_all_of(steps)) if steps else self._nothing())

    def _of_step(self, probe: Probe, held: int) -> list[_Found]:
        """A step's cells, less some that the limit rules out. `held` are in memory already."""
        order_by, limit = self._query.order_by, self._query.limit
        pieces: list[_Found] = []
        count, last, row_bytes = 0, None, 0
        for box, crossed in _reads(probe):
            if last is not None and box.start > last:
                continue
            for found in self._search(probe, box, crossed):
                pieces.append(found)
                count += len(found["index"])
                if limit is not None and count >= 2 * limit:
                    kept = self._first(_cells(probe.run, probe.step, _in_index_order(pieces)))
                    pieces, count = [{name: kept[name] for name in found}], limit
                    last = None if order_by else tuple(kept.index[-1].tolist())
                row_bytes = row_bytes or 16 + sum(column[:1].nbytes for column in found.values())
                _check_fits((held + count) * row_bytes)
        return pieces

    def _first(self, cells: Cells) -> Cells:
        cells = ordered(cells, self._query.order_by, self._query.limit)
        return cells if self._query.limit is None else _loaded(cells)

    def _explained(self, cells: Cells) -> Cells:
        """A batch explains the search up to itself."""
        cells.explainer = functools.partial(
            self._explain, self._tally.chunks, self._tally.size_bytes
        )
        return cells

    def _search(self, probe: Probe, box: Box, crossed: dict[str, Array]) -> Iterator[_Found]:
        """The matches in one box, in the order of their indices."""
        read = functools.cache(functools.partial(self._read, probe, box, crossed))
        assert self._query.where is not None
        hit = cells_meeting(self._query.where, lambda var: read(var)[0])
        for var in self._tested if hit.any() else ():
            if (unknown := read(var)[1]) is not None:
                hit = hit & ~unknown
        positions = hit.ravel().nonzero()[0]
        for first in range(0, len(positions), _PIECE_CELLS):
            flat = positions[first : first + _PIECE_CELLS]
            index = np.empty((len(flat), len(box.start)), np.int64)
            if box.start:
                np.add(np.array(np.unravel_index(flat, box.shape)).T, box.start, out=index)
            yield {"index": index} | {
                cell_column(var): _at(var, probe, index, flat, *read(var)) for var in self._shown
            }

    def _read(
        self, probe: Probe, box: Box, rows: dict[str, Array], var: str
    ) -> tuple[Array, Array | None]:
        if (chunks := probe.chunks.get(var)) is None or not len(rows[var]):
            dtype = chunks["dtype"][0] if chunks else getattr(self._shown[var], "dtype", "f8")
            return np.zeros(box.shape, dtype), np.ones(box.shape, bool)
        values = np.empty(box.shape, chunks["dtype"][0])
        if is_patchwork(chunks):
            pieces = chunks[rows[var]]
            Patchwork(pieces, box, values.itemsize, probe.step).paint(values, self._files)
            stored = pieces[pieces["source"] != ""]
            cells = overlap.covered_cells(overlap.Boxes(stored["start"], stored["stop"]), box)
            self._tally.add((probe.run, probe.step), var, stored["block"], cells * values.itemsize)
            return values, None
        own, mosaic = rows[var], self._mosaics.get(var)
        if len(chunks) > MOSAIC_CHUNKS:
            mosaic, own = Mosaic(chunks[own], values.ndim, values.itemsize), np.arange(len(own))
        elif mosaic is None or mosaic.chunks is not chunks:
            mosaic = self._mosaics[var] = Mosaic(chunks, values.ndim, values.itemsize)
        unknown = gather_known(Route(mosaic, box, own), values, self._files)
        cells = values.size if unknown is None else values.size - int(unknown.sum())
        self._tally.add((probe.run, probe.step), var, rows[var], cells * values.itemsize)
        return values, unknown

    def _nothing(self) -> Cells:
        known = [variable for variable in self._shown.values() if variable]
        index = np.empty((0, known[0].ndim if known else 0), np.int64)
        found = {
            cell_column(var): np.empty(0, v.dtype if v else "f8") for var, v in self._shown.items()
        }
        return _cells("", 0, {"index": index} | found)


def _check_fits(size_bytes: int) -> None:
    if 3 * size_bytes > memory_bytes():  # joining and sorting each take a copy
        raise UsageError(
            f"the cells found so far take {size_text(size_bytes)}, and there are more "
            "than fit in memory; stream them with run.find_batches"
        )


def _reads(probe: Probe) -> Iterator[tuple[Box, dict[str, Array]]]:
    """Each box of a probe, with each variable's rows of the chunks that it crosses."""
    crossed = {var: _crossed(probe, chunks) for var, chunks in probe.chunks.items()}
    for number, box in enumerate(map(Box, *map(np.ndarray.tolist, probe.boxes))):
        yield box, {var: rows[number] for var, rows in crossed.items()}


def _cells(run: str, step: int, found: _Found) -> Cells:
    count = len(found["index"])
    return Cells.of({"run": repeated(run, count), "step": repeated(step, count)} | found)


def _crossed(probe: Probe, chunks: Table) -> list[Array]:
    """For each box of a probe, the rows of the chunks that it crosses."""
    none = np.empty(0, np.int64)
    found = overlap.overlapping_pairs(probe.boxes, overlap.Boxes(chunks["start"], chunks["stop"]))
    boxes, rows = map(np.concatenate, zip((none, none), *found, strict=True))
    order = np.lexsort((rows, boxes))
    rows, ends = rows[order], boxes[order].searchsorted(np.arange(len(probe.boxes.start) + 1))
    return [rows[first:last] for first, last in itertools.pairwise(ends.tolist())]


def _at(
    var: str, probe: Probe, index: Array, flat: Array, values: Array, unknown: Array | None
) -> Array:
    """A variable at the cells that were found. Where it has no value, floats show NaN."""
    found = values.reshape(-1)[flat]
    if unknown is not None and (missing := unknown.reshape(-1)[flat]).any():
        if found.dtype.kind not in "fc":
            raise UnwrittenError(
                f'"{var}" has no value at {index[missing][0].tolist()} in step {probe.step}, '
                "and its type has no NaN; name it in the condition, to leave such cells out"
            )
        found[missing] = np.nan
    return found


def _loaded(cells: Cells) -> Cells:
    """The same rows, no longer holding on to the table that they were taken from."""
    return Cells.of(cells.arrays())


def _all_of(steps: list[Cells]) -> Cells:
    return steps[0] if len(steps) == 1 else _loaded(Cells.concatenate(steps))


def _rows(found: _Found, rows: slice) -> _Found:
    return {name: column[rows] for name, column in found.items()}


def _joined(pieces: list[_Found]) -> _Found:
    return {name: columns.concatenate([each[name] for each in pieces]) for name in pieces[0]}


def _in_index_order(pieces: list[_Found]) -> _Found:
    found = _joined(pieces)
    index = found["index"]
    if len(pieces) < 2 or not index.shape[1]:
        return found
    bounds = overlap.Boxes(index, index).bounds()
    if math.prod(lengths := [n + 1 for n in bounds.shape]) < 2**62:
        flat = np.ravel_multi_index(tuple((index - bounds.start).T), lengths)
        order = flat.argsort(kind="stable")
    else:
        order = np.lexsort(index.T[::-1])
    return {name: column.take(order, 0) for name, column in found.items()}
