"""Assembling any box from the chunks that it crosses, however the writers cut the variable.

Whole chunks are read and checked, on several threads where cores are free. Parts of chunks are
copied out of a memory map, which for a thin slice touches only the pages that hold it. A map is
a poor way to wait for a disk, so cold pages are requested beforehand.
"""

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from empress.core import overlap
from empress.core.box import Box
from empress.core.columns import Array
from empress.core.errors import UnwrittenError
from empress.core.stats import pieces
from empress.query import read, threads
from empress.query.mosaic import Cut, Mosaic
from empress.query.read import SLAB_BYTES
from empress.storage.datareader import WINDOW_BYTES, DataFile, OpenFiles
from empress.storage.schema import FOREIGN

_AROUND_BYTES = 2**16  # what the kernel maps along with a page that is touched
_GAP_BYTES = 16384  # reading through a gap this small is cheaper than another request
_THREADED_BYTES = 2 * 2**20
_THREADED_CHUNK_BYTES = 32 * 1024  # smaller ones keep the interpreter busy, which threads share


def gather(
    mosaic: Mosaic, box: Box, out: Array, fill: Any, what: str, files: OpenFiles
) -> Array | None:
    """Fill `out` with `box`. Returns a mask if some cells are masked and there is no `fill`."""
    if not out.size:
        return None
    rows = mosaic.crossed(box)
    if fill is not None and overlap.covered_cells(mosaic.boxes.take(rows), box) < out.size:
        out[...] = fill
    mask = np.zeros(out.shape, bool) if mosaic.has_masks else None
    if _copy(mosaic, rows, box, out, mask, files) < out.size and fill is None:
        raise UnwrittenError(
            f"nobody wrote the cells {overlap.find_gap(mosaic.boxes.take(rows), box)} of {what}; "
            "read a box without them, or pass fill=... to stand in for them"
        )
    if mask is not None and fill is not None:
        np.copyto(out, fill, where=mask)
        return None
    return mask


def gather_known(
    mosaic: Mosaic, rows: Array, box: Box, out: Array, files: OpenFiles
) -> Array | None:
    """Fill `out` with what `rows` hold of `box`. Returns a mask of the cells without a value."""
    unknown = np.zeros(out.shape, bool) if mosaic.has_masks else None
    if _copy(mosaic, rows, box, out, unknown, files) == out.size:
        return unknown
    gaps = np.ones(out.shape, bool)
    for *_, target in itertools.chain.from_iterable(mosaic.cuts(rows, box)):
        gaps[target] = False
    out[gaps] = 0
    return gaps if unknown is None else gaps | unknown


def _copy(mosaic: Mosaic, rows: Array, box: Box, out: Array, mask: Any, files: OpenFiles) -> int:
    """Returns how many cells the chunks had for the box."""
    cells = 0
    for cuts in mosaic.cuts(rows, box):
        cells += sum(map(math.prod, map(_extent, cuts)))
        for source, own in _by_source(mosaic, cuts).items():
            with files.using(source) as file:
                parts, wholes = [], []
                for cut in own:
                    if not mosaic.is_plain[cut[0]]:
                        _copy_special(file, mosaic, Cut(*cut), box, out, mask)
                    elif cut[2] == mosaic.sizes[cut[0]]:
                        wholes.append(cut)
                    else:
                        parts.append(cut)
                if parts:
                    _copy_parts(file, parts, out)
                if wholes:
                    _copy_wholes(file, mosaic, wholes, out)
    return cells


_first, _extent = operator.itemgetter(1), operator.itemgetter(2)


def _by_source(mosaic: Mosaic, cuts: list[Cut]) -> dict[str, list[Cut]]:
    if mosaic.chunks["source"].strides[0] == 0:
        return {mosaic.sources[0]: cuts}
    found: dict[str, list[Cut]] = {}
    for cut in cuts:
        found.setdefault(mosaic.sources[cut[0]], []).append(cut)
    return found


