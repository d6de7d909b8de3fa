"""Cutting a field of another program's file into chunks, and measuring them."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import xxhash

from empress.client import measuring
from empress.core import stats
from empress.core.box import Index
from empress.core.columns import Array
from empress.storage.foreign import Field
from empress.storage.foreignreader import ForeignFile
from empress.storage.schema import FOREIGN, chunk_row

Cells = tuple[slice, ...]

_SLAB_BYTES = 16 * 2**20
_CHUNK_CELLS = 2**18
_SMALL_CHUNK_CELLS = 2**15  # for a small variable, which would otherwise be one chunk or two
_PACK_CELLS = 2**18  # measured at once, and from the cache


class Measured(NamedTuple):
    rows: Array
    tiles: list[measuring.Tiles]


def chunking(shape: Index, storage: Index | None) -> tuple[Index, Index]:
    """A field's `unit` and `chunk`. Tiny storage chunks are joined, and huge ones are split."""
    shape = tuple(max(1, n) for n in shape)
    unit = list(map(min, shape, storage or shape))
    while math.prod(unit) < stats.TILE_CELLS and (
        short := [axis for axis, n in enumerate(shape) if unit[axis] < n]
    ):
        axis = min(reversed(short), key=unit.__getitem__)
        unit[axis] = min(shape[axis], 2 * unit[axis])
    is_small = math.prod(shape) < 8 * _CHUNK_CELLS and tuple(unit) == shape
    return tuple(unit), stats.tile_shape(
        tuple(unit), _SMALL_CHUNK_CELLS if is_small else _CHUNK_CELLS
    )


def slabs(field: Field) -> Iterator[Cells]:
    """Boxes of whole chunks, of bounded size, that finish one storage chunk before the next."""
    shape, most = field.variable_shape, _SLAB_BYTES // max(4, np.dtype(field.stored).itemsize)
    whole = tuple(slice(0, n) for n in shape)
    if not all(shape):
        return
    if field.chunk == field.unit:
        # A large storage chunk comes out of the library as it will be measured, with no copy.
        is_large = math.prod(field.chunk) >= _PACK_CELLS // 2
        yield from _cut(whole, field.chunk, 1 if is_large else most)
        return
    for unit in _cut(whole, field.unit, 1):
        yield from _cut(unit, field.chunk, most)


def _cut(box: Cells, grain: Index, most_cells: int) -> Iterator[Cells]:
    grid = tuple(-(-(s.stop - s.start) // n) for s, n in zip(box, grain, strict=True))
    for piece in stats.pieces(grid, most_cells // math.prod(grain)):
        yield tuple(
            slice(s.start + p.start * n, min(s.stop, s.start + p.stop * n))
            for s, p, n in zip(box, piece, grain, strict=True)
        )


def cell_count(cells: Cells) -> int:
    return math.prod(s.stop - s.start for s in cells)


def measure_field(file: ForeignFile, dtype: str) -> Iterator[Measured]:
    for slab in slabs(file.field):
        yield measure_slab(file, slab, file.stored(slab, file.field.record), dtype)


def measure_slab(file: ForeignFile, slab: Cells, stored: Array, dtype: str) -> Measured:
    boxes = list(_cut(tuple(slice(0, n) for n in stored.shape), file.field.chunk, 1))
    rows = np.zeros(len(boxes), chunk_row(dtype, len(slab)))
    rows["start"] = [[s.start + b.start for s, b in zip(slab, box, strict=True)] for box in boxes]
    rows["size"] = [[b.stop - b.start for b in box] for box in boxes]
    rows["codec"] = FOREIGN
    tiles = []
    count = max(1, _PACK_CELLS // math.prod(file.field.chunk))
    for first in range(0, len(boxes), count):
        blocks = [np.asarray(stored[box]) for box in boxes[first : first + count]]
        tiles += _measure_pack(file, rows[first : first + count], blocks, dtype)
    return Measured(rows, tiles)


def _measure_pack(
    file: ForeignFile, rows: Array, blocks: list[Array], dtype: str
) -> list[measuring.Tiles]:
    cells = np.array([block.size for block in blocks])
    runs = list(itertools.starmap(slice, itertools.pairwise([0, *cells.cumsum().tolist()])))
    if len(blocks) == 1:
        flat = np.ascontiguousarray(blocks[0]).reshape(-1)
    else:
        flat = np.empty(runs[-1].stop, blocks[0].dtype.newbyteorder("="))
        for run, block in zip(runs, blocks, strict=True):
            flat[run].reshape(block.shape)[...] = block
    values, mask = file.physical(flat, dtype)
    rows["checksum"] = np.fromiter(_checksums(values, runs), np.uint64, len(runs))
    if mask is None:
        return measuring.record_pack(rows, values, cells)
    tiles = []
    for n, (run, block) in enumerate(zip(runs, blocks, strict=True)):
        rows["mask_offset"][n] = mask[run].any()
        shaped = values[run].reshape(block.shape), mask[run].reshape(block.shape)
        tiles += measuring.record_block(rows[n : n + 1], *shaped)
    return tiles


def _checksums(values: Any, runs: Iterable[slice]) -> Iterator[int]:
    return (xxhash.xxh3_64_intdigest(values[run]) for run in runs)
