"""A few tight boxes around the cells in which two arrays differ."""

import math
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from empress.core.columns import Array

Slices: TypeAlias = tuple[slice, ...]

# Changes that share a tile share a box: a box costs a row, and time in every later read.
_TILES = 256
_LEAST_TILE_CELLS, _MOST_TILE_CELLS = 8, 4096


def differing(new: Array, old: Array) -> Array:
    """By their bits, so that NaN equals itself and -0.0 is not 0.0. `old` may be a scalar."""
    if new.dtype.kind == "c":
        return differing(new.real, old.real) | differing(new.imag, old.imag)
    bits = f"u{new.itemsize}"
    return new.view(bits) != old.view(bits)


def boxes_around(changed: Array) -> list[Slices]:
    """Disjoint boxes that hold every true cell, each trimmed to those that it holds."""
    whole = tuple(slice(0, length) for length in changed.shape)
    if (count := np.count_nonzero(changed)) in (0, changed.size):
        return [whole] if count else []
    outer = _trimmed(changed, whole)
    if count == changed[outer].size:
        return [outer]
    tile = _tile_shape(changed[outer].shape, changed.size)
    found = []
    for tiles in blocks_of(_occupied(changed[outer], tile)):
        cells = (
            slice(axis.start + some.start * n, min(axis.start + some.stop * n, axis.stop))
            for axis, some, n in zip(outer, tiles, tile, strict=True)
        )
        found.append(_trimmed(changed, tuple(cells)))
    return found


def _trimmed(changed: Array, box: Slices) -> Slices:
    rest: Any = changed[box]
    trimmed = []
    for axis in box:  # the slowest axis first, which is the order that NumPy reduces quickly
        planes = rest.reshape(len(rest), -1).any(axis=1).nonzero()[0]
        first, last = int(planes[0]), int(planes[-1]) + 1
        trimmed.append(slice(axis.start + first, axis.start + last))
        rest = rest[first:last].any(axis=0)
    return tuple(trimmed)


def _tile_shape(shape: tuple[int, ...], window_cells: int) -> list[int]:
    cells = min(max(window_cells // _TILES, _LEAST_TILE_CELLS), _MOST_TILE_CELLS)
    tile = list(shape)
    while math.prod(tile) > cells:
        axis = tile.index(max(tile))
        tile[axis] = -(-tile[axis] // 2)
    return tile


def _occupied(changed: Array, tile: list[int]) -> Array:
    """Whether each tile holds a change."""
    for length in tile:
        even = len(changed) // length * length
        found: Any = changed[:even].reshape(-1, length, *changed.shape[1:]).any(axis=1)
        if even < len(changed):
            found = np.concatenate([found, changed[even:].any(axis=0, keepdims=True)])
        changed = np.ascontiguousarray(found.transpose(*range(1, found.ndim), 0))
    return changed


def blocks_of(occupied: Array) -> Iterator[Slices]:
    """Cover exactly the true cells, growing each box as far as it goes. They are cleared."""
    flat, first = occupied.reshape(-1), 0
    while flat[first := first + int(flat[first:].argmax())]:
        box = [slice(int(i), int(i) + 1) for i in np.unravel_index(first, occupied.shape)]
        for axis in reversed(range(occupied.ndim)):
            start = box[axis].start
            onward: Any = occupied[(*box[:axis], slice(start, None), *box[axis + 1 :])]
            full = onward.all(axis=tuple(a for a in range(onward.ndim) if a != axis)).tolist()
            box[axis] = slice(start, start + [*full, False].index(False))
        occupied[tuple(box)] = False
        yield tuple(box)
