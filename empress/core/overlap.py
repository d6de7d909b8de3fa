"""Which boxes overlap which, for millions of them, in far less than quadratic time.

A set of boxes is a pair of (n, ndim) int64 arrays, `start` and `stop`. No box is empty.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from empress.core.box import Box
from empress.core.columns import Array

_FAN_OUT = 8
_FEW_BOXES = 128
_PAIRS_AT_ONCE = 2**16


class Boxes(NamedTuple):
    start: Array
    stop: Array

    def take(self, rows: Any) -> "Boxes":
        return Boxes(self.start[rows], self.stop[rows])

    def box(self, row: int) -> Box:
        return Box(self.start[row].tolist(), self.stop[row].tolist())

    def bounds(self) -> Box:
        if len(self.start) <= _FEW_BOXES:
            return Box(self.start.min(axis=0).tolist(), self.stop.max(axis=0).tolist())
        # One axis at a time: NumPy is slow to reduce many short rows.
        return Box(
            tuple([int(axis.min()) for axis in self.start.T]),
            tuple([int(axis.max()) for axis in self.stop.T]),
        )


def first_overlap(boxes: Boxes) -> tuple[int, int] | None:
    """Two rows of `boxes` that share a cell, if there are any."""
    if len(boxes.start) < 2:
        return None
    cells = _lattice_cells(boxes)
    if cells is not None:
        order = np.argsort(cells, kind="stable")
        twins = np.flatnonzero(np.diff(cells[order]) == 0)
        return (int(order[twins[0]]), int(order[twins[0] + 1])) if len(twins) else None
    for left, right in overlapping_pairs(boxes, boxes):
        distinct = np.flatnonzero(left < right)
        if len(distinct):
            return int(left[distinct[0]]), int(right[distinct[0]])
    return None


def touched(boxes: Boxes, others: Boxes, *, disjoint: bool) -> Array:
    """For each of `boxes`, perhaps known to be `disjoint`: does any of `others` overlap it?"""
    result = np.zeros(len(boxes.start), bool)
    if disjoint and len(boxes.start) * len(others.start) > _PAIRS_AT_ONCE:
        # Most tags sit on a chunk, and a box that equals one chunk overlaps no other.
        twin = _twins(boxes, others)
        result[twin[twin >= 0]] = True
        others = others.take(twin < 0)
    for rows, _ in overlapping_pairs(boxes, others):
        result[rows] = True
    return result


def overlapping_pairs(left: Boxes, right: Boxes) -> Iterator[tuple[Array, Array]]:
    """Every pair of a `left` row and a `right` row that overlap, in bounded batches."""
    if not len(left.start) or not len(right.start):
        return
    if len(left.start) * len(right.start) <= _PAIRS_AT_ONCE:
        meet = np.ones((len(left.start), len(right.start)), bool)
        for axis in range(left.start.shape[1]):
            meet &= left.start[:, axis, None] < right.stop[:, axis]
            meet &= left.stop[:, axis, None] > right.start[:, axis]
        yield np.nonzero(meet)  # type: ignore[misc]
        return
    # Both sides become trees of bounding boxes, and pairs of nodes descend together.
    a, b = _Tree(left), _Tree(right)
    root = np.zeros(1, np.int64)
    stack = [(len(a.levels) - 1, root, len(b.levels) - 1, root)]
    while stack:
        a_level, i, b_level, j = stack.pop()
        a_nodes, b_nodes = a.levels[a_level], b.levels[b_level]
        for axis in range(left.start.shape[1]):
            keep = a_nodes.start[axis][i] < b_nodes.stop[axis][j]
            keep &= a_nodes.stop[axis][i] > b_nodes.start[axis][j]
            i, j = i[keep], j[keep]
        if a_level == b_level == 0:
            yield a.order[i], b.order[j]
            continue
        if a_level >= b_level:
            a_level -= 1
            i, j = a.children(a_level, i, j)
        else:
            b_level -= 1
            j, i = b.children(b_level, j, i)
        for first in range(0, len(i), _PAIRS_AT_ONCE):
            batch = slice(first, first + _PAIRS_AT_ONCE)
            stack.append((a_level, i[batch], b_level, j[batch]))


class _Tree:
    """Boxes in Z order under levels of bounding boxes. A level's arrays are (ndim, n)."""

    def __init__(self, boxes: Boxes) -> None:
        self.order = _z_order(boxes.start)
        self.levels = [Boxes(*(np.ascontiguousarray(edge[self.order].T) for edge in boxes))]
        while (count := self.levels[-1].start.shape[1]) > 1:
            firsts = np.arange(0, count, _FAN_OUT)
            start, stop = self.levels[-1]
            self.levels.append(
                Boxes(np.minimum.reduceat(start, firsts, 1), np.maximum.reduceat(stop, firsts, 1))
            )

    def children(self, level: int, nodes: Array, partners: Array) -> tuple[Array, Array]:
        """The children of `nodes` on `level`, each beside its parent's partner."""
        children = (nodes[:, None] * _FAN_OUT + np.arange(_FAN_OUT)).ravel()
        exists = children < self.levels[level].start.shape[1]
        return children[exists], partners.repeat(_FAN_OUT)[exists]


