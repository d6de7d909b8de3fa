"""A 3-D domain, cut into uneven blocks that are not cubes."""

import itertools
import math
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
Box: TypeAlias = tuple[slice, ...]

_ASPECT = (0.8, 1.0)  # of a block's first two edges to a cube's; the third makes up the volume
_JITTER = 0.2  # how far a cut strays, as a share of the edge


class Grid:
    """At least `chunks` blocks, of at least `cells` cells on average, numbered in C order."""

    def __init__(self, chunks: int, cells: int, rng: np.random.Generator) -> None:
        counts = _counts(chunks)
        x, y = (
            max(n, round(n * aspect * cells ** (1 / 3)))
            for n, aspect in zip(counts, _ASPECT, strict=False)
        )
        self.shape = x, y, max(counts[2], math.ceil(math.prod(counts) * cells / (x * y)))
        cuts = [_cuts(length, n, rng) for length, n in zip(self.shape, counts, strict=True)]
        self.start = np.array(list(itertools.product(*(axis[:-1] for axis in cuts))))
        self.stop = np.array(list(itertools.product(*(axis[1:] for axis in cuts))))
        self.whole = box_of((0, 0, 0), self.shape)

    def __len__(self) -> int:
        return len(self.start)

    def overlapping(self, box: Box) -> Array:
        """For each block, whether it has a cell in the box."""
        start, stop = corners(box)
        return np.logical_and.reduce((self.start < stop) & (self.stop > start), axis=1)


def box_of(start: Any, stop: Any) -> Box:
    return tuple(map(slice, start, stop))


def corners(box: Box) -> tuple[list[int], list[int]]:
    return [axis.start for axis in box], [axis.stop for axis in box]


def shape_of(box: Box) -> list[int]:
    return [axis.stop - axis.start for axis in box]


def _counts(chunks: int) -> tuple[int, int, int]:
    """Similar numbers of blocks along the axes, with as few to spare as can be."""
    edge = chunks ** (1 / 3)
    near = range(max(1, int(edge * 0.7)), int(edge * 1.3) + 2)
    candidates = [(a, b, -(-chunks // (a * b))) for a in near for b in near]
    return min(candidates, key=lambda counts: (math.prod(counts), max(counts)))


def _cuts(length: int, count: int, rng: np.random.Generator) -> list[int]:
    spare = length - count  # each block has one cell for certain
    inner = np.arange(1, count) + rng.uniform(-_JITTER, _JITTER, count - 1)
    return [0, *(np.arange(1, count) + np.rint(inner * spare / count).astype(int)).tolist(), length]
