"""Peak memory, measured in a process of its own so that no earlier work hides any."""

import gc
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from mpi4py import MPI

import empress
from io_patterns.harness import child
from io_patterns.sides import ours
from io_patterns.sides.format import Job
from io_patterns.workload.fields import Workload

T = TypeVar("T")


def measure(probe: Callable[..., tuple[int, float]], *arguments: object) -> tuple[float, float]:
    """Run one of the probes below. Gives its MiB, and a digest of its answer."""
    held_bytes, digest = child.python("-m", __name__, probe.__name__, *arguments).split()
    return int(held_bytes) / 2**20, float(digest)


def writing(path: str, chunks: str, chunk_bytes: str, seed: str) -> tuple[int, float]:
    workload = Workload(int(chunks), int(chunk_bytes), int(seed))
    blocks = workload.blocks(0)
    with ours.FORMAT.writer(Job(Path(path), workload, MPI.COMM_SELF)) as write:
        return _growth(lambda: write(0, blocks))[0], len(blocks)


def reading(path: str, var: str) -> tuple[int, float]:
    run = ours.open_run(Path(path))
    grown_bytes, values = _growth(lambda: run.read(var))
    return grown_bytes - values.nbytes, float(values.sum())


def querying(path: str, var: str, bound: str) -> tuple[int, float]:
    _ = empress.open  # its imports are not the query's memory
    grown_bytes, answer = _growth(lambda: ours.chunks_above(Path(path), var, float(bound)))
    return grown_bytes, float(sum(column.sum() for column in answer))


def _growth(act: Callable[[], T]) -> tuple[int, T]:
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
    before_bytes = _status_bytes("VmRSS")
    answer = act()
    return _status_bytes("VmHWM") - before_bytes, answer


def _status_bytes(name: str) -> int:
    return 1024 * int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


if __name__ == "__main__":
    probes: list[Callable[..., tuple[int, float]]] = [writing, reading, querying]
    print(*{probe.__name__: probe for probe in probes}[sys.argv[1]](*sys.argv[2:]))
