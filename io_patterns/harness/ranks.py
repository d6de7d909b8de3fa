"""Dividing work among the real ranks."""

import contextlib
import time
from collections.abc import Iterator
from typing import cast

from mpi4py import MPI

from io_patterns.workload.grid import Box, shape_of


def share(count: int, comm: MPI.Intracomm) -> range:
    """This rank's part of `count` things."""
    return range(count * comm.rank // comm.size, count * (comm.rank + 1) // comm.size)


def slab(box: Box, comm: MPI.Intracomm) -> Box | None:
    """This rank's part of a box, cut across its slowest axis that has a layer for everyone."""
    shape = shape_of(box)
    axis = next((a for a, n in enumerate(shape) if n >= comm.size), shape.index(max(shape)))
    layers, origin = share(shape[axis], comm), box[axis].start
    mine = slice(origin + layers.start, origin + layers.stop)
    return (*box[:axis], mine, *box[axis + 1 :]) if layers else None


@contextlib.contextmanager
def first(count: int, comm: MPI.Intracomm) -> Iterator[MPI.Intracomm | None]:
    """A communicator of the first ranks. The rest get None, and sleep until those are done."""
    team = cast(MPI.Intracomm, comm.Split(0 if comm.rank < count else MPI.UNDEFINED))
    yield team or None
    done = comm.Ibarrier()
    while not done.Test():
        time.sleep(0.02)  # a blocking wait would take a core from the ranks being timed
