"""Filling in the statistics of chunks' rows, wherever their values come from."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from empress.core import stats
from empress.core.box import Index
from empress.core.columns import Array
from empress.core.stats import Measures

Tiles: TypeAlias = tuple[Array, Array, Array]
"""Some rows' entries in the tile columns."""


def record_pack(rows: Array, values: Array, cells: Array) -> list[Tiles]:
    """For chunks that lie one after another in flat `values`, with so many `cells` each."""
    firsts = cells.cumsum() - cells
    if cells.max() < 2 * stats.TILE_CELLS:
        _record(rows, stats.measure_runs(values, firsts), cells)
        return []
    tiles, found, counts, first = [], [], [], 0
    for size, alike in itertools.groupby(map(tuple, rows["size"].tolist())):
        count, tile = len(list(alike)), stats.tile_shape(size)
        stack = values[firsts[first] :][: count * math.prod(size)].reshape(count, *size)
        measures = stats.measure_tiles(stack, tile)
        tiles += _tiles(rows[first : first + count], tile, measures)
        counts += [measures.low.size // count] * count
        found.append(measures)
        first += count
    _record(rows, stats.combine(found, counts), cells)
    return tiles


def record_block(row: Array, block: Array, mask: Array | None) -> list[Tiles]:
    """For one chunk of any size, with any strides."""
    tile = stats.tile_shape(block.shape)
    if runs_as_fortran(block):
        found = stats.measure_tiles(
            block.T[None], tile[::-1], None if mask is None else mask.T[None]
        )
        return _record_tiles(row, tile, Measures(*(measure.T for measure in found)))
    found = stats.measure_tiles(block[None], tile, None if mask is None else mask[None])
    return _record_tiles(row, tile, found)


def record_unknown(row: Array) -> None:
    """For a chunk that cannot be read: a range that no query will pass over."""
    row["min"], row["max"] = stats.extremes(row.dtype["min"])
    row["mean"] = np.nan


def joined(tiles: Sequence[Tiles], row: np.dtype[Any]) -> list[Array]:
    """The tile columns."""
    none = np.empty(0, row["min"]), np.empty(0, row["max"]), np.empty(0, np.int64)
    return [np.concatenate(column) for column in zip(none, *tiles, strict=True)]


def runs_as_fortran(block: Array) -> bool:
    strides = [abs(s) for s, n in zip(block.strides, block.shape, strict=True) if n > 1]
    return len(strides) > 1 and strides[0] > 0 and all(map(int.__lt__, strides, strides[1:]))


def _record_tiles(row: Array, tile: Index, tiles: Measures) -> list[Tiles]:
    _record(row, stats.combine([tiles], [tiles.low.size]), row["size"][0].prod())
    return _tiles(row, tile, tiles)


def _tiles(rows: Array, tile: Index, tiles: Measures) -> list[Tiles]:
    """Chunks that are a single tile store none."""
    if tiles.low.size == len(rows):
        return []
    rows["tile"] = tile
    return [(tiles.low.ravel(), tiles.high.ravel(), (tiles.nans + tiles.masked).ravel())]


def _record(rows: Array, measures: Measures, cells: Any) -> None:
    valid = cells - measures.nans - measures.masked
    rows["min"], rows["max"] = measures.low, measures.high
    rows["nans"], rows["masked"] = measures.nans, measures.masked
    with np.errstate(all="ignore"):
        # Rounding must not move the mean of equal values.
        rows["mean"] = np.where(measures.low == measures.high, measures.low, measures.total / valid)
    if rows.dtype["min"].kind == "f" and not valid.all():
        rows["min"][valid == 0] = rows["max"][valid == 0] = np.nan
