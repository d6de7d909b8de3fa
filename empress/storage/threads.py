"""Sharing large reads and writes among the cores that this process has to itself."""

import collections
import contextlib
import functools
import itertools
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from empress.core.columns import Array

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")

_MOST = 4  # beyond this, memory is the limit
_RANKS_ON_NODE = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE")
_local = threading.local()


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
    """One for each process: a fork inherits no threads.

    All threads start now, or the pool refuses all work. A `submit` that failed to start one would
    leave its work queued, to be done a second time when its file and buffer mean something else.
    """
    from concurrent.futures import ThreadPoolExecutor

    pool, all_started = ThreadPoolExecutor(count() - 1, "empress"), threading.Event()
    try:
        for _ in range(count() - 1):
            pool.submit(all_started.wait)
    except RuntimeError:
        pool.shutdown(wait=False, cancel_futures=True)
    finally:
        all_started.set()
    return pool


def start(work: Callable[..., None], *arguments: Any) -> "Future[None] | None":
    """Begin `work` on a free core. Without one, do it now."""
    if count() > 1:
        with contextlib.suppress(RuntimeError):  # the pool is shut, as it is at exit
            return _pool(os.getpid()).submit(work, *arguments)
    work(*arguments)
    return None


def share(work: Callable[[Iterable[T]], None], items: list[T], *, in_order: bool) -> None:
    """Let threads take items: `in_order`, or else each from its own stretch, and then from the
    far end of the others'. Returns, or raises, only when all have stopped.
    """
    if threading.current_thread() is not threading.main_thread():
        work(items)  # a service or Dask is sharing out the cores already
        return
    parts = min(count(), len(items))
    ends = (len(items) * n // parts for n in range(parts + 1))
    queues = [collections.deque(items[a:b]) for a, b in itertools.pairwise(ends)]

    def taken(own: collections.deque[T]) -> Iterator[T]:
        for take in (own.popleft, *(queue.pop for queue in queues)):
            with contextlib.suppress(IndexError):
                while True:
                    yield take()

    runs = [iter(items)] * parts if in_order else list(map(taken, queues))
    futures = []
    with contextlib.suppress(RuntimeError):  # if the pool is shut, this thread takes all
        for run in runs[1:]:
            futures.append(_pool(os.getpid()).submit(work, run))
    try:
        work(runs[0])
    finally:
        errors = [future.exception() for future in futures]
    for error in filter(None, errors):
        raise error


def scratch(size_bytes: int) -> Array:
    """This thread's buffer. A new one would cost more in page faults than filling it does."""
    if len(getattr(_local, "buffer", ())) != size_bytes:
        _local.buffer = np.empty(size_bytes, np.uint8)
    return _local.buffer
