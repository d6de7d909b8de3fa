"""Files and the page cache."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from mpi4py import MPI


def files_in(path: Path) -> list[Path]:
    """Every file below a folder, or the file itself."""
    return [each for each in (path, *path.rglob("*")) if each.is_file()]


def _on_descriptor(path: Path, act: Callable[[int], None]) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        act(descriptor)
    finally:
        os.close(descriptor)


def sync(*paths: Path) -> None:
    for path in paths:
        _on_descriptor(path, os.fsync)


def evict(path: Path) -> None:
    """Make the next read cold. The kernel keeps pages that are dirty or mapped."""
    for file in files_in(path):
        _on_descriptor(file, lambda fd: os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED))


@contextlib.contextmanager
def scratch_folder(parent: Path, comm: MPI.Intracomm) -> Iterator[Path]:
    """A new folder that all ranks share, removed afterwards."""
    parent.mkdir(parents=True, exist_ok=True)
    name = tempfile.mkdtemp(prefix="scratch-", dir=parent) if comm.rank == 0 else None
    folder = Path(comm.bcast(name)).resolve()
    try:
        yield folder
        comm.Barrier()
    finally:
        if comm.rank == 0:
            shutil.rmtree(folder)
