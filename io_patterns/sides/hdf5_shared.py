"""h5py, with one dataset for each variable and step, which all ranks share."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py

from io_patterns.harness.files import sync
from io_patterns.sides.format import Format, Job, Read, WriteStep, stored_by
from io_patterns.workload.fields import Block
from io_patterns.workload.grid import box_of

NAME = "h5py"
IS_PARALLEL = bool(h5py.get_config().mpi)


@contextlib.contextmanager
def _writer(job: Job, *, chunked: bool) -> Iterator[WriteStep]:
    grid, dtype = job.workload.grid, job.workload.dtype
    chunks = tuple((grid.stop - grid.start).max(axis=0).tolist()) if chunked else None
    driver = {"driver": "mpio", "comm": job.comm} if job.comm.size > 1 else {}

    def write(step: int, blocks: Sequence[Block]) -> None:
        datasets = {
            var: file.create_dataset(
                f"{step}/{var}", grid.shape, dtype, chunks=chunks, fill_time="never"
            )
            for var in job.workload.variables
        }
        for block in blocks:
            datasets[block.var][box_of(block.start, block.stop)] = block.values
        file.flush()
        sync(job.path)

    with h5py.File(job.path, "w", libver="latest", **driver) as file:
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
        f"{NAME}: shared, {'chunked' if chunked else 'contiguous'}",
        functools.partial(_writer, chunked=chunked),
        stored_by(reader),
        IS_PARALLEL,
    )
    for chunked in (False, True)
)
