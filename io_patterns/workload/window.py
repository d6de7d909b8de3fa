"""A window that moves along a domain, as in a weld."""

import numpy as np

from empress import Box
from io_patterns.workload.grid import Array

SHAPE = (64, 64, 32)
STRIDE = 2
FILL = -1
_TENTH = (30, 30, 15)


def box_at(step: int) -> Box:
    return Box((STRIDE * step, 0, 0), (STRIDE * step + SHAPE[0], *SHAPE[1:]))


class MovingWindow:
    """New cells enter at the front. Of the others all change, or one compact tenth somewhere."""

    def __init__(self, steps: int, seed: int, *, all_change: bool) -> None:
        self.bounds = Box((0, 0, 0), box_at(steps - 1).stop)
        self.domain = np.full(self.bounds.shape, FILL, np.int32)
        self._all_change = all_change
        self._random = np.random.default_rng(seed)

    def advance(self, step: int) -> Array:
        window = self.domain[box_at(step).slices]
        if self._all_change or not step:
            parts = [window]
        else:
            corner = self._random.integers(np.subtract(SHAPE, _TENTH) + 1)
            parts = [window[-STRIDE:], window[tuple(map(slice, corner, corner + _TENTH))]]
        for part in parts:
            part[...] = self._random.integers(2**31, size=part.shape, dtype=np.int32)
        return window
