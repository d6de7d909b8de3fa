"""Which files are meant, in what order, and what is wrong with one that does not open."""

import glob
import os
import re
from collections.abc import Iterable
from typing import Any

from empress.core.errors import DamagedError, FormatError, NotFoundError, UsageError
from empress.storage import disk
from empress.storage.foreignreader import LIBRARY_ERRORS, open_hdf5

_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5", ".h5part", ".nc", ".nc4", ".cdf", ".netcdf")
_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_OPEN_FOR_WRITING = 0b101  # of the superblock's flags: by an ordinary writer, or a SWMR one


def places(given: Any) -> list[str]:
    """One path or several, as absolute paths."""
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    try:
        names = [os.fsdecode(each) for each in (given if several else [given])]
    except TypeError:
        raise UsageError(f"files are named by paths, not by {given!r}") from None
    if not names or not all(name and "\0" not in name for name in names):
        raise UsageError(f"name at least one file or folder, not {names!r}")
    return [os.path.join(os.getcwd(), os.path.expanduser(name)) for name in names]


def listed(given: Iterable[str], *, must_exist: bool = True) -> list[str]:
    """The files that some files, folders and globs stand for, in natural order."""
    found: set[str] = set()
    for place in given:
        if os.path.isdir(place):
            names = (name for name in disk.names_in(place) if not name.startswith("."))
            inside = (os.path.join(place, name) for name in names)
            paths = [p for p in inside if os.path.isfile(p) and _looks_like_data(p)]
        else:
            paths = [place] if os.path.exists(place) else glob.glob(place)
        if must_exist and not paths:
            what = "holds no HDF5 or NetCDF file" if os.path.isdir(place) else "does not exist"
            raise NotFoundError(f"{os.path.normpath(place)} {what}")
        found.update(map(canonical, paths))
    return sorted(found, key=natural_key)


def canonical(path: str) -> str:
    """A link to a file keeps its own name, which is what gives it its place in the order."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def natural_key(name: str) -> tuple[list[Any], str]:
    """`out_9` comes before `out_10`."""
    pieces = re.split(r"([0-9]+)", name)
    return [int(piece) if n % 2 else piece for n, piece in enumerate(pieces)], name


def _looks_like_data(path: str) -> bool:
    name = path.lower()
    if name.endswith(_SUFFIXES):
        return True
    try:  # a name such as plt_0001 says nothing; one such as a.h5.tmp will be changed
        return not name.endswith((".tmp", ".part", "~")) and bool(_superblock(path))
    except OSError:
        return False


def _superblock(path: str) -> bytes:
    """It lies at the start, or after a user block whose size is a power of two."""
    with open(path, "rb", buffering=0) as file:
        offset = 0
        while block := os.pread(file.fileno(), 32, offset):
            if block.startswith(_SIGNATURE):
                return block.ljust(32, b"\0")
            offset = max(512, 2 * offset)
    return b""


def is_being_written(path: str) -> bool:
    """HDF5 marks a file until it closes it. That shows across nodes, and takes no lock."""
    block = _superblock(path)
    return bool(block and block[20 if block[8] < 2 else 11] & _OPEN_FOR_WRITING)


def opened(path: str) -> Any:
    """The file as h5py opens it, or an error that says what it is instead."""
    with disk.failing_to("read", path), open(path, "rb") as file:
        start, is_hdf5 = file.read(8), bool(_superblock(path))
    if start[:4] in (b"CDF\x01", b"CDF\x02", b"CDF\x05"):
        raise FormatError(
            f"{path} is NetCDF-3, which is not HDF5; convert it with `nccopy -k nc4 OLD NEW`"
        )
    if not is_hdf5:
        if _SIGNATURE.startswith(start):
            raise DamagedError(f"{path} is truncated: it has {len(start)} bytes, and is not HDF5")
        raise FormatError(f"{path} is not HDF5 or NetCDF-4: it lacks the HDF5 signature")
    try:
        return open_hdf5(path)
    except LIBRARY_ERRORS as error:
        problem = "is truncated" if "truncated" in str(error) else "is truncated or damaged"
        if is_being_written(path):
            problem += ", or is still being written (--watch waits for that)"
        raise DamagedError(f"{path} {problem}: {error}") from None
