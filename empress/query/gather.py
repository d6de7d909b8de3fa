"""Assembling any box from the chunks that it crosses, however the writers cut the variable.

Parts of chunks are copied out of a memory map, which for a thin slice touches only the pages
that hold it. A map is a poor way to wait for a disk, so cold pages are requested beforehand.
"""

import itertools
import math
import mmap
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from empress.core import overlap
from empress.core.box import Box, Index
from empress.core.columns import Array
from empress.core.errors import UnwrittenError
from empress.core.overlap import Boxes
from empress.core.stats import pieces
from empress.core.table import Table
from empress.query import read
from empress.query.read import SLAB_BYTES, Location
from empress.storage.datareader import DataFile, Source

_MAPPED_BYTES = 16 * 2**20  # mapped pages count as this process's memory until they are released
_STACKED_BYTES = 8192  # parts up to this size are copied many at a time
_GAP_BYTES = 16384  # reading through a gap this small is cheaper than another request
_ADVICE_BYTES = 2**20  # the kernel ignores most of a longer request to read ahead


class _Cuts(NamedTuple):
    """For each chunk, the part that is wanted: `extent` cells from `low`, going to `to`."""

    row: Array
    offset: Array
    size: Array
    low: Array
    extent: Array
    to: Array

    def take(self, rows: Any) -> "_Cuts":
        return _Cuts(*(column[rows] for column in self))


def gather(chunks: Table, box: Box, out: Array, fill: Any, what: str) -> Array | None:
    """Fill `out` with `box`. Returns a mask if some cells are masked and there is no `fill`."""
    cuts = _cuts(chunks, box)
    if cuts.extent.prod(axis=1).sum() < out.size:
        if fill is None:
            gap = overlap.find_gap(Boxes(chunks["start"], chunks["stop"]), box) if chunks else box
            raise UnwrittenError(
                f"nobody wrote the cells {gap} of {what}; "
                "read a box without them, or pass fill=... to stand in for them"
            )
        out[...] = fill
    mask = _copy(chunks, cuts, out)
    if mask is not None and fill is not None:
        np.copyto(out, fill, where=mask)
        return None
    return mask


def gather_known(chunks: Table, box: Box, out: Array) -> Array | None:
    """Fill `out` with what there is of `box`. Returns a mask of the cells that have no value."""
    cuts = _cuts(chunks, box)
    if cuts.extent.prod(axis=1).sum() == out.size:
        return _copy(chunks, cuts, out)
    out[...] = 0
    unknown = np.ones(out.shape, bool)
    for to, extent in zip(cuts.to.tolist(), cuts.extent.tolist(), strict=True):
        unknown[_slices(to, extent)] = False
    masked = _copy(chunks, cuts, out)
    return unknown if masked is None else unknown | masked


def _cuts(chunks: Table, box: Box) -> _Cuts:
    start, size = (chunks[name].reshape(len(chunks), len(box.start)) for name in ("start", "size"))
    corner, end = np.array([box.start, box.stop], np.int64)
    first = np.maximum(start, corner)
    extent = np.minimum(start + size, end) - first
    return _Cuts(
        np.arange(len(chunks)), chunks["offset"], size, first - start, extent, first - corner
    )


def _copy(chunks: Table, cuts: _Cuts, out: Array) -> Array | None:
    mask = np.zeros(out.shape, bool) if chunks["mask_offset"].any() else None
    plain = (chunks["codec"] | chunks["mask_offset"]) == 0
    for source, rows in _by_value(chunks["source"]):
        with DataFile(Source.parse(source)) as file:
            for row in rows[~plain[rows]].tolist():
                _copy_special(file, _location(chunks, row), cuts.take(row), out, mask)
            for order, same in _by_value(chunks["order"][rows := rows[plain[rows]]]):
                _copy_plain(file, chunks, cuts.take(rows[same]), out, bool(order))
    return mask


