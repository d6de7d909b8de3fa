"""The commits whose blocks make up a stitched variable."""

from typing import Any

import msgspec
import numpy as np

from empress.core.columns import Array


class Layers(msgspec.Struct, frozen=True, array_like=True):
    """Commits and their step numbers, both rising.

    A step that is hidden or deleted stays here, since later steps stored only how they differ.
    """

    commits: Any = msgspec.field(default_factory=lambda: np.empty(0, np.int64))
    steps: Any = msgspec.field(default_factory=lambda: np.empty(0, np.int64))

    def holds(self, commit: int) -> bool:
        row = self.commits.searchsorted(commit)
        return bool(row < len(self.commits) and self.commits[row] == commit)

    def up_to(self, commit: int) -> "Layers":
        """Those that show at that commit."""
        return self._first(self.commits.searchsorted(commit, "right"))

    def beneath(self, step: int | None, rewind: int | None) -> "Layers":
        """Those that a new commit leaves, and builds on. No other process can change the answer."""
        cuts = [cut for cut in (step, rewind) if cut is not None]
        return self._first(self.steps.searchsorted(min(cuts))) if cuts else self

    def under(self, commit: int, step: int) -> "Layers":
        """With one more on top."""
        return Layers(_appended(self.commits, commit), _appended(self.steps, step))

    def _first(self, count: Any) -> "Layers":
        return Layers(self.commits[:count], self.steps[:count])


def _appended(column: Array, value: int) -> Array:
    return np.concatenate((column, [value]))
