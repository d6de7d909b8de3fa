"""The hardware and the versions behind a run."""

import importlib.metadata
import os
import platform
import re
import sqlite3
from pathlib import Path

import h5py
from mpi4py import MPI

import empress
from io_patterns.sides import bp5, hdf5_shared


def hardware(scratch: Path, comm: MPI.Intracomm) -> dict[str, str]:
    """Collective. The processor and memory are those of this rank's node."""
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return {
        "processor": models[0] if models else platform.machine(),
        "cores": str(os.cpu_count()),
        "memory": f"{memory_bytes / 2**30:.0f} GiB",
        "file system": _file_system(scratch.resolve()),
        "system": platform.platform(),
        "nodes": str(len(set(comm.allgather(MPI.Get_processor_name())))),
        "ranks": str(comm.size),
    }


def versions() -> dict[str, str]:
    return {
        "Empress": empress.__version__,
        "Python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in ("numpy", "mpi4py")},
        "MPI": " ".join(MPI.Get_library_version().splitlines()[0].strip("\0").split()),
        "SQLite": sqlite3.sqlite_version,
        "HDF5": h5py.version.hdf5_version,
        "h5py": _build(h5py.__version__, hdf5_shared.IS_PARALLEL),
        "ADIOS2": _build(bp5.VERSION, bp5.IS_PARALLEL) if bp5.IS_PRESENT else bp5.VERSION,
    }


def _build(version: str, is_parallel: bool) -> str:
    return f"{version} ({'parallel' if is_parallel else 'serial'} build)"


def _file_system(path: Path) -> str:
    mounts = (line.split() for line in Path("/proc/mounts").read_text().splitlines())
    kinds = {Path(point): kind for _, point, kind, *_ in mounts}
    return next((kinds[folder] for folder in (path, *path.parents) if folder in kinds), "unknown")