def _z_order(points: Array) -> Array:
    """An order that keeps neighbours close. It uses ranks, so clustered points spread out."""
    ranks = [np.unique(axis, return_inverse=True)[1] for axis in points.T]
    widths = [int(rank.max()).bit_length() for rank in ranks]
    bits = [(bit, axis) for axis, width in enumerate(widths) for bit in range(width)]
    key = np.zeros(len(points), np.int64)
    for bit, axis in sorted(bits, reverse=True)[:63]:
        key = key << 1 | ranks[axis] >> bit & 1
    return np.argsort(key, kind="stable")


def _lattice_cells(boxes: Boxes) -> Array | None:
    """Number each box by its cell, if every axis is cut at the same places for all of them."""
    cells = np.zeros(len(boxes.start), np.int64)
    count = 1
    for start, stop in zip(boxes.start.T, boxes.stop.T, strict=True):
        cuts, position = np.unique(start, return_inverse=True)
        count *= len(cuts)
        next_cut = np.append(cuts[1:], np.iinfo(np.int64).max)
        if count >= 2**63 or (stop > next_cut[position]).any():
            return None
        cells = cells * len(cuts) + position
    return cells


def _twins(boxes: Boxes, others: Boxes) -> Array:
    """For each of `others`, the row of `boxes` that equals it, or -1."""
    weights = np.random.default_rng(0).integers(2**62, size=boxes.start.shape[1])
    keys, wanted = boxes.start @ weights, others.start @ weights
    order = np.argsort(keys)
    rows = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
    same = np.ones(len(rows), bool)
    for mine, theirs in zip(boxes, others, strict=True):
        for axis in range(mine.shape[1]):
            same &= mine[:, axis][rows] == theirs[:, axis]
    return np.where(same, rows, -1)


def covered_cells(boxes: Boxes, box: Box) -> int:
    """How many cells of `box` the disjoint `boxes` cover."""
    edges = np.minimum(boxes.stop, box.stop) - np.maximum(boxes.start, box.start)
    return int(np.maximum(edges, 0).prod(axis=1).sum())


def find_gap(boxes: Boxes, box: Box) -> Box:
    """A part of `box` that none of the disjoint `boxes` touches. There must be one."""
    while True:
        boxes = boxes.take(((boxes.start < box.stop) & (boxes.stop > box.start)).all(axis=1))
        if not len(boxes.start):
            return box
        faces = np.concatenate(boxes)
        inside = (faces > box.start) & (faces < box.stop)
        axis = int(inside.sum(axis=0).argmax())
        cuts = np.unique(faces[inside[:, axis], axis])
        cut = int(cuts[len(cuts) // 2])
        lower = Box(box.start, (*box.stop[:axis], cut, *box.stop[axis + 1 :]))
        upper = Box((*box.start[:axis], cut, *box.start[axis + 1 :]), box.stop)
        box = lower if covered_cells(boxes, lower) < lower.size else upper
