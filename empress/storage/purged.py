"""What stands in for a purged data file: a stub that says where it went, or a cached copy.

The stub is durable before the file goes, so a reader needs no journal to tell "purged" from "lost".
"""

import contextlib
import os
import shlex
from collections.abc import Callable

import msgspec

from empress.core.errors import StorageError
from empress.storage import disk
from empress.storage.layout import FORMAT, RunFolder, check_format


class PurgedError(StorageError):
    """A data file is in an archive, and must be recalled before it can be read."""


class Stub(msgspec.Struct, frozen=True):
    step: int
    size_bytes: int
    checksum: str
    archives: list[str]
    format: int = FORMAT


caches: list[Callable[[str, Stub], tuple[str, int]]] = []
"""The last of these opens purged files, for every thread of the process. See `recall_cache`."""


def _stub_path(path: str) -> str:
    data, name = os.path.split(path)
    return f"{os.path.dirname(data)}/purged/{name}.json"


def has_stub(path: str) -> bool:
    return os.path.exists(_stub_path(path))


def is_purged(path: str) -> bool:
    """Whether a data file is away on purpose."""
    return not os.path.exists(path) and has_stub(path)


def away(run: RunFolder) -> list[str]:
    """The names of a run's purged files."""
    stubs = os.listdir(folder) if os.path.isdir(folder := f"{run.path}/purged") else []
    names = [stub.removesuffix(".json") for stub in stubs]
    return sorted(name for name in names if is_purged(f"{run.data}/{name}"))


def leave_stub(path: str, stub: Stub) -> None:
    folder = os.path.dirname(target := _stub_path(path))
    with disk.failing_to("write", target):
        disk.make_folders(folder)
        with disk.staged(folder, msgspec.json.encode(stub) + b"\n") as new:
            os.replace(new, target)
        disk.sync(folder)


def drop_stub(path: str) -> None:
    """Of a file that is back, unless a purge at the same moment has removed it again."""
    if (stub := stub_of(path)) and not os.path.exists(path):
        return
    disk.discard(_stub_path(path))
    if stub and not os.path.exists(path):
        leave_stub(path, stub)


def remove(path: str, stub: Stub) -> None:
    """Remove a data file. A recall at the same moment finds it still there, and drops its stub."""
    while not has_stub(path):
        leave_stub(path, stub)
    with disk.failing_to("remove", path), contextlib.suppress(FileNotFoundError):
        os.unlink(path)
    if not has_stub(path):
        leave_stub(path, stub)


def stub_of(path: str) -> Stub | None:
    with disk.failing_to("read", _stub_path(path)):
        try:
            with open(_stub_path(path), "rb") as file:
                stub = msgspec.json.decode(file.read(), type=Stub)
        except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
            return None
    check_format(stub.format, _stub_path(path))
    return stub


def open_data(path: str) -> tuple[str, int]:
    """A data file's path and descriptor, or its cached copy's. FileNotFoundError if it is lost."""
    try:
        return path, os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        if (stub := stub_of(path)) is None:
            return path, os.open(path, os.O_RDONLY)  # a recall may just have ended
    for cache in caches[-1:]:
        return cache(path, stub)
    run = RunFolder(os.path.dirname(os.path.dirname(path)))
    raise PurgedError(
        f'the data file {os.path.basename(path)} of step {stub.step} of run "{run.name}" has been '
        f"purged, and is archived in {' and '.join(stub.archives)}; bring it back with "
        f"`empress recall {shlex.quote(run.path)} --steps={stub.step}` or empress.recall(hits), "
        "or read inside `with recall_cache(folder, max_bytes):`, from empress.live.cycles"
    )