def _copy_parts(file: DataFile, cuts: list[Cut], out: Array) -> None:
    dtype, mapped = out.dtype, file.mapped()
    if new := [cut for cut in cuts if (cut[1], *cut[2]) not in file.touched]:
        span_bytes = sum([_span_bytes(cut, dtype.itemsize) + _AROUND_BYTES for cut in new])
        if span_bytes > WINDOW_BYTES:
            for half in _halves(cuts):
                _copy_parts(file, half, out)
            return
        file.touch([(cut[1], *cut[2]) for cut in new], span_bytes)
        if not file.is_cached(new[len(new) // 2][1]):
            file.request(_runs_of_bytes(new, dtype.itemsize))
    for _, first, extent, strides, target in cuts:
        out[target] = np.ndarray(extent, dtype, mapped, first, strides)


def _runs_of_bytes(cuts: list[Cut], itemsize: int) -> Iterator[list[int]]:
    """Where the cuts' bytes lie, with small gaps filled."""
    runs = []
    for _, first, extent, strides, _ in cuts:
        firsts, run_bytes = [first], itemsize
        for stride, count in sorted(zip(strides, extent, strict=True)):
            if len(firsts) == 1 and stride - run_bytes <= _GAP_BYTES:
                run_bytes += (count - 1) * stride
            else:
                firsts = [at + n * stride for n in range(count) for at in firsts]
        runs += [[at, at + run_bytes] for at in firsts]
    current, *rest = sorted(runs)
    for run in rest:
        if run[0] - current[1] > _GAP_BYTES:
            yield current
            current = run
        current[1] = max(current[1], run[1])
    yield current


def _span_bytes(cut: Cut, itemsize: int) -> int:
    return sum(map(operator.mul, cut[2], cut[3])) - sum(cut[3]) + itemsize


def _halves(cuts: list[Cut]) -> Iterator[list[Cut]]:
    """Half of the cuts at a time; or of a single one, along its slowest axis."""
    if len(cuts) > 1:
        yield from (cuts[: len(cuts) // 2], cuts[len(cuts) // 2 :])
        return
    row, first, extent, strides, target = cuts[0]
    axis = max(range(len(extent)), key=lambda axis: (extent[axis] > 1, strides[axis]))
    for low, high in itertools.pairwise((0, extent[axis] // 2, extent[axis])):
        part = slice(target[axis].start + low, target[axis].start + high)
        shorter = [*extent[:axis], high - low, *extent[axis + 1 :]]
        yield [
            Cut(
                row,
                first + low * strides[axis],
                shorter,
                strides,
                (*target[:axis], part, *target[axis + 1 :]),
            )
        ]


def _copy_wholes(file: DataFile, mosaic: Mosaic, cuts: list[Cut], out: Array) -> None:
    """Neighbours in the file come in one read, which then stays in the cache for check and copy."""
    runs: list[tuple[list[Cut], list[int]]] = []
    total_bytes = end = 0
    for cut in sorted(cuts, key=_first):
        size_bytes = math.prod(cut[2]) * out.itemsize
        if not runs or cut[1] != end or end + size_bytes - runs[-1][0][0][1] > SLAB_BYTES // 2:
            runs.append(([], []))
        runs[-1][0].append(cut)
        runs[-1][1].append(size_bytes)
        total_bytes, end = total_bytes + size_bytes, cut[1] + size_bytes
    copy = functools.partial(_copy_runs, file, mosaic, out)
    if total_bytes >= max(_THREADED_BYTES, _THREADED_CHUNK_BYTES * len(cuts)):
        # A disk is fastest in order. Memory is when threads keep off each other's pages.
        threads.share(copy, runs, in_order=not file.is_cached(runs[-1][0][0][1]))
    else:
        copy(runs)


def _copy_runs(
    file: DataFile, mosaic: Mosaic, out: Array, runs: Iterable[tuple[list[Cut], list[int]]]
) -> None:
    checksums = mosaic.chunks.values("checksum")
    landing = threads.scratch(SLAB_BYTES)
    view = landing.data
    for cuts, sizes in runs:
        if sum(sizes) > SLAB_BYTES:
            read.fill_whole(file, mosaic.location(cuts[0][0]), out[cuts[0][4]])
            continue
        file.read_into(landing[: sum(sizes)], cuts[0][1])
        at = 0
        for (row, _, extent, strides, target), size_bytes in zip(cuts, sizes, strict=True):
            if xxh3_64_intdigest(view[at : at + size_bytes]) != checksums[row]:
                raise mosaic.location(row).corrupt(file)
            out[target] = np.ndarray(extent, out.dtype, landing, at, strides)
            at += size_bytes


def _copy_special(
    file: DataFile, mosaic: Mosaic, cut: Cut, box: Box, out: Array, mask: Any
) -> None:
    """One chunk that is compressed, masked, or in another program's file."""
    chunk = mosaic.location(cut.row)
    if tuple(cut.extent) == chunk.size:
        read.fill_whole(file, chunk, out[cut.target], None if mask is None else mask[cut.target])
        return
    low = [max(0, wanted - own) for wanted, own in zip(box.start, chunk.start, strict=True)]
    if chunk.codec == FOREIGN:
        part = None if mask is None else mask[cut.target]
        read.fill_foreign(file, chunk, tuple(low), out[cut.target], part)
        return
    if chunk.codec:
        for slab in pieces(tuple(cut.extent), WINDOW_BYTES // out.itemsize):
            cells = tuple(slice(a + s.start, a + s.stop) for a, s in zip(low, slab, strict=True))
            out[cut.target][slab] = read.decoded(file, chunk, cells)
    else:
        _copy_parts(file, [cut], out)
    if chunk.mask_offset:
        strides = [stride // out.itemsize for stride in cut.strides]
        first = chunk.mask_offset + sum(map(operator.mul, low, strides))
        _copy_parts(file, [cut._replace(first=first, strides=strides)], mask)
