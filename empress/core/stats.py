"""Statistics at two grains: each chunk, and each tile of about 4,096 cells within it.

NaN and masked cells are left out, and complex values count by their magnitude.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from empress.core.box import Index
from empress.core.columns import Array

TILE_CELLS = 4096
_BRICK_CELLS = 2**18  # measured at once: all passes over a brick find it in the cache


class Measures(NamedTuple):
    """One entry for each tile or chunk. With no valid cell, `low` lies above `high`."""

    low: Array
    high: Array
    total: Array
    nans: Array
    masked: Array


def statistic_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type of a variable's minimum and maximum."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def mean_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return statistic_dtype(dtype) if dtype.kind in "fc" else np.dtype(np.float64)


@functools.lru_cache(maxsize=4096)
def tile_shape(shape: Index, cells: float = TILE_CELLS) -> Index:
    """Tiles as near to cubes as the chunk allows, with no sliver left at its far edges."""
    if math.prod(shape) < 2 * cells:
        return shape
    tile = list(shape)
    for done, axis in enumerate(sorted(range(len(shape)), key=shape.__getitem__)):
        count = max(1, round(shape[axis] / cells ** (1 / (len(shape) - done))))
        tile[axis] = -(-shape[axis] // count)
        cells /= tile[axis]
    return tuple(tile)


def pieces(shape: Index, max_cells: int) -> Iterator[tuple[slice, ...]]:
    """Cut an array into the fewest boxes of at most `max_cells` that are runs in C order."""
    step = []
    for length in reversed(shape):
        step.append(max(1, min(length, max_cells)))
        max_cells //= max(1, length)
    cuts = [
        [slice(first, min(first + n, length)) for first in range(0, length, n)]
        for length, n in zip(shape, reversed(step), strict=True)
    ]
    return itertools.product(*cuts)


def measure_runs(flat: Array, firsts: Array) -> Measures:
    """Measure chunks that lie one after another in `flat`, each from its entry of `firsts`."""
    return _measure(flat, None, lambda ufunc, array, dtype: ufunc.reduceat(array, firsts, 0, dtype))


def measure_tiles(values: Array, tile: Index, mask: Array | None = None) -> Measures:
    """Measure each tile of an array. The results have the shape of the grid of tiles."""
    reduce = functools.partial(_reduce_tiles, tile)
    if values.size <= _BRICK_CELLS:
        return _measure(values, mask, reduce)
    grid = tuple(-(-length // edge) for length, edge in zip(values.shape, tile, strict=True))
    results: list[Array] = []
    for tiles in pieces(grid, _BRICK_CELLS // math.prod(tile)):
        brick = tuple(slice(t.start * n, t.stop * n) for t, n in zip(tiles, tile, strict=True))
        measures = _measure(values[brick], None if mask is None else mask[brick], reduce)
        results = results or [np.empty(grid, measure.dtype) for measure in measures]
        for result, measure in zip(results, measures, strict=True):
            result[tiles] = measure
    return Measures(*results)


def combine(tiles: Sequence[Measures], counts: Sequence[int]) -> Measures:
    """The measures of chunks, from those of their tiles, of which each has so many."""
    firsts = [0, *itertools.accumulate(counts[:-1])]
    joined = (np.concatenate(column, axis=None) for column in zip(*tiles, strict=True))
    ufuncs = np.minimum, np.maximum, np.add, np.add, np.add
    with np.errstate(all="ignore"):
        return Measures(*(f.reduceat(a, firsts) for f, a in zip(ufuncs, joined, strict=True)))


def _measure(values: Array, mask: Array | None, reduce: Callable[..., Array]) -> Measures:
    with np.errstate(all="ignore"):
        if values.dtype.kind == "c":
            values = np.abs(values)
        # np.minimum spreads NaN, so the usual case finds out for free that it has none.
        low = reduce(np.minimum, values, None)
        none = np.zeros(low.shape, np.int64)
        if mask is None and not (values.dtype.kind == "f" and np.isnan(low).any()):
            high = reduce(np.maximum, values, None)
            return Measures(low, high, reduce(np.add, values, np.float64), none, none)
        absent = np.isnan(values) if mask is None else np.isnan(values) | mask
        masked = none if mask is None else reduce(np.add, mask, np.int64)
        lowest, highest = extremes(values.dtype)
        return Measures(
            low=reduce(np.minimum, np.where(absent, highest, values), None),
            high=reduce(np.maximum, np.where(absent, lowest, values), None),
            total=reduce(np.add, np.where(absent, 0, values), np.float64),
            nans=reduce(np.add, absent, np.int64) - masked,
            masked=masked,
        )


def extremes(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    if dtype.kind == "b":
        return False, True
    if dtype.kind == "f":
        return -math.inf, math.inf
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _reduce_tiles(tile: Index, ufunc: np.ufunc, array: Array, dtype: Any) -> Array:
    """Reduce the slowest axis first: NumPy then works on long rows, at the speed of memory."""
    grid = [-(-length // edge) for length, edge in zip(array.shape, tile, strict=True)]
    # Trailing axes that are not cut join the one before them, so that (n, 3) has long rows too.
    last = max((axis for axis, count in enumerate(grid) if count > 1), default=0)
    for axis, edge in enumerate(tile[:last]):
        if edge > 1:
            array = _reduce_axis(ufunc, array, axis, edge, dtype)
    rows = array.reshape(*grid[:last], -1)
    firsts = np.arange(0, rows.shape[-1], math.prod(tile[last:]))
    return ufunc.reduceat(rows, firsts, -1, dtype).reshape(grid)


def _reduce_axis(ufunc: np.ufunc, array: Array, axis: int, edge: int, dtype: Any) -> Array:
    count, rest = divmod(array.shape[axis], edge)
    before = (slice(None),) * axis
    split = (*array.shape[:axis], count, edge, *array.shape[axis + 1 :])
    whole = ufunc.reduce(array[*before, : count * edge].reshape(split), axis + 1, dtype)
    if not rest:
        return whole
    ragged = ufunc.reduce(array[*before, count * edge :], axis, dtype, keepdims=True)
    return np.concatenate([whole, ragged], axis)
