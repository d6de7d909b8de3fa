"""Which parts of stacked boxes show from above.

A hole is a box that nothing has covered yet. The top box that meets it takes a piece, and what is
left falls into smaller holes. Each hole carries the boxes that meet it as the bits of an integer,
so a box that is wholly hidden costs no Python at all.
"""

import functools
import math
import operator
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import numpy as np

from empress.core import changes
from empress.core.box import Index
from empress.core.columns import Array
from empress.core.overlap import Boxes, touched

Hole: TypeAlias = tuple[Index, Index]
"""A start and a stop, with at least one cell between them."""

_BOXES_AT_ONCE = 4096  # bounds the length of the sets of bits
_FEW_BOXES, _MANY_BOXES = 8, 512
_SHALLOW = 12  # boxes over an average cell
_GRID_CELLS = 2**23


class Piece(NamedTuple):
    row: int
    start: Index
    stop: Index


def showing(boxes: Boxes, holes: list[Hole]) -> tuple[list[Piece], list[Hole]]:
    """Lay `boxes`, the last on top, beneath disjoint holes: what shows, and what stays open."""
    pieces: list[Piece] = []
    for last in range(len(boxes.start), 0, -_BOXES_AT_ONCE):
        first = max(0, last - _BOXES_AT_ONCE)
        holes = _fill(boxes.take(slice(first, last)), first, holes, pieces) if holes else []
    return pieces, holes


def showing_whole(boxes: Boxes, holes: list[Hole]) -> tuple[list[Piece], list[Hole]]:
    """As `showing`, but a piece may take in cells that others cover, above it or beside the holes.

    In a shallow heap most boxes show, each in many fragments. Marking them on a grid of their
    edges is then far quicker than cutting them up, and so is copying each as one piece.
    """
    count, ndim = boxes.start.shape
    if count <= _FEW_BOXES or not ndim:
        return showing(boxes, holes)
    gaps = as_boxes(holes, ndim)
    if count > _MANY_BOXES and not (meets := touched(boxes, gaps, disjoint=False)).all():
        kept = np.flatnonzero(meets)  # a spot that is rewritten for ever must not cost its history
        pieces, holes = showing_whole(boxes.take(kept), holes)
        return [piece._replace(row=int(kept[piece.row])) for piece in pieces], holes
    low, high = gaps.start.min(axis=0), gaps.stop.max(axis=0)
    start, stop = boxes.start.clip(low, high), boxes.stop.clip(low, high)
    depth = (stop - start).prod(axis=1, dtype=float).sum() / (high - low).prod(dtype=float)
    ends = np.concatenate([start, gaps.start, stop, gaps.stop])
    cuts, positions = zip(*(np.unique(axis, return_inverse=True) for axis in ends.T), strict=True)
    shape = [len(axis) - 1 for axis in cuts]
    if depth > _SHALLOW or math.prod(shape) > _GRID_CELLS:
        return showing(boxes, holes)
    cells = list(zip(*(map(slice, *at.reshape(2, -1).tolist()) for at in positions), strict=True))
    is_open, rows = np.zeros(shape, bool), []
    for hole in cells[count:]:
        is_open[hole] = True
    for row in reversed(range(count)):
        if (under := is_open[cells[row]]).any():
            under.fill(False)
            rows.append(row)
    corners = (map(tuple, edge[rows].tolist()) for edge in (start, stop))
    left = [
        (
            tuple([int(axis[part.start]) for axis, part in zip(cuts, block, strict=True)]),
            tuple([int(axis[part.stop]) for axis, part in zip(cuts, block, strict=True)]),
        )
        for block in changes.blocks_of(is_open)
    ]
    return list(map(Piece, rows, *corners)), left


def as_boxes(found: Iterable[Hole], ndim: int) -> Boxes:
    corners = [(*start, *stop) for start, stop in found]
    edges = np.array(corners, np.int64).reshape(len(corners), 2 * ndim)
    return Boxes(edges[:, :ndim], edges[:, ndim:])


def within(start: Index, stop: Index, corner: Index) -> tuple[slice, ...]:
    """A box as an index into an array that begins at `corner`."""
    return tuple(map(slice, map(operator.sub, start, corner), map(operator.sub, stop, corner)))


def _fill(boxes: Boxes, first_row: int, holes: list[Hole], pieces: list[Piece]) -> list[Hole]:
    starts, stops = (np.ascontiguousarray(edge.T) for edge in boxes)
    before = functools.cache(lambda axis, at: _bits(starts[axis] < at))
    after = functools.cache(lambda axis, at: _bits(stops[axis] > at))
    stack, left = [], []
    for start, stop in holes:
        meeting = (1 << len(boxes.start)) - 1
        for axis, (low, high) in enumerate(zip(start, stop, strict=True)):
            meeting &= after(axis, low) & before(axis, high)
        stack.append((list(start), list(stop), meeting))
    while stack:
        lows, highs, meeting = stack.pop()
        if not meeting:
            left.append((tuple(lows), tuple(highs)))
            continue
        row = meeting.bit_length() - 1
        meeting ^= 1 << row
        ends = zip(boxes.start[row].tolist(), boxes.stop[row].tolist(), strict=True)
        for axis, (low, high) in enumerate(ends):
            if low > lows[axis]:
                cut = [*highs[:axis], low, *highs[axis + 1 :]]
                stack.append((lows.copy(), cut, meeting and meeting & before(axis, low)))
                lows[axis], meeting = low, meeting and meeting & after(axis, low)
            if high < highs[axis]:
                cut = [*lows[:axis], high, *lows[axis + 1 :]]
                stack.append((cut, highs.copy(), meeting and meeting & after(axis, high)))
                highs[axis], meeting = high, meeting and meeting & before(axis, high)
        pieces.append(Piece(first_row + row, tuple(lows), tuple(highs)))
    return left


def _bits(mask: Array) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")
