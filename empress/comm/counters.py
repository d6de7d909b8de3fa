"""Atomic counters in a node's shared memory, with which its ranks divide one data file."""

from typing import Any

import numpy as np

from empress.comm.world import mpi

SLOTS = 256
"""How many runs can be open at once on one communicator."""

_COUNT_BITS = 32


class Counters:
    """Each rank owns `SLOTS` counters that any rank of its node can advance without its help.

    A counter carries a generation in its high bits. The first rank to use a new generation
    thereby resets the count, so that no rank has to wait for another between steps.
    """

    def __init__(self, comm: Any) -> None:
        """Collective. `comm` is None for a single process."""
        self.node = 0
        """The lowest rank on this rank's node."""
        self.generation = 0
        """The newest that this rank has used."""
        self.busy: set[int] = set()
        self._window: Any = None
        if comm is None:
            return
        local = comm.Split_type(mpi().COMM_TYPE_SHARED, comm.rank)
        self._neighbours = local.group.Translate_ranks(None, comm.group)
        self.node = self._neighbours[0]
        if local.size > 1:
            self._window = mpi().Win.Allocate_shared(8 * SLOTS, 8, comm=local)
            np.frombuffer(self._window.tomemory(), np.int64)[:] = 0
            self._window.Lock_all(mpi().MODE_NOCHECK)
            self._window.Sync()
            local.Barrier()
        local.Free()

    def advance(self, owner: int, slot: int, generation: int, count: int) -> int:
        """Add `count` to a counter of rank `owner`, and return what it was in this generation."""
        self.generation = max(self.generation, generation)
        target, before = self._neighbours.index(owner), np.zeros(1, np.int64)
        for value, op in ((generation << _COUNT_BITS, mpi().MAX), (count, mpi().SUM)):
            operand = np.array([value], np.int64)
            self._window.Fetch_and_op(operand, before, target, slot, op)
            self._window.Flush(target)
        return int(before[0]) % 2**_COUNT_BITS

    def free(self) -> None:
        if self._window is not None:
            self._window.Unlock_all()
            self._window.Free()
