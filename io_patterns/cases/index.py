"""Indexing HDF5 files in place, against merely reading them with h5py.

Both sides start from a cold cache. h5py reads each dataset whole, into an array that it reuses;
Empress also measures every chunk and tile, takes checksums, and commits a step for each file.
"""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import empress
from io_patterns.harness.bench import Bench
from io_patterns.harness.figures import EMPRESS, Figure, at_most
from io_patterns.harness.files import evict, scratch_folder, sync

_FILES = 4
_STORAGES: dict[str, dict[str, Any]] = {
    "contiguous": {},
    "chunked": {"chunks": True},
    "gzip": {"chunks": True, "compression": "gzip", "compression_opts": 1, "shuffle": True},
}


def measure(bench: Bench) -> Iterator[Figure]:
    for storage in _STORAGES:
        with scratch_folder(bench.folder, bench.comm) as folder:
            yield _compare(bench, folder, storage)


def _compare(bench: Bench, folder: Path, storage: str) -> Figure:
    # Compressed files are slow to make and to read, so fewer bytes take as long.
    size_bytes = bench.size.step_mib * 2**20 // (4 if storage == "gzip" else 1)
    edge = round((size_bytes / 8) ** (1 / 3))
    values = np.random.default_rng(bench.seed).normal(size=(edge,) * 3).round(2)
    options = _STORAGES[storage] and _STORAGES[storage] | {"chunks": (min(edge, 64),) * 3}
    paths, store = [folder / f"out_{n}.h5" for n in range(_FILES)], folder / "out.empress"
    for n, path in enumerate(paths):
        with h5py.File(path, "w") as file:
            file.create_dataset("u", data=values + n, **options)
    sync(*paths)
    highest = values.max()

    def read() -> None:
        for path in paths:
            with h5py.File(path, "r") as file:
                file["u"].read_direct(values)

    def before(side: str) -> None:
        shutil.rmtree(store, ignore_errors=True)
        evict(folder)

    def check(side: str, _: Any) -> None:
        found = empress.open(store)["run"].chunks("u")["max"] if side == EMPRESS else values
        if found.max() != highest + (_FILES - 1):
            raise AssertionError(f"{side} found the maximum {found.max()}")

    sides = {EMPRESS: lambda: empress.index(store, paths, comm=bench.comm), "h5py": read}
    work = f"{_FILES} files of {values.nbytes / 2**20:.3g} MiB, {storage}"
    return bench.take_turns(work, sides, check, before=before).slower("h5py", at_most(1.3))
