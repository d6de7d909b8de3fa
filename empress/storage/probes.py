"""Small trials of what Empress needs from a file system, with the calls that a commit makes."""

import os
import re
import shutil
from typing import NamedTuple

from empress.core.errors import StorageError
from empress.storage import disk

_PIECE_BYTES = 16


class Space(NamedTuple):
    free_bytes: int | None
    """None where the file system keeps no count; likewise for files."""
    free_files: int | None


def nearest_folder(path: str) -> str:
    """`path`, or for a store that is yet to be made, the folder in which it would be."""
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    if not os.path.isdir(path):
        raise StorageError(f"{path} is not a folder")
    return path


def space(folder: str) -> Space:
    with disk.failing_to("measure", folder):
        found = os.statvfs(folder)
    return Space(
        found.f_bavail * found.f_frsize if found.f_blocks else None,
        found.f_favail if found.f_files else None,
    )


def file_system(folder: str) -> str | None:
    """Its type, such as "lustre", where the system says."""
    try:
        with open("/proc/self/mounts", errors="surrogateescape") as file:
            mounts = [line.split()[1:3] for line in file]
    except OSError:
        return None
    kinds = {
        re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point): kind
        for point, kind in mounts
    }
    above = [point for point in kinds if os.path.commonpath([point, folder]) == point]
    return kinds[max(above, key=len)] if above else None


class Trials:
    """A hidden folder to try things in. Each trial raises `StorageError` if it fails."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._shared = os.path.join(path, "shared")

    def create(self) -> None:
        with disk.failing_to("write in", os.path.dirname(self.path)):
            os.mkdir(self.path)

    def remove(self) -> None:
        if os.path.exists(self.path):
            with disk.failing_to("remove", self.path):
                shutil.rmtree(self.path)

    def find(self) -> None:
        if not os.path.isdir(self.path):
            raise StorageError(
                f"another rank's {os.path.dirname(self.path)} is not this rank's; "
                "put the store on a file system that all nodes share"
            )

    def sync(self) -> None:
        with disk.failing_to("write and fsync a file in", self.path), disk.staged(self.path, b"x"):
            pass
        with disk.failing_to("fsync the folder", self.path):
            disk.sync(self.path)

    def claim(self, name: str, owner: int) -> bool:
        """Try for a name, as a commit does for its number."""
        with (
            disk.failing_to("make a hard link in", self.path),
            disk.staged(self.path, _piece(owner)) as temporary,
        ):
            return disk.link(temporary, os.path.join(self.path, name))

    def check_owner(self, name: str, owner: int) -> None:
        if _read(os.path.join(self.path, name)) != _piece(owner):
            raise StorageError("a hard link does not hold what its maker wrote")

    def shows(self, name: str) -> bool:
        """Asking before the name exists is what fills a client's caches with its absence."""
        is_listed = name in disk.names_in(self.path)
        return os.path.exists(os.path.join(self.path, name)) and is_listed

    def write_piece(self, number: int) -> None:
        with disk.failing_to("write", self._shared):
            descriptor = os.open(self._shared, os.O_WRONLY | os.O_CREAT, 0o666)
            try:
                disk.write_at(descriptor, _piece(number), number * _PIECE_BYTES)
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def check_pieces(self, count: int) -> None:
        if _read(self._shared) != b"".join(map(_piece, range(count))):
            raise StorageError("a file lacks bytes that another rank has written and closed")


def _piece(number: int) -> bytes:
    return str(number).encode().rjust(_PIECE_BYTES)


def _read(path: str) -> bytes:
    with disk.failing_to("read", path), open(path, "rb") as file:
        return file.read()
