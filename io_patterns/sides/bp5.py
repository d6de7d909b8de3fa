"""ADIOS2's BP5 engine, through `adios2.bindings`: its `Stream` class is up to 3× slower."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI

from io_patterns.harness.checks import Columns, Row
from io_patterns.harness.files import files_in, sync
from io_patterns.sides import reference
from io_patterns.sides.format import Format, Job, Read, WriteStep, stored_by
from io_patterns.workload.fields import Block
from io_patterns.workload.grid import Array, Box, corners, shape_of

try:
    from adios2 import bindings
except ImportError:
    bindings = None

NAME = "ADIOS2"
IS_PRESENT = bindings is not None
VERSION = bindings.__version__ if IS_PRESENT else "absent"
IS_PARALLEL = IS_PRESENT and bool(bindings.is_built_with_mpi)

COPIES_BELOW_BYTES = 4 * 2**20
"""By default, BP5 writes only larger blocks from the caller's memory."""

_DTYPES = {"float": "float32", "double": "float64"}
_QUERY = """<?xml version="1.0"?>
<adios-query><io name="io"><var name="{var}">
  <op value="AND"><range compare="GT" value="{bound!r}"/></op>
</var></io></adios-query>"""


@contextlib.contextmanager
def _opened(
    path: Path, mode: str, comm: MPI.Intracomm = MPI.COMM_SELF, **settings: str
) -> Iterator[Any]:
    adios = bindings.ADIOS(comm) if IS_PARALLEL else bindings.ADIOS()
    io = adios.DeclareIO("io")
    io.SetEngine("BP5")
    io.SetParameters(settings)
    engine = io.Open(str(path), getattr(bindings.Mode, mode))
    yield io, engine
    engine.Close()


@contextlib.contextmanager
def writer(job: Job, **settings: str) -> Iterator[WriteStep]:
    like, shape = np.empty(1, job.workload.dtype), job.workload.grid.shape

    def write(step: int, blocks: Sequence[Block]) -> None:
        engine.BeginStep()
        for var, _, start, values, _ in blocks:
            variable = variables[var]
            variable.SetSelection((start, values.shape))
            engine.Put(variable, values)
        engine.EndStep()
        job.comm.Barrier()  # an aggregator may still be writing this rank's blocks
        sync(*files_in(job.path))

    with _opened(job.path, "Write", job.comm, **settings) as (io, engine):
        variables = {
            var: io.DefineVariable(var, like, shape, (0, 0, 0), shape)
            for var in job.workload.variables
        }
        yield write


@contextlib.contextmanager
def reader(path: Path) -> Iterator[Read]:
    def read(step: int, variables: Sequence[str], box: Box) -> list[Array]:
        start, shape, found = corners(box)[0], shape_of(box), []
        for variable in map(io.InquireVariable, variables):
            variable.SetStepSelection((step, 1))
            variable.SetSelection((start, shape))
            found.append(np.empty(shape, _DTYPES[variable.Type()]))
            engine.Get(variable, found[-1])
        engine.PerformGets()
        return found

    with _opened(path, "ReadRandomAccess") as (io, engine):
        yield read


FORMAT = Format(NAME, writer, stored_by(reader), IS_PARALLEL)
ZERO_COPY = replace(
    FORMAT, name=f"{NAME}: zero-copy", writer=functools.partial(writer, MinDeferredSize="65536")
)


def save_query(path: Path, var: str, bound: float) -> None:
    path.write_text(_QUERY.format(var=var, bound=bound))


def chunks_above(path: Path, query: Path) -> list[Any]:
    """Open, and find at each step the start and size of the blocks that may match."""
    found = []
    with _opened(path, "Read") as (_, engine):
        while engine.BeginStep() == bindings.StepStatus.OK:
            found.append(bindings.Query(str(query), engine).GetResult())
            engine.EndStep()
    return found


def cells_above(path: Path, query: Path, var: str, bound: float) -> Columns:
    """Open, find the first step's blocks that may match, read them, and scan them."""
    with _opened(path, "Read") as (io, engine):
        engine.BeginStep()
        variable, blocks = io.InquireVariable(var), []
        for start, size in bindings.Query(str(query), engine).GetResult():
            variable.SetSelection((start, size))
            blocks.append((start, np.empty(size, _DTYPES[variable.Type()])))
            engine.Get(variable, blocks[-1][1])
        engine.EndStep()
    return reference.cells_above(blocks, bound)


def as_rows(found: list[Any]) -> list[Row]:
    """The answer of `chunks_above`, as step, start and stop."""
    return [
        (step, *start, *map(int.__add__, start, size))
        for step, boxes in enumerate(found)
        for start, size in boxes
    ]
