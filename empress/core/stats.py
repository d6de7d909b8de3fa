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
    """Of tiles or chunks, but `total` only of chunks. With no valid cell, `low` exceeds `high`."""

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

    def reduce(ufunc: np.ufunc, array: Array, dtype: Any) -> Array:
        return ufunc.reduceat(array, firsts, 0, dtype)

    return _measure(flat, None, reduce, lambda array: reduce(np.add, array, np.float64))


def measure_tiles(stack: Array, tile: Index, mask: Array | None = None) -> Measures:
    """Measure each tile of the chunks along the first axis of `stack`.

    The results have that axis, and then the shape of the grid of tiles. Totals have only that axis.
    """
    tile = (1, *tile)
    reduce = functools.partial(_reduce_tiles, tile)
    if stack.size <= _BRICK_CELLS:
        return _measure(stack, mask, reduce, _totals)
    grid = tuple(-(-length // edge) for length, edge in zip(stack.shape, tile, strict=True))
    low, high = np.empty((2, *grid), statistic_dtype(stack.dtype))
    result = Measures(low, high, np.zeros(len(stack)), *np.empty((2, *grid), np.int64))
    for tiles in pieces(grid, _BRICK_CELLS // math.prod(tile)):
        brick = tuple(slice(t.start * n, t.stop * n) for t, n in zip(tiles, tile, strict=True))
        found = _measure(stack[brick], None if mask is None else mask[brick], reduce, _totals)
        low[tiles], high[tiles], total, result.nans[tiles], result.masked[tiles] = found
        with np.errstate(all="ignore"):
            result.total[tiles[0]] += total
    return result


def combine(tiles: Sequence[Measures], counts: Sequence[int]) -> Measures:
    """The measures of chunks, from those of their tiles, of which each has so many."""
    firsts = [0, *itertools.accumulate(counts[:-1])]
    low, high, total, nans, masked = (
        np.concatenate(c, axis=None) for c in zip(*tiles, strict=True)
    )
    with np.errstate(all="ignore"):
        low, high = np.minimum.reduceat(low, firsts), np.maximum.reduceat(high, firsts)
    return Measures(low, high, total, *(np.add.reduceat(each, firsts) for each in (nans, masked)))


def _measure(
    values: Array, mask: Array | None, reduce: Callable[..., Array], add: Callable[[Array], Array]
) -> Measures:
    with np.errstate(all="ignore"):
        if values.dtype.kind == "c":
            values = np.abs(values)
        # A sum spreads NaN, so the usual case finds out for free that it has none.
        if mask is None and not np.count_nonzero(np.isnan(total := add(values))):
            low, high = reduce(np.minimum, values, None), reduce(np.maximum, values, None)
            none = np.zeros(low.shape, np.int64)
            return Measures(low, high, total, none, none)
        absent = np.isnan(values) if mask is None else np.isnan(values) | mask
        counts = reduce(np.add, absent, np.int64)
        masked = np.zeros_like(counts) if mask is None else reduce(np.add, mask, np.int64)
        lowest, highest = extremes(values.dtype)
        return Measures(
            low=reduce(np.minimum, np.where(absent, highest, values), None),
            high=reduce(np.maximum, np.where(absent, lowest, values), None),
            total=add(np.where(absent, 0, values)),
            nans=counts - masked,
            masked=masked,
        )


def _totals(stack: Array) -> Array:
    """In float64, whatever the type. `einsum` adds in vector registers, and `sum` does not."""
    return np.einsum(stack, range(stack.ndim), [0], dtype=np.float64, casting="same_kind")


def extremes(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    if dtype.kind == "b":
        return False, True
    if dtype.kind == "f":
        return -math.inf, math.inf
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _reduce_tiles(tile: Index, ufunc: np.ufunc, array: Array, dtype: Any) -> Array:
    """Reduce the slowest axis first: NumPy then works on long rows, at the speed of memory."""
    grid, axes, rows, firsts = _reduction(array.shape, tile)
    if axes:
        array = _reduce_axis(ufunc, array, axes[0][0], tile[axes[0][0]], dtype)
    for axis, own_firsts in axes[1:]:  # little is left, and one call costs less than two
        array = ufunc.reduceat(array, own_firsts, axis, dtype)
    return ufunc.reduceat(array.reshape(rows), firsts, -1, dtype).reshape(grid)


@functools.lru_cache(maxsize=4096)
def _reduction(shape: Index, tile: Index) -> tuple[Index, list[tuple[int, Array]], Index, Array]:
    """The grid; the leading axes and their cuts; the shape that is then left, and its cuts."""
    grid = tuple(-(-length // edge) for length, edge in zip(shape, tile, strict=True))
    # Trailing axes that are not cut join the one before them, so that (n, 3) has long rows too.
    last = max((axis for axis, count in enumerate(grid) if count > 1), default=0)
    axes = [(a, np.arange(0, shape[a], tile[a])) for a in range(last) if tile[a] > 1]
    length = math.prod(shape[last:])
    return grid, axes, (*grid[:last], length), np.arange(0, length, math.prod(tile[last:]))


def _reduce_axis(ufunc: np.ufunc, array: Array, axis: int, edge: int, dtype: Any) -> Array:
    count, rest = divmod(array.shape[axis], edge)
    before = (slice(None),) * axis
    split = (*array.shape[:axis], count, edge, *array.shape[axis + 1 :])
    whole = ufunc.reduce(array[*before, : count * edge].reshape(split), axis + 1, dtype)
    if not rest:
        return whole
    ragged = ufunc.reduce(array[*before, count * edge :], axis, dtype, keepdims=True)
    return np.concatenate([whole, ragged], axis)
