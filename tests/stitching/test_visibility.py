import numpy as np
import pytest

from empress.core import visibility
from empress.core.overlap import Boxes


@pytest.mark.parametrize("lay", [visibility.showing, visibility.showing_whole])
@pytest.mark.parametrize(("count", "ndim"), [(12, 1), (60, 2), (300, 3), (5000, 3)])
def test_exactly_the_boxes_that_show_are_found(lay, count, ndim):
    random = np.random.default_rng(count)
    start = random.integers(0, 30, (count, ndim))
    boxes = Boxes(start, start + random.integers(1, 9, start.shape))
    top = np.full((40,) * ndim, -1)
    for row in range(count):
        top[boxes.box(row).slices] = row
    holes = [((2,) * ndim, (15,) * ndim), ((15,) * ndim, (40,) * ndim)]
    pieces, left = lay(boxes, holes)
    found, wanted = np.full_like(top, -2), np.zeros(top.shape, bool)
    for row, low, high in [*sorted(pieces), *((-1, *hole) for hole in left)]:
        found[tuple(map(slice, low, high))] = row
    for hole in holes:
        wanted[tuple(map(slice, *hole))] = True
    assert (found == top)[wanted].all()
    assert {piece.row for piece in pieces} == set(top[wanted].tolist()) - {-1}
