"""Carrying out a cell search: read the planned boxes, and test every cell with NumPy."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from empress.core import overlap, predicate
from empress.core.box import Box
from empress.core.columns import Array, repeated
from empress.core.errors import UnwrittenError, UsageError
from empress.core.predicate import Field
from empress.core.table import Table
from empress.core.text import size_text
from empress.core.variable import Variable
from empress.query.cells import Probe
from empress.query.checking import cell_variables
from empress.query.explain import Tally
from empress.query.gather import gather_known
from empress.query.request import Query
from empress.query.result import memory_bytes

_OWN_COLUMNS = ("run", "step", "index")


class Cells(Table):
    """Cells, each with its step, its global index and its variables' values."""

    @property
    def step(self) -> Array:
        return self["step"]

    @property
    def index(self) -> Array:
        """Of shape (cells, axes)."""
        return self["index"]


class Search:
    """One search. `variables` gives the types of an answer without cells."""

    def __init__(
        self, query: Query, probes: Iterable[Probe], variables: Mapping[str, Variable]
    ) -> None:
        self.tally = Tally()
        self._query = query
        self._probes = probes
        self._tested = cell_variables(query)
        self._shown = {var: variables.get(var) for var in (*self._tested, *query.also)}

    def batches(self, rows: int) -> Iterator[Cells]:
        """At most `rows` cells at a time, box by box, and never of two steps."""
        for probe in self._probes:
            waiting: list[Cells] = []
            count = 0
            for cells in self._search(probe):
                waiting.append(cells)
                if (count := count + len(cells)) >= rows:
                    joined = _loaded(Cells.concatenate(waiting))
                    whole = count - count % rows
                    yield from (joined[first : first + rows] for first in range(0, whole, rows))
                    waiting, count = [_loaded(joined[whole:])], count - whole
            if count:
                yield Cells.concatenate(waiting)

    def table(self) -> Cells:
        """Every cell: by step, and within a step in the order of `np.argwhere`."""
        query, steps, size_bytes = self._query, [], 0
        top_k = bool(query.order_by) and query.limit is not None
        for probe in self._probes:
            found = []
            for cells in self._search(probe):
                found.append(
                    _loaded(cells.sorted(query.order_by)[: query.limit]) if top_k else cells
                )
                size_bytes += sum(found[-1][name].nbytes for name in cells.columns[2:])
                if 3 * size_bytes > memory_bytes():
                    raise UsageError(
                        f"the cells found so far take {size_text(size_bytes)}, and there are more "
                        "than fit in memory; stream them with run.find_batches"
                    )
            if found:
                steps.append(_in_index_order(found))
            if (
                not query.order_by
                and query.limit is not None
                and sum(map(len, steps)) >= query.limit
            ):
                break
        table = Cells.concatenate(steps) if steps else self._nothing()
        table = table.sorted(query.order_by) if query.order_by else table
        return table if query.limit is None else table[: query.limit]

    def _search(self, probe: Probe) -> Iterator[Cells]:
        crossed = {var: _crossed(probe, chunks) for var, chunks in probe.chunks.items()}
        for number in range(len(probe.boxes.start)):
            box = probe.boxes.box(number)
            read = functools.cache(
                functools.partial(
                    self._read, probe, box, {v: c[number] for v, c in crossed.items()}
                )
            )

            def values(field: Field, read: Any = read) -> Array:
                found = read(field.name)[0]
                return np.abs(found) if field.magnitude else found

            assert self._query.where is not None
            with np.errstate(all="ignore"):
                hit = predicate.evaluate(
                    self._query.where, functools.partial(predicate.matches, column=values)
                )
            for var in self._tested if hit.any() else ():
                if (unknown := read(var)[1]) is not None:
                    hit = hit & ~unknown
            if len(flat := np.flatnonzero(hit)):
                index = np.empty((len(flat), len(box.start)), np.int64)
                for axis, offsets in enumerate(
                    np.unravel_index(flat, box.shape) if box.start else ()
                ):
                    index[:, axis] = offsets + box.start[axis]
                found = {var: _at(var, probe, index, flat, *read(var)) for var in self._shown}
                yield _cells(probe.run, probe.step, index, found)

    def _read(
        self, probe: Probe, box: Box, rows: dict[str, Array], var: str
    ) -> tuple[Array, Array | None]:
        chunks = probe.chunks[var]
        dtype = chunks["dtype"][0] if len(chunks) else getattr(self._shown[var], "dtype", "f8")
        values = np.empty(box.shape, dtype)
        unknown = gather_known(chunks[rows[var]], box, values)
        cells = values.size if unknown is None else values.size - int(unknown.sum())
        self.tally.add((probe.run, probe.step, var), rows[var], cells * values.itemsize)
        return values, unknown

    def _nothing(self) -> Cells:
        known = [variable for variable in self._shown.values() if variable]
        index = np.empty((0, known[0].ndim if known else 0), np.int64)
        found = {var: np.empty(0, v.dtype if v else "f8") for var, v in self._shown.items()}
        return _cells("", 0, index, found)


def _cells(run: str, step: int, index: Array, found: Mapping[str, Array]) -> Cells:
    own = repeated(run, len(index)), repeated(step, len(index)), index
    named = {f"var.{var}" if var in _OWN_COLUMNS else var: values for var, values in found.items()}
    return Cells.of(dict(zip(_OWN_COLUMNS, own, strict=True)) | named)


def _crossed(probe: Probe, chunks: Table) -> list[Array]:
    """For each box of a probe, the rows of the chunks that it crosses."""
    none = np.empty(0, np.int64)
    found = overlap.overlapping_pairs(probe.boxes, overlap.Boxes(chunks["start"], chunks["stop"]))
    boxes, rows = map(np.concatenate, zip((none, none), *found, strict=True))
    order = np.lexsort((rows, boxes))
    return np.split(rows[order], boxes[order].searchsorted(range(1, len(probe.boxes.start))))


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


def _in_index_order(found: list[Cells]) -> Cells:
    cells = Cells.concatenate(found)
    index = cells.index
    if len(cells) < 2 or not index.shape[1]:
        return cells
    bounds = overlap.Boxes(index, index).bounds()
    if (lengths := [n + 1 for n in bounds.shape]) and np.prod(lengths, dtype=float) < 2**62:
        order = np.ravel_multi_index(tuple((index - bounds.start).T), lengths).argsort(
            kind="stable"
        )
    else:
        order = np.lexsort(index.T[::-1])
    return _loaded(cells[order])
