"""Tables of chunks and tags, over the rows that a scan found."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from empress.core import columns
from empress.core.box import Box
from empress.core.columns import Array
from empress.core.table import Row, Table
from empress.query import read, rows
from empress.query.rows import Part
from empress.query.scan import Finder, Scan

CHUNK_COLUMNS = (
    "run",
    "step",
    "time",
    "var",
    "rank",
    "start",
    "stop",
    "min",
    "max",
    "mean",
    "nans",
)
TAG_COLUMNS = ("run", "step", "name", "var", "start", "stop", "value")

_CHUNK_EXTRAS = ("commit", "cells", "masked", *read.LOCATION_COLUMNS)
_TAG_EXTRAS = ("time", "commit", "owner")
_EMPTY_TYPES = {
    "O": ("run", "name", "var", "dtype", "source"),
    "f8": ("time", "min", "max", "mean", "value"),
}
_UNKNOWN = object()


class BoxRow(Row):
    __slots__ = ()

    @property
    def box(self) -> Box | None:
        """The row's cells, for `run.read` and `run.tag`. None for a tag on a step or the run."""
        return None if self["start"] is None else Box(self["start"], self["stop"])


class Tag(BoxRow):
    """One tag."""

    __slots__ = ()


class Chunk(BoxRow):
    """One block of a variable, as a rank wrote it."""

    __slots__ = ()

    def read(self) -> Array:
        """The chunk's values, checked against its checksum."""
        return read.read_chunk(read.Location(*map(self.__getitem__, read.Location._fields)))


class Tags(Table):
    row_type = Tag


class Chunks(Table):
    row_type = Chunk

    @property
    def nbytes(self) -> int:
        """The size of the chunks' values."""
        total_bytes = 0
        for page in self.pages():
            dtypes = page.values("dtype")
            itemsizes = {dtype: np.dtype(dtype).itemsize for dtype in set(dtypes)}
            total_bytes += int(page["cells"] @ np.array([itemsizes[d] for d in dtypes], np.int64))
        return total_bytes

    def read(self) -> Iterator[Array]:
        """Each chunk's values in turn. Faster than `chunk.read()`, which opens a file each time."""
        for page in self.pages():
            locations = map(read.Location, *map(page.values, read.Location._fields))
            yield from read.read_chunks(locations)


def table_of(finder: Finder, scan: Scan, parts: list[Part] | None = None) -> Any:
    """`parts` are the scan's rows, if the caller has them already."""
    hits = _Hits(finder, scan, finder.scan(scan) if parts is None else parts)
    if scan.kind == "chunks":
        return Chunks(CHUNK_COLUMNS, hits.count, hits.column, _CHUNK_EXTRAS, hits.column)
    return Tags(TAG_COLUMNS, hits.count, hits.column, _TAG_EXTRAS, hits.column)


def no_rows(subject: str, names: tuple[str, ...]) -> Table:
    """The answer of a store without runs."""
    if subject == "chunks":
        return Chunks(names, 0, empty_column, _CHUNK_EXTRAS)
    if subject == "tags":
        return Tags(names, 0, empty_column, _TAG_EXTRAS)
    return Table(names, 0, empty_column)


class _Hits:
    """The rows of a scan, ordered by step, then by name and variable, then as they were written."""

    def __init__(self, finder: Finder, scan: Scan, parts: list[Part]) -> None:
        self._finder = finder
        self._scan = scan
        self._parts = parts
        self._order: Any = _UNKNOWN
        self._generation = finder.snapshot.generation
        self.count = sum([part.count for part in self._parts])

    def column(self, name: str, positions: Array | None = None) -> Array:
        """For all rows, or for those at some positions."""
        if not self._parts:
            return empty_column(name, self._ndim())
        return self._finder.snapshot.steadily(self._column, name, positions)

    def _column(self, name: str, positions: Array | None) -> Array:
        snapshot = self._finder.snapshot
        if self._generation != snapshot.generation and self._finder.reads_files:
            # Compaction has moved the rows. The same scan finds the same rows in their new place.
            self._parts, self._generation = self._finder.scan(self._scan), snapshot.generation
            self._order = _UNKNOWN
        if self._order is _UNKNOWN:
            self._order = self._find_order()
        parts, order = (self._parts, self._order) if positions is None else self._some(positions)
        if len(parts) == 1:
            joined = rows.column(snapshot, parts[0], name)
        else:
            pieces = [rows.column(snapshot, part, name) for part in parts]
            # One tag's integers and floats mix as numbers. Different tags keep their own types.
            several = name == "value" and len({part.batch.series.name for part in parts}) > 1
            joined = columns.concatenate(pieces, keep_kinds=several)
        return joined if order is None else joined.take(order, 0)

    def _some(self, positions: Array) -> tuple[list[Part], Array]:
        """One row of every other series comes along, so that columns widen to its type too."""
        found = positions if self._order is None else self._order[positions]
        shares, order = columns.shared_out(found, [part.count for part in self._parts])
        own = [(part, share) for part, share in zip(self._parts, shares, strict=True) if len(share)]
        others = {part.batch.series: part for part in self._parts}
        for part, _ in own:
            others.pop(part.batch.series, None)
        own += [(part, np.zeros(1, np.int64)) for part in others.values()]
        return [part.take(share) for part, share in own], order

    def _find_order(self) -> Array | None:
        if len(self._parts) == 1 and (batch := self._parts[0].batch).cached(
            "ordered", _is_ordered, batch
        ):
            return None
        if all(part.batch.cached("ordered", _is_ordered, part.batch) for part in self._parts):
            ends = [end for part in self._parts for end in part.batch.commits or (1, 0)]
            if ends == sorted(ends):
                return None
        return np.concatenate([part.owners() for part in self._parts]).argsort(kind="stable")

    def _ndim(self) -> int:
        variable = self._finder.snapshot.state.variables.get(self._scan.var or "")
        return 0 if variable is None else variable.ndim


def _is_ordered(batch: Any) -> bool:
    if batch.commits is not None and batch.commits[0] == batch.commits[1]:
        return True
    owners = batch.stored(rows.owner_column(batch))
    return bool((owners[1:] >= owners[:-1]).all())


def empty_column(name: str, ndim: int = 0) -> Array:
    dtype = next((dtype for dtype, names in _EMPTY_TYPES.items() if name in names), "i8")
    return np.empty((0, ndim) if name in ("start", "stop", "size") else 0, dtype)
