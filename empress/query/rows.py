"""The columns that users see, derived from those that are stored."""

from typing import Any, NamedTuple

import numpy as np

from empress.core import columns
from empress.core.columns import Array, repeated
from empress.core.overlap import Boxes
from empress.core.stats import statistic_dtype
from empress.storage.batch import Batch
from empress.storage.datareader import Source
from empress.storage.layout import data_name
from empress.storage.schema import NOT_STORED, ON_RUN, tile_offsets
from empress.storage.snapshot import Snapshot

_EXTREMES = {"min", "max", "tile_min", "tile_max"}
_INT64 = np.dtype(np.int64)
_NARROW = {np.dtype(order + kind + size) for order in "<>" for kind in "iu" for size in "124"}


class Part(NamedTuple):
    """Some rows of a batch; None is all of them."""

    batch: Batch
    rows: Array | None = None

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.batch.rows if self.rows is None else len(self.rows)

    def take(self, positions: Array) -> "Part":
        """Some of these rows, by their positions among them."""
        return Part(self.batch, positions if self.rows is None else self.rows[positions])

    def narrow(self, name: str) -> Array:
        column = self.batch.stored(name)
        if self.rows is None:
            return column
        constant = column.strides[0] == 0  # `take` would first expand it
        return column[: len(self.rows)] if constant else column.take(self.rows, 0)

    def stored(self, name: str) -> Array:
        """A stored column in its full width."""
        column = self.narrow(name)
        if name in _EXTREMES:
            return column.astype(statistic_dtype(np.dtype(self.batch.series.type)), copy=False)
        return column.astype(_INT64) if column.dtype in _NARROW else column

    def owners(self) -> Array:
        """The commit of each row's step."""
        return self.stored(owner_column(self.batch))

    def boxes(self) -> Boxes:
        start = self.stored("start")
        return Boxes(start, start + self.stored("size"))


def owner_column(batch: Batch) -> str:
    return "commit" if batch.series.kind == "chunks" else "target"


def column(snapshot: Snapshot, part: Part, name: str) -> Array:
    series = part.batch.series
    match name:
        case "start" if series.var:
            return part.stored("start")
        case "stop" if series.var:
            return np.add(part.narrow("start"), part.narrow("size"), dtype=_INT64)
        case "start" | "stop":
            return repeated(None, part.count)
        case "run" | "name" | "var" | "dtype":
            values = {"run": snapshot.name, "name": series.name, "var": series.var}
            return repeated(values.get(name, series.type) or None, part.count)
        case "step" | "time":
            return _of_step(snapshot, part.owners(), name)
        case "owner":
            return part.owners()
        case "cells":
            return part.stored("size").prod(axis=1)
        case "min" | "max" if series.type[0] in "biu" and (empty := is_empty(part)).any():
            # A wholly masked chunk of integers has no value to show, and integers have no NaN.
            return np.where(empty, np.nan, part.stored(name).astype(object))
        case "source" if part.batch.stored("codec")[0] == NOT_STORED:
            return repeated("", part.count)
        case "source":
            return _sources(snapshot, part)
    return part.stored(name)


def tile_positions(part: Part) -> tuple[Array, Array]:
    """How many tiles each row has, and where all those stand in the batch's tile columns."""
    batch = part.batch
    offsets = batch.cached(
        "tile offsets", lambda: tile_offsets(batch.stored("size"), batch.stored("tile"))
    )
    firsts, counts = offsets[:-1], np.diff(offsets)
    if part.rows is not None:
        firsts, counts = firsts[part.rows], counts[part.rows]
    return counts, np.arange(counts.sum()) + np.repeat(firsts - (counts.cumsum() - counts), counts)


def tile_column(part: Part, name: str, positions: Array) -> Array:
    return Part(part.batch, positions).stored(name)


def is_empty(part: Part) -> Array:
    """Whether every cell of a chunk is NaN or masked."""
    absent = part.stored("nans") + part.stored("masked")
    return absent == part.stored("size").prod(axis=1) if absent.any() else absent > 0


def _of_step(snapshot: Snapshot, owners: Array, name: str) -> Array:
    state = snapshot.state
    known = state.steps if name == "step" else state.times
    # Rows of superseded steps get a neighbour's value here; no query returns them.
    found = known.take(state.commits.searchsorted(owners), mode="clip") if len(known) else owners
    on_run = owners == ON_RUN
    if not on_run.any():
        return found
    absent: Any = None if name == "step" else np.nan
    return np.where(on_run, absent, found)


def _sources(snapshot: Snapshot, part: Part) -> Array:
    var = part.batch.series.var
    keys = part.stored("commit") << 32 | part.stored("file")
    if len(keys) and (keys == keys[0]).all():
        return repeated(_source(snapshot, int(keys[0]), var), len(keys))
    distinct, inverse = np.unique(keys, return_inverse=True)
    return columns.objects([_source(snapshot, key, var) for key in distinct.tolist()])[inverse]


def _source(snapshot: Snapshot, key: int, var: str) -> str:
    commit, writer = snapshot.commit(key >> 32), key & 0xFFFFFFFF
    if commit.indexed:
        return commit.indexed.source(var, snapshot.log.folder.path, snapshot.state.links).text()
    path = f"{snapshot.log.folder.data}/{data_name(commit.tx, writer)}"
    return Source(path, commit.files[writer]).text()


def absolute(values: Any) -> Any:
    """`abs` for a column, which may hold values that are not numbers."""
    if values.dtype != object:
        return np.abs(values)
    return columns.objects([abs(v) if isinstance(v, int | float) else None for v in values])
