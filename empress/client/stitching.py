"""Finding what a window changes in a stitched variable, so that only that is stored."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from empress.core import changes, stats, visibility
from empress.core.box import Box, Index
from empress.core.columns import Array
from empress.core.visibility import Hole, within
from empress.query import stitched
from empress.query.patchwork import Patchwork
from empress.query.scan import Scanner
from empress.server.claims import Intent
from empress.storage.datareader import OpenFiles
from empress.storage.log import Log
from empress.storage.snapshot import Snapshot
from empress.storage.state import RunState

_SLAB_BYTES = 4 * 2**20  # of a window, compared at once
_REMEMBERED_BYTES = 12 * 2**20  # of one step's windows


@dataclass
class _Windows:
    """Copies of what this rank handed over of one variable in one transaction."""

    tx: str
    values: dict[Hole, Array] = field(default_factory=dict)


class Memory:
    """A rank's last windows, which spare it from reading back what it has just written.

    They are the truth only while their transaction is the variable's top layer: no other rank can
    have written the same cells in that step, and nobody has written any since.
    """

    def __init__(self, log: Log) -> None:
        self.log = log
        self.windows: dict[str, _Windows] = {}


class Stitcher:
    """Compares one transaction's windows with the state that it will be laid over."""

    def __init__(self, memory: Memory, state: RunState, intent: Intent, tx: str) -> None:
        self._memory = memory
        self._intent = intent
        self._tx = tx
        self._finder = Scanner(Snapshot(memory.log, state))
        self._grounds: dict[str, _Ground] = {}

    def changes(
        self, var: str, values: Array, start: Index, fill: Array
    ) -> Iterator[tuple[Index, Array]]:
        """The blocks to store, each with its start."""
        if var not in self._grounds:
            last = self._memory.windows.get(var)
            self._grounds[var] = _Ground(self._finder, var, fill, self._intent, last)
            self._memory.windows[var] = _Windows(self._tx)
        for slab in stats.pieces(values.shape, _SLAB_BYTES // values.itemsize) if start else [()]:
            corner = _moved(start, slab)
            new = np.array(values[slab], fill.dtype, order="C")
            window = corner, tuple(map(operator.add, corner, new.shape))
            for part in changes.boxes_around(self._grounds[var].differing(window, new)):
                yield _moved(corner, part), np.asarray(new[part])
            self._remember(var, window, new)

    def _remember(self, var: str, window: Hole, values: Array) -> None:
        ground = self._grounds[var]
        ground.remembered_bytes += values.nbytes + 256
        if sum(each.remembered_bytes for each in self._grounds.values()) <= _REMEMBERED_BYTES:
            self._memory.windows[var].values[window] = values


class _Ground:
    """One variable as the transaction finds it."""

    def __init__(
        self, finder: Scanner, var: str, fill: Array, intent: Intent, last: _Windows | None
    ) -> None:
        self.remembered_bytes = 0
        self._finder, self._var, self._fill = finder, var, fill
        self._known: dict[Hole, Array] = {}
        snapshot = finder.snapshot
        layers = snapshot.state.layers(var).beneath(intent.step, intent.rewind)
        self._layers = layers.commits
        if len(self._layers):
            self._step = int(layers.steps[-1])
            variable = stitched.variable_at(snapshot, var, self._layers)
            self._bounds = stitched.written_bounds(finder, var, variable, self._layers)
            if last is not None and last.tx == snapshot.commit(int(self._layers[-1])).tx:
                self._known = last.values
            self._windows = list(self._known)
            self._boxes = visibility.as_boxes(self._windows, variable.ndim)

    def differing(self, window: Hole, new: Array) -> Array:
        if not len(self._layers):
            return np.asarray(changes.differing(new, self._fill))
        if (old := self._known.get(window)) is not None:
            return np.asarray(changes.differing(new, old))
        changed = np.empty(new.shape, bool)
        shown, holes = visibility.showing(self._boxes, [window])
        for row, start, stop in shown:
            here, known = within(start, stop, window[0]), self._windows[row]
            old = self._known[known][within(start, stop, known[0])]
            changed[here] = changes.differing(new[here], old)
        for start, stop in holes:
            here = within(start, stop, window[0])
            changed[here] = changes.differing(np.asarray(new[here]), self._read(start, stop))
        return changed

    def _read(self, start: Index, stop: Index) -> Array:
        bounds = self._bounds
        if any(map(operator.ge, start, bounds.stop)) or any(map(operator.le, stop, bounds.start)):
            return self._fill
        box = Box(start, stop)
        old = np.empty(box.shape, self._fill.dtype)
        pieces = stitched.pieces(
            self._finder, self._var, self._layers, box, self._fill, overlapping=True
        )
        Patchwork(pieces, box, old.itemsize, self._step).paint(old, OpenFiles())
        return old


def _moved(start: Index, part: tuple[slice, ...]) -> Index:
    return tuple([at + axis.start for at, axis in zip(start, part, strict=True)])