def _by_value(column: Array) -> Iterator[tuple[Any, Array]]:
    """Each distinct value with its rows. Equal values mostly stand together."""
    if not len(column):
        return
    changes: Any = [] if column.strides[0] == 0 else np.flatnonzero(column[1:] != column[:-1]) + 1
    runs: dict[Any, list[Array]] = {}
    for first, last in itertools.pairwise([0, *changes, len(column)]):
        runs.setdefault(column[first], []).append(np.arange(first, last))
    for value, rows in runs.items():
        yield value, rows[0] if len(rows) == 1 else np.concatenate(rows)


def _location(chunks: Table, row: int) -> Location:
    return Location(*(chunks.values(name)[row] for name in Location._fields))


def _slices(low: Any, extent: Any) -> tuple[slice, ...]:
    return tuple(map(slice, low, map(int.__add__, low, extent)))


def _copy_special(file: DataFile, chunk: Location, cut: _Cuts, out: Array, mask: Any) -> None:
    """One chunk that is compressed, masked, or both."""
    low, extent = cut.low.tolist(), tuple(cut.extent.tolist())
    target: Any = (*_slices(cut.to.tolist(), extent), ...)
    if extent == chunk.size:
        read.fill_whole(file, chunk, out[target], None if mask is None else mask[target])
        return
    cells = _slices(low, extent)
    if chunk.codec:
        for slab in pieces(extent, _MAPPED_BYTES // out.itemsize):
            within = tuple(slice(a + s.start, a + s.stop) for a, s in zip(low, slab, strict=True))
            out[target][slab] = read.decoded(file, chunk, within)
    else:
        _copy_large(file, _mapped(file, chunk, out.dtype, chunk.offset)[cells], out[target])
    if chunk.mask_offset:
        _copy_large(
            file, _mapped(file, chunk, np.dtype(bool), chunk.mask_offset)[cells], mask[target]
        )


def _mapped(file: DataFile, chunk: Location, dtype: np.dtype[Any], offset: int) -> Array:
    return np.ndarray(chunk.size, dtype, file.mapped(), offset, order="F" if chunk.order else "C")


def _copy_large(file: DataFile, source: Array, target: Array) -> None:
    """Copy out of the map slab by slab, releasing its pages on the way."""
    axis = int(np.argmax(source.strides))
    thickness = max(1, _MAPPED_BYTES // source.strides[axis])
    for first in range(0, source.shape[axis], thickness):
        slab = (*(slice(None),) * axis, slice(first, first + thickness))
        if source.strides[axis] > _MAPPED_BYTES and source.ndim > 1:
            _copy_large(file, source[slab].squeeze(axis), target[slab].squeeze(axis))
        else:
            target[slab] = source[slab]
            file.mapped().madvise(mmap.MADV_DONTNEED)


def _copy_plain(file: DataFile, chunks: Table, cuts: _Cuts, out: Array, reverse: bool) -> None:
    """Raw chunks of one file and one axis order."""
    if reverse:
        out, cuts = out.T, _Cuts(cuts.row, cuts.offset, *(axes[:, ::-1] for axes in cuts[2:]))
    forms = np.concatenate([cuts.size, cuts.low, cuts.extent], axis=1)
    alike = [(None, slice(None))] if (forms == forms[0]).all() else _by_form(forms)
    groups = [cuts.take(rows) for _, rows in alike]
    if not file.is_cached(
        int(
            cuts.offset[len(cuts.offset) // 2]
            + _first_byte(cuts.take(len(cuts.offset) // 2), out.itemsize)
        )
    ):
        _request(file, groups, out.itemsize)
    touched_bytes = 0
    for group in groups:
        size_bytes = math.prod(group.size[0].tolist()) * out.itemsize
        count = max(1, _MAPPED_BYTES // 4 // size_bytes)
        for first in range(0, len(group.row), count):
            some = group if len(group.row) <= count else group.take(slice(first, first + count))
            _copy_alike(file, chunks, some, out, reverse)
            touched_bytes += size_bytes * len(some.row)
            if touched_bytes > _MAPPED_BYTES:
                file.mapped().madvise(mmap.MADV_DONTNEED)
                touched_bytes = 0


def _by_form(forms: Array) -> list[tuple[Any, Any]]:
    order = np.lexsort(forms.T)
    changes = np.flatnonzero((np.diff(forms[order], axis=0) != 0).any(axis=1)) + 1
    return [(None, rows) for rows in np.split(order, changes)]


def _copy_alike(file: DataFile, chunks: Table, cuts: _Cuts, out: Array, reverse: bool) -> None:
    """Chunks of one shape, from each of which the same part is wanted."""
    size, low, extent = (tuple(axes[0].tolist()) for axes in (cuts.size, cuts.low, cuts.extent))
    size_bytes = math.prod(size) * out.itemsize
    offsets, targets = cuts.offset.tolist(), cuts.to.tolist()
    if extent == size and size_bytes > SLAB_BYTES:
        for row, to in zip(cuts.row.tolist(), targets, strict=True):
            target = out[_slices(to, extent)]
            read.fill_whole(file, _location(chunks, row), target.T if reverse else target)
        return
    mapped = file.mapped()
    if extent == size:
        view = memoryview(mapped)
        found = [xxh3_64_intdigest(view[offset : offset + size_bytes]) for offset in offsets]
        if len(wrong := np.flatnonzero(chunks["checksum"][cuts.row] != np.array(found, np.uint64))):
            raise _location(chunks, int(cuts.row[wrong[0]])).corrupt(file)
    # `parts[k]` is the wanted part of a chunk that begins `k` cells into the file.
    strides = _strides(size, out.itemsize)
    count = (len(mapped) - size_bytes) // out.itemsize + 1
    skip = sum(map(int.__mul__, low, strides))
    parts = np.ndarray((count, *extent), out.dtype, mapped, skip, (out.itemsize, *strides))
    if len(offsets) > 4 and math.prod(extent) * out.itemsize <= _STACKED_BYTES:
        corners = tuple(n - e + 1 for n, e in zip(out.shape, extent, strict=True))
        windows = np.lib.stride_tricks.as_strided(out, corners + extent, out.strides * 2)
        windows[tuple(cuts.to.T)] = parts[cuts.offset // out.itemsize]
    elif size_bytes > _MAPPED_BYTES:
        for offset, to in zip(offsets, targets, strict=True):
            _copy_large(file, parts[offset // out.itemsize], out[_slices(to, extent)])
    else:
        for offset, to in zip(offsets, targets, strict=True):
            out[_slices(to, extent)] = parts[offset // out.itemsize]


def _strides(size: Index, itemsize: int) -> Index:
    return tuple(math.prod(size[axis + 1 :]) * itemsize for axis in range(len(size)))


def _first_byte(cut: _Cuts, itemsize: int) -> int:
    return sum(map(int.__mul__, cut.low.tolist(), _strides(tuple(cut.size.tolist()), itemsize)))


def _request(file: DataFile, groups: list[_Cuts], itemsize: int) -> None:
    """Ask the system for every page that will be needed, so that the disk works on many at once."""
    starts, stops = [], []
    for group in groups:
        size, extent = group.size[0].tolist(), group.extent[0].tolist()
        firsts, run_bytes = np.array([_first_byte(group.take(0), itemsize)]), itemsize
        for count, stride in reversed(
            list(zip(extent, _strides(tuple(size), itemsize), strict=True))
        ):
            if len(firsts) == 1 and stride - run_bytes <= _GAP_BYTES:
                run_bytes += (count - 1) * stride
            else:
                firsts = (np.arange(count)[:, None] * stride + firsts).ravel()
        starts.append((group.offset[:, None] + firsts).ravel())
        stops.append(starts[-1] + run_bytes)
    start, stop = np.sort(np.concatenate(starts)), np.sort(np.concatenate(stops))
    apart = start[1:] - stop[:-1] > _GAP_BYTES
    runs = zip(
        start[np.append(True, apart)].tolist(), stop[np.append(apart, True)].tolist(), strict=True
    )
    mapped = file.mapped()
    for first, last in runs:
        for offset in range(first - first % mmap.PAGESIZE, last, _ADVICE_BYTES):
            mapped.madvise(mmap.MADV_WILLNEED, offset, min(_ADVICE_BYTES, last - offset))
