import random

import numpy as np
import pytest

from empress import Box
from empress.core import overlap
from empress.core.overlap import Boxes
from tests.model import decomposition

SIZES = pytest.mark.parametrize("count", [5, 900])  # all pairs at once, and the trees
AXES = pytest.mark.parametrize("ndim", [1, 2, 4])


def scattered(count, ndim, seed, origin=0):
    rng = np.random.default_rng(seed)
    start = rng.integers(0, 2 + int(4 * count ** (1 / ndim)), (count, ndim)) + origin
    return Boxes(start, start + rng.integers(1, 6, (count, ndim)))


def tiling(count, ndim):
    whole = Box((0,) * ndim, (int(8 * count ** (1 / ndim)),) * ndim)
    boxes = decomposition(random.Random(0), whole, count)
    return whole, Boxes(np.array([b.start for b in boxes]), np.array([b.stop for b in boxes]))


def meeting(a, b):
    return ((a.start[:, None] < b.stop) & (a.stop[:, None] > b.start)).all(axis=2)


def joined(a, b):
    return Boxes(*map(np.concatenate, zip(a, b, strict=True)))


@SIZES
@AXES
@pytest.mark.parametrize("origin", [0, -(2**63), 2**62])
def test_every_overlapping_pair_is_found_once(count, ndim, origin):
    a, b = scattered(count, ndim, 1, origin), scattered(count + 3, ndim, 2, origin)
    pairs = [p for batch in overlap.overlapping_pairs(a, b) for p in np.transpose(batch).tolist()]
    assert sorted(pairs) == np.argwhere(meeting(a, b)).tolist()


@SIZES
@AXES
@pytest.mark.parametrize("disjoint", [False, True])
def test_touched_agrees_with_all_pairs(count, ndim, disjoint):
    _, boxes = tiling(count, ndim)
    others = joined(boxes.take(np.s_[::3]), scattered(count // 4, ndim, 3))
    found = overlap.touched(boxes, others, disjoint=disjoint)
    assert np.array_equal(found, meeting(boxes, others).any(axis=1))


@SIZES
@AXES
def test_one_overlap_is_found_in_a_tiling(count, ndim):
    _, boxes = tiling(count, ndim)
    assert overlap.first_overlap(boxes) is None
    corner = boxes.stop[2:3] - 1
    for extra in (boxes.take([2]), Boxes(corner, corner + 1)):
        assert overlap.first_overlap(joined(boxes, extra)) == (2, len(boxes.start))


def test_one_overlap_is_found_in_a_regular_grid():
    start = np.argwhere(np.ones((30, 30))) * 4
    grid = Boxes(start, start + 4)
    assert overlap.first_overlap(grid) is None
    assert overlap.first_overlap(joined(grid, grid.take([77]))) == (77, 900)


@SIZES
@AXES
def test_a_gap_lies_within_the_missing_box(count, ndim):
    whole, boxes = tiling(count, ndim)
    rest = boxes.take(np.arange(len(boxes.start)) != 2)
    gap = overlap.find_gap(rest, whole)
    assert overlap.covered_cells(boxes.take([2]), gap) == gap.size > 0
    assert overlap.covered_cells(rest, whole) == whole.size - boxes.box(2).size
