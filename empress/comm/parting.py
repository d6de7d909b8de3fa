"""MPI_Finalize waits for ever for a dead rank. A process that knows of one aborts instead.

A rank that is merely busy looks the same as a dead one, so only ranks that have already missed
a deadline are given up on. Any other is waited for, however long its last work takes.
"""

import atexit
import sys
import time
from typing import Any

from empress.comm import world

LEAST_PATIENCE_S = 10.0

_suspicions: dict[object, tuple[float, str]] = {}


def suspect(group: object, reason: str, timeout_s: float | None) -> None:
    """A rank of `group` has fallen silent."""
    _suspicions[group] = max(LEAST_PATIENCE_S, timeout_s or 0), reason


def acquit(group: object) -> None:
    """Every rank of `group` has been heard from since."""
    _suspicions.pop(group, None)


def patience_s() -> float | None:
    """How long to wait for other ranks at the end. None while all are believed to be alive."""
    return max(_suspicions.values())[0] if _suspicions else None


def guard(comm: Any) -> None:
    """Collective. Meet the other ranks of `comm` before MPI_Finalize does."""
    atexit.register(_meet, comm.Dup())


def _meet(comm: Any) -> None:
    if world.mpi().Is_finalized():
        return
    request, began_s = comm.Ibarrier(), time.monotonic()
    while not request.Test():
        if (limit_s := patience_s()) and time.monotonic() - began_s > limit_s:
            reason = max(_suspicions.values())[1]
            sys.stderr.write(f"empress: {reason}, and not all ranks have exited; ending the job\n")
            world.abort()
        time.sleep(0.002)
