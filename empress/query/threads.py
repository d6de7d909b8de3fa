"""Sharing large reads among the cores that this process has to itself."""

import functools
import os
import re
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_MOST = 4  # beyond this, memory is the limit
_RANKS_ON_NODE = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE")


@functools.cache
def count() -> int:
    """`EMPRESS_THREADS`, or else the cores that we may use, shared with this node's other ranks."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    ranks = next(filter(None, map(_setting, _RANKS_ON_NODE)), 1)
    return _setting("EMPRESS_THREADS") or max(1, min(_MOST, cores // ranks))


def _setting(name: str) -> int:
    return int(found[0]) if (found := re.match(r"\d+", os.environ.get(name, ""))) else 0


@functools.cache
def _pool(pid: int) -> Any:
    """One for each process: a fork inherits no threads."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(count() - 1, "empress-read")


def share(work: Callable[[list[T]], None], items: list[T]) -> None:
    """Give each thread a run of the items. Returns, or raises, only when all have stopped."""
    parts = min(count(), len(items))
    runs = [items[len(items) * n // parts : len(items) * (n + 1) // parts] for n in range(parts)]
    futures = [_pool(os.getpid()).submit(work, run) for run in runs[1:]]
    try:
        work(runs[0])
    finally:
        errors = [future.exception() for future in futures]
    for error in filter(None, errors):
        raise error
