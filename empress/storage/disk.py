"""Durable file operations. None of them takes a lock."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from empress.core.errors import StorageError

TEMPORARY = ".tmp-"


class failing_to:
    """Within a `with` block, turn the system's error into one that names the file."""

    def __init__(self, action: str, path: str) -> None:
        self._action, self._path = action, path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if isinstance(error, OSError):
            cause = error.strerror or error
            raise StorageError(f"cannot {self._action} {self._path}: {cause}") from error


def write_at(descriptor: int, data: Any, offset: int) -> None:
    """Write all of a contiguous buffer; one `pwrite` may stop short."""
    view = memoryview(data).cast("B")
    while view:
        written = os.pwrite(descriptor, view, offset)
        view, offset = view[written:], offset + written


def is_cached(descriptor: int, offset: int) -> bool:
    """Whether this byte is in memory. Where the system cannot tell, it counts as not."""
    try:
        return os.preadv(descriptor, [bytearray(1)], offset, os.RWF_NOWAIT) == 1
    except (OSError, AttributeError, NotImplementedError):
        return False


def sync(path: str) -> None:
    """Make a file's bytes, or a folder's entries, durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folders(path: str) -> None:
    """Create a folder and those above it, durably."""
    parent = os.path.dirname(path)
    if not os.path.isdir(parent):
        make_folders(parent)
    with contextlib.suppress(FileExistsError):
        os.mkdir(path)
    sync(parent)


def names_in(folder: str) -> list[str]:
    """Nothing, for a folder that is lost or away."""
    with failing_to("list", folder):
        try:
            return os.listdir(folder)
        except FileNotFoundError:
            return []


def temporary_path(folder: str) -> str:
    return os.path.join(folder, TEMPORARY + os.urandom(8).hex())


@contextlib.contextmanager
def staged(folder: str, data: bytes) -> Iterator[str]:
    """A durable temporary file that holds `data`, ready for `link`."""
    path = temporary_path(folder)
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        try:
            write_at(descriptor, data, 0)
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
        yield path
    finally:
        discard(path)


def link(temporary: str, path: str) -> bool:
    """Give a finished file its name, atomically. False if the name is taken."""
    try:
        os.link(temporary, path)
    except FileExistsError:
        return False
    return True


def discard(path: str) -> None:
    """Remove a file that nothing refers to. If that fails, `gc` finds it later."""
    with contextlib.suppress(OSError):
        os.unlink(path)
