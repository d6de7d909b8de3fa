"""Assembling any box from the chunks that it crosses, however the writers cut the variable.

Whole chunks are read and checked. Parts of chunks are copied out of a memory map, which for a thin
slice touches only the pages that hold it. A map is a poor way to wait for a disk, so cold pages
are requested beforehand. Large copies are shared among threads where cores are free.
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
from empress.query import read
from empress.query.mosaic import Cut, Mosaic
from empress.query.read import SLAB_BYTES
from empress.query.route import Route, Window, windows
from empress.storage import threads
from empress.storage.datareader import WINDOW_BYTES, DataFile, OpenFiles
from empress.storage.schema import FOREIGN

_GAP_BYTES = 16384  # reading through a gap this small is cheaper than another request
_THREADED_BYTES = 2 * 2**20
_THREADED_CHUNK_BYTES = 32 * 1024  # smaller ones keep the interpreter busy, which threads share


def gather(route: Route, out: Array, fill: Any, what: str, files: OpenFiles) -> Array | None:
    """Fill `out` with the box. Returns a mask if some cells are masked and there is no `fill`."""
    mosaic, box = route.mosaic, route.box
    if fill is not None and overlap.covered_cells(mosaic.boxes.take(route.rows), box) < out.size:
        out[...] = fill
    mask = np.zeros(out.shape, bool) if mosaic.has_masks else None
    if _copy(route, out, mask, files) < out.size and fill is None:
        gap = overlap.find_gap(mosaic.boxes.take(route.rows), box)
        raise UnwrittenError(
            f"nobody wrote the cells {gap} of {what}; "
            "read a box without them, or pass fill=... to stand in for them"
        )
    if mask is not None and fill is not None:
        np.copyto(out, fill, where=mask)
        return None
    return mask


def gather_known(route: Route, out: Array, files: OpenFiles) -> Array | None:
    """Fill `out` with what the chunks hold of the box. Returns a mask of cells without a value."""
    unknown = np.zeros(out.shape, bool) if route.mosaic.has_masks else None
    if _copy(route, out, unknown, files) == out.size:
        return unknown
    gaps = np.ones(out.shape, bool)
    for *_, target in itertools.chain.from_iterable(route.mosaic.cuts(route.rows, route.box)):
        gaps[target] = False
    out[gaps] = 0
    return gaps if unknown is None else gaps | unknown


def _copy(route: Route, out: Array, mask: Any, files: OpenFiles) -> int:
    """Returns how many cells the chunks had for the box."""
    cells = 0
    for visit in route.visits():
        cells += visit.cells
        with files.using(visit.source) as file:
            for window in visit.windows:
                _copy_window(file, window, out)
            if visit.runs:
                _copy_wholes(file, route.mosaic, visit.runs, out)
            for cut in visit.specials:
                _copy_special(file, route.mosaic, cut, route.box, out, mask)
    return cells


def _is_worth_threads(size_bytes: int, chunks: int) -> bool:
    return size_bytes >= max(_THREADED_BYTES, _THREADED_CHUNK_BYTES * chunks)


def _copy_window(file: DataFile, window: Window, out: Array) -> None:
    cuts = window.cuts
    if file.touch(set().union(*window.granules)) and not file.is_cached(cuts[len(cuts) // 2][1]):
        file.request(_runs_of_bytes(cuts, out.itemsize))
    if out.nbytes >= _THREADED_BYTES and _is_worth_threads(
        sum([math.prod(cut[3]) for cut in cuts]) * out.itemsize, len(cuts)
    ):
        threads.share(functools.partial(_copy_parts, file.mapped(), out), cuts, in_order=False)
    else:
        _copy_parts(file.mapped(), out, cuts)


def _copy_parts(mapped: Any, out: Array, cuts: Iterable[Cut]) -> None:
    dtype = out.dtype
    for _, first, _, extent, strides, target in cuts:
        out[target] = np.ndarray(extent, dtype, mapped, first, strides)


def _runs_of_bytes(cuts: list[Cut], itemsize: int) -> Iterator[list[int]]:
    """Where the cuts' bytes lie, with small gaps filled."""
    runs = []
    for _, first, _, extent, strides, _ in cuts:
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


def _copy_wholes(file: DataFile, mosaic: Mosaic, runs: list[list[Cut]], out: Array) -> None:
    copy = functools.partial(_copy_runs, file, mosaic, out)
    if _is_worth_threads(sum([run[-1][2] - run[0][1] for run in runs]), sum(map(len, runs))):
        # A disk is fastest in order. Memory is when threads keep off each other's pages.
        threads.share(copy, runs, in_order=not file.is_cached(runs[-1][0][1]))
    else:
        copy(runs)


def _copy_runs(file: DataFile, mosaic: Mosaic, out: Array, runs: Iterable[list[Cut]]) -> None:
    checksums = mosaic.chunks.values("checksum")
    landing = threads.scratch(SLAB_BYTES).data
    for run in runs:
        base = run[0][1]
        size_bytes = run[-1][2] - base
        # A chunk that spans the box's rows needs no landing place.
        if len(run) == 1 and (size_bytes > SLAB_BYTES or out[run[0][5]].flags.c_contiguous):
            read.fill_whole(file, mosaic.location(run[0][0]), out[run[0][5]])
            continue
        file.read_bytes(landing[:size_bytes], base)
        for row, first, end, extent, strides, target in run:
            if xxh3_64_intdigest(landing[first - base : end - base]) != checksums[row]:
                raise mosaic.location(row).corrupt(file)
            out[target] = np.ndarray(extent, out.dtype, landing, first - base, strides)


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
        for window in windows([cut]):
            _copy_window(file, window, out)
    if chunk.mask_offset:
        strides = [stride // out.itemsize for stride in cut.strides]
        first = chunk.mask_offset + sum(map(operator.mul, low, strides))
        end = first + (cut.end - cut.first) // out.itemsize
        for window in windows([cut._replace(first=first, end=end, strides=strides)]):
            _copy_window(file, window, mask)
