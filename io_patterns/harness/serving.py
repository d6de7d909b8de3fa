"""A store behind `empress serve`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import empress
from io_patterns.harness import child
from io_patterns.workload.grid import Array

if TYPE_CHECKING:  # the bulk load runs without MPI
    from io_patterns.harness.bench import Bench

RUN, VAR = "run", "x"
_CHUNK_CELLS = 2**17


class Served(NamedTuple):
    url: str
    token_file: Path

    @property
    def token(self) -> str:
        return self.token_file.read_text()

    def run(self, **options: Any) -> Any:
        return empress.open(self.url, token=self.token, **options)[RUN]


def write_store(bench: "Bench", size_mib: int, compression: str | None = None) -> Array:
    """One step in chunks of 1 MiB. Returns its values, which have three digits each."""
    values = np.random.default_rng(bench.seed).random((max(1, size_mib), _CHUNK_CELLS)).round(3)
    with empress.create(bench.folder / "store", RUN, comm=bench.comm) as run:
        run.define(VAR, values.shape, values.dtype, compression=compression)
        with run.step(0):
            for row in range(len(values)):
                empress.write(VAR, values[row : row + 1], start=(row, 0))
    return values


@contextlib.contextmanager
def served(bench: "Bench", *options: str) -> Iterator[Served]:
    token_file = bench.folder / "token"
    command = "-m", "empress", "serve", bench.folder / "store", "--token-file", token_file
    with child.running(*command, *options) as greeting:
        yield Served(greeting.split()[-1], token_file)
