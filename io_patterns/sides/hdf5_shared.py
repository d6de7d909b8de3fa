"""h5py, with one dataset for each variable and step, which all ranks share.

It writes through the low-level calls. For reading, slicing is already h5py's fast path.
"""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5s, h5t

from io_patterns.harness.files import sync
from io_patterns.sides.format import Format, Job, Read, WriteStep, stored_by
from io_patterns.workload.fields import Block, Workload

NAME = "h5py"
IS_PARALLEL = bool(h5py.get_config().mpi)


_CHUNK_BYTES = 2**18  # with smaller ones, writing 4 KiB blocks takes twice as long
_WRITE_CACHE = {"rdcc_nbytes": 2**26, "rdcc_nslots": 100_003}

space_of = functools.cache(h5s.create_simple)
type_of = functools.cache(h5t.py_create)


def _chunk_shape(workload: Workload) -> tuple[int, ...]:
    """Like the largest block, or several where blocks are small."""
    grid = workload.grid
    scale = max(1, int((_CHUNK_BYTES / workload.chunk_bytes) ** (1 / 3)))
    return tuple(np.minimum(scale * (grid.stop - grid.start).max(axis=0), grid.shape).tolist())


@contextlib.contextmanager
def _writer(job: Job, *, chunked: bool) -> Iterator[WriteStep]:
    shape, dtype = job.workload.grid.shape, job.workload.dtype
    chunks = _chunk_shape(job.workload) if chunked else None
    settings = {"driver": "mpio", "comm": job.comm} if job.comm.size > 1 else _WRITE_CACHE
    place, kind = h5s.create_simple(shape), type_of(dtype)

    def write(step: int, blocks: Sequence[Block]) -> None:
        datasets = {
            var: file.create_dataset(
                f"{step}/{var}", shape, dtype, chunks=chunks, fill_time="never"
            ).id
            for var in job.workload.variables
        }
        for var, _, start, values, _ in blocks:
            place.select_hyperslab(start, values.shape)
            datasets[var].write(space_of(values.shape), place, values, kind)
        file.flush()
        sync(job.path)

    with h5py.File(job.path, "w", libver="latest", **settings) as file:
        yield write


@contextlib.contextmanager
def reader(path: Path) -> Iterator[Read]:
    @functools.cache
    def dataset(step: int, var: str) -> Any:
        return file[f"{step}/{var}"]

    with h5py.File(path, locking=False) as file:
        yield lambda step, variables, box: [dataset(step, var)[box] for var in variables]


CONTIGUOUS, CHUNKED = (
    Format(
        f"{NAME}: {'chunked' if chunked else 'contiguous'}",
        functools.partial(_writer, chunked=chunked),
        stored_by(reader),
        IS_PARALLEL,
    )
    for chunked in (False, True)
)
