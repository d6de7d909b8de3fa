"""NumPy's answers, from the workload alone."""

from collections.abc import Iterable, Sequence

import numpy as np

from io_patterns.harness.checks import Columns, Row, rows
from io_patterns.workload.fields import STEPS, Workload
from io_patterns.workload.grid import Array, Box, box_of
from io_patterns.workload.tags import note


def chunks_above(workload: Workload, maxima: Sequence[Array], bound: float) -> Columns:
    """The step and box of the chunks that pass the bound, given each step's maxima."""
    steps, numbers = np.nonzero(np.array(maxima) > bound)
    return Columns([steps, workload.grid.start[numbers], workload.grid.stop[numbers]])


def bound_passed_by(share: float, maxima: Sequence[Array]) -> float:
    """One of the maxima, so that it is exact in their type and every library compares alike."""
    return float(np.quantile(np.array(maxima), 1 - share, method="lower"))


def chunks(workload: Workload, step: int) -> list[Row]:
    """The variable, box and maximum of every chunk."""
    grid = workload.grid
    return [
        (var, *row)
        for var in workload.variables
        for row in rows(Columns([grid.start, grid.stop, workload.maxima(step, var)]))
    ]


def tags(workload: Workload, step: int) -> list[Row]:
    """The name, variable and box of every tag."""
    return [
        (tag, var, *box)
        for tag in workload.tags
        for var in workload.variables
        for box in rows(Catalog(workload).boxes(tag, step, var, workload.grid.whole))
    ]


class Catalog:
    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._grid = workload.grid

    def boxes(self, tag: str, step: int, var: str, box: Box) -> Columns:
        hits = self._workload.tagged(step, var, tag) & self._grid.overlapping(box)
        return Columns([self._grid.start[hits], self._grid.stop[hits]])

    def steps_with(self, tag: str, var: str) -> list[Row]:
        return [(step,) for step in STEPS if self._workload.tagged(step, var, tag).any()]

    def steps_above(self, var: str, bound: float) -> list[Row]:
        return [(step,) for step in STEPS if self._workload.maxima(step, var).max() > bound]

    def notes(self, tag: str, part: str) -> list[Row]:
        return [
            (step, var, *self._grid.start[n].tolist(), *self._grid.stop[n].tolist(), note(n))
            for step in STEPS
            for var in self._workload.variables
            if part in var
            for n in np.flatnonzero(self._workload.tagged(step, var, tag)).tolist()
        ]

    def read_hits(self, tag: str, step: int, var: str, box: Box) -> list[Array]:
        values = self._workload.cells(step, var, self._grid.whole)
        return [values[box_of(b[:3], b[3:])] for b in rows(self.boxes(tag, step, var, box))]


def cells_above(blocks: Iterable[tuple[Sequence[int], Array]], bound: float) -> Columns:
    """The indices and values that pass a bound, by a scan of blocks with their starts."""
    indices, found = [], []
    for start, values in blocks:
        flat = np.flatnonzero(values > bound)
        indices.append(np.column_stack(np.unravel_index(flat, values.shape)) + start)
        found.append(values.ravel()[flat])
    return Columns([np.concatenate(indices), np.concatenate(found)])
