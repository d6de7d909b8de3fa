"""A stitched variable at a commit: which part of which block shows where."""

from collections.abc import Iterator

import numpy as np

from empress.core import columns, visibility
from empress.core.box import Axis, Box, Region
from empress.core.columns import Array, repeated
from empress.core.overlap import Boxes
from empress.core.stats import statistic_dtype
from empress.core.table import Table
from empress.core.variable import Variable
from empress.core.visibility import Hole
from empress.query import read, rows
from empress.query.rows import Part
from empress.query.scan import Finder, Scan
from empress.storage.datareader import Source
from empress.storage.layout import data_name
from empress.storage.records import Commit
from empress.storage.snapshot import Snapshot

_FIRST_DEPTHS = (1, 48)  # of commits: the newest often covers all, and else its neighbours do
_DEEPER = 8
_ROWS_AT_ONCE = 2**14
_RECORD_GAP = 16  # reading through so many records is cheaper than another request
_RECORDS_AT_ONCE = 1024
_STORED = [name for name in read.LOCATION_COLUMNS if name not in ("source", "dtype")]
_COPIED = ("commit", "file", "rank", "min", "max", "nans", *_STORED)


def variable_at(snapshot: Snapshot, var: str, layers: Array) -> Variable:
    """As the top one of some layers left it."""
    state, top = snapshot.state, int(layers[-1])
    if state.written[var] == top:
        return state.variables[var]
    return snapshot.commit(top).variables[var]


def written_bounds(finder: Finder, var: str, variable: Variable, layers: Array) -> Box:
    """Of all that was handed over."""
    if variable.bounds is not None:
        return variable.bounds
    # A record that `rebuild` recovered knows only the blocks that were stored.
    scan = Scan("chunks", None, var, layers, beneath=True)
    found = finder.snapshot.steadily(lambda: [part.boxes() for part in finder.scan(scan)])
    if not found:
        return Box((0,) * variable.ndim, (0,) * variable.ndim)
    return Boxes(*map(np.concatenate, zip(*found, strict=True))).bounds()


def pieces(
    finder: Finder, var: str, layers: Array, box: Box, fill: Array, *, overlapping: bool = False
) -> Table:
    """Disjoint pieces that make up `box` when these layers lie on each other.

    A row has a piece's `start` and `stop`, and the `origin`, location and statistics of its block.
    Where nothing was written, it has no `source`, and stands for the `fill`.
    If they may be `overlapping`, they are fewer, and must be laid in the order of their commits.
    """
    ndim, holes = len(box.start), [(box.start, box.stop)] if box.size else []
    found, holes = finder.snapshot.steadily(
        lambda: _descend(finder, var, layers, holes, overlapping)
    )
    stored = sum(len(each["start"]) for each in found)
    if holes or not found:
        found.append(_unwritten(visibility.as_boxes(holes, ndim), fill))
    arrays = {name: columns.concatenate([each[name] for each in found]) for name in found[0]}
    sources = _sources(finder.snapshot, arrays["commit"][:stored], arrays.pop("file")[:stored])
    count = stored + len(holes)
    arrays["source"] = columns.objects(sources + [""] * len(holes))
    arrays["var"], arrays["dtype"] = repeated(var, count), repeated(fill.dtype.name, count)
    arrays["fill"] = repeated(fill, count)
    return Table.of(arrays)


def _descend(
    finder: Finder, var: str, layers: Array, holes: list[Hole], overlapping: bool
) -> tuple[list[dict[str, Array]], list[Hole]]:
    """Go down the layers, ever more at a time, until no hole is left."""
    found: list[dict[str, Array]] = []
    depths, depth = iter(_FIRST_DEPTHS), 0
    candidates = 0
    while holes and len(layers):
        depth = next(depths, depth * _DEEPER) if candidates < _ROWS_AT_ONCE else depth
        layers, some = layers[:-depth], layers[-depth:]
        starts, stops = (zip(*ends, strict=True) for ends in zip(*holes, strict=True))
        around = Region(tuple(map(Axis, map(min, starts), map(max, stops))))
        parts = finder.scan(Scan("chunks", None, var, some, around, beneath=True))
        if candidates := sum(part.count for part in parts):
            shown, holes = _shown(finder.snapshot, parts, holes, overlapping)
            found += shown
    return found, holes


def _shown(
    snapshot: Snapshot, parts: list[Part], holes: list[Hole], overlapping: bool
) -> tuple[list[dict[str, Array]], list[Hole]]:
    boxes = Boxes(*map(np.concatenate, zip(*(part.boxes() for part in parts), strict=True)))
    order = np.concatenate([part.owners() for part in parts]).argsort(kind="stable")
    lay = visibility.showing_whole if overlapping else visibility.showing
    shown, holes = lay(boxes.take(order), holes)
    picked = order[[piece.row for piece in shown]]
    cut = visibility.as_boxes([piece[1:] for piece in shown], boxes.start.shape[1])
    found, first = [], 0
    for part in parts:
        if len(own := np.flatnonzero((picked >= first) & (picked < first + part.count))):
            at, of_piece = np.unique(picked[own] - first, return_inverse=True)
            blocks = part.take(at)
            arrays = {name: rows.column(snapshot, blocks, name)[of_piece] for name in _COPIED}
            origin = boxes.start[picked[own]]
            arrays["block"] = arrays["commit"] << 32 | picked[own]  # tells blocks apart
            found.append(dict(arrays, origin=origin, start=cut.start[own], stop=cut.stop[own]))
        first += part.count
    return found, holes


def fill_statistic(fill: Array) -> Array:
    """The minimum and maximum that a block of the fill would have."""
    return (np.abs(fill) if fill.dtype.kind == "c" else fill).astype(statistic_dtype(fill.dtype))


def _unwritten(holes: Boxes, fill: Array) -> dict[str, Array]:
    count = len(holes.start)
    value = fill_statistic(fill)
    return dict.fromkeys((*_COPIED, "block"), np.zeros(count, np.int64)) | {
        "start": holes.start,
        "stop": holes.stop,
        "origin": holes.start,
        "size": holes.stop - holes.start,
        "checksum": np.zeros(count, np.uint64),
        "min": repeated(value, count),
        "max": repeated(value, count),
        "nans": repeated(int(np.isnan(value)), count),
    }


def _sources(snapshot: Snapshot, commits: Array, files: Array) -> list[str]:
    """Each row's data file. A read may cross thousands of commits, so records come in runs."""
    keys, folder = (
        list(zip(commits.tolist(), files.tolist(), strict=True)),
        snapshot.log.folder.data,
    )
    records = {commit.number: commit for commit in _commits(snapshot, sorted({n for n, _ in keys}))}
    texts = {
        (n, file): Source(
            f"{folder}/{data_name(records[n].tx, file)}", records[n].files[file]
        ).text()
        for n, file in set(keys)
    }
    return [texts[key] for key in keys]


def _commits(snapshot: Snapshot, numbers: list[int]) -> Iterator[Commit]:
    wanted, first = set(numbers), 0
    for at, number in enumerate(numbers, 1):
        is_last = at == len(numbers) or numbers[at] - number > _RECORD_GAP
        if is_last or number - numbers[first] >= _RECORDS_AT_ONCE:
            for record in snapshot.log.records(numbers[first], number):
                if record.number in wanted and isinstance(record, Commit):
                    yield record
            first = at
