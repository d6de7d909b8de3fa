"""The variables of a run: their cells, their blocks, and the tags on those."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from io_patterns.workload.grid import Array, Box, Grid, box_of
from io_patterns.workload.tags import TAGS

VARIABLES = (
    *("temperature", "pressure", "density", "energy", "entropy"),
    *("velocity_x", "velocity_y", "velocity_z", "compression", "viscosity"),
)
DTYPES = ("float32", "float64")
STEPS = range(3)


class Block(NamedTuple):
    var: str
    number: int  # in the grid; also the logical rank that holds it
    start: tuple[int, ...]
    values: Array
    tags: Sequence[tuple[str, Any]]

    @property
    def stop(self) -> tuple[int, ...]:
        return tuple(map(int.__add__, self.start, self.values.shape))


@dataclass(frozen=True)
class Workload:
    """Variables of noise, so that no library gains from sorted or clustered values."""

    chunks: int
    chunk_bytes: int
    seed: int
    dtype: str = "float64"
    variables: tuple[str, ...] = VARIABLES
    tags: tuple[str, ...] = tuple(TAGS)

    @staticmethod
    def chunks_in(step_mib: int, chunk_bytes: int) -> int:
        """How many chunks each of the ten variables needs, to fill a step."""
        return -(-step_mib * 2**20 // (chunk_bytes * len(VARIABLES)))

    @functools.cached_property
    def grid(self) -> Grid:
        cells = self.chunk_bytes // np.dtype(self.dtype).itemsize
        return Grid(self.chunks, cells, np.random.default_rng(self.seed))

    def cells(self, step: int, var: str, box: Box) -> Array:
        """What NumPy says that a box holds."""
        return self._cells(self._factors(step, var), box)

    def tagged(self, step: int, var: str, tag: str) -> Array:
        """For each block, whether it has the tag. The very first has all, so that each exists."""
        draws = self._rng(step, var, 1 + list(TAGS).index(tag)).random(len(self.grid))
        if (step, var) == (0, VARIABLES[0]):
            draws[0] = 0
        return draws < TAGS[tag].share

    def blocks(self, step: int, numbers: Iterable[int] | None = None) -> list[Block]:
        """Some blocks of each variable; by default, all."""
        numbers = list(range(len(self.grid)) if numbers is None else numbers)
        starts = list(map(tuple, self.grid.start[numbers].tolist()))
        boxes = list(map(box_of, starts, self.grid.stop[numbers].tolist()))
        found = []
        for var in self.variables:
            drawn = [(tag, self.tagged(step, var, tag).tolist()) for tag in self.tags]
            arrays = self._pieces(step, var, boxes)
            for n, start, values in zip(numbers, starts, arrays, strict=True):
                tags = [(tag, TAGS[tag].value(n, values)) for tag, has in drawn if has[n]]
                found.append(Block(var, n, start, values, tags))
        return found

    def maxima(self, step: int, var: str) -> Array:
        """Each block's maximum, from a full scan."""
        values = self.cells(step, var, self.grid.whole)
        for axis, starts in enumerate(self.grid.start.T):
            values = np.maximum.reduceat(values, np.unique(starts), axis)
        return values.ravel()

    def _pieces(self, step: int, var: str, boxes: Sequence[Box]) -> list[Array]:
        factors = self._factors(step, var)
        if len(boxes) < len(self.grid):
            return [self._cells(factors, box) for box in boxes]
        whole = self._cells(factors, self.grid.whole)  # far quicker for a million small blocks
        return [whole[box].copy() for box in boxes]

    def _rng(self, step: int, var: str, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, step, VARIABLES.index(var), stream])

    def _factors(self, step: int, var: str) -> list[Array]:
        rng = self._rng(step, var, 0)
        return [rng.integers(2**32, size=n, dtype=np.uint32) | 1 for n in self.grid.shape]

    def _cells(self, factors: list[Array], box: Box) -> Array:
        """A cell is a wrapped product of one random factor an axis, so any box is cheap to make."""
        (x, y, z), (i, j, k) = factors, box
        return np.multiply(x[i, None, None] * y[j, None] * z[k], 1000 / 2**32, dtype=self.dtype)
