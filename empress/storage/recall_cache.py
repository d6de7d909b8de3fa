"""Reading purged files through a folder of bounded size, which leaves the store as it is."""

import contextlib
import numbers
import os
import threading
import time
from collections.abc import Iterator
from typing import Any

from empress.core.errors import StorageError, UsageError
from empress.storage import disk, layout, purged
from empress.storage.copies import Archives, Fingerprint, Options

_ABANDONED_S = 3600.0
_ATTEMPTS = 3


@contextlib.contextmanager
def recall_cache(folder: Any, max_bytes: int, *, options: Options = None) -> Iterator[None]:
    """Within the block, reading a purged file fetches it into `folder`.

    The files that were opened longest ago make room. Processes may share the folder; it can then
    exceed `max_bytes` by the files that they are fetching at that moment.
    """
    if not isinstance(max_bytes, numbers.Real) or not max_bytes > 0:
        raise UsageError(f"max_bytes is a positive number, not {max_bytes!r}")
    # A folder of its own, so that making room can never remove somebody's only copy.
    cache = _Cache(f"{layout.store_path(folder)}/empress-recalled", max_bytes, options).open
    purged.caches.append(cache)
    try:
        yield
    finally:
        purged.caches.remove(cache)


class _Cache:
    def __init__(self, folder: str, max_bytes: int, options: Options) -> None:
        self._folder, self._max_bytes = folder, max_bytes
        self._archives = Archives(options)
        self._lock = threading.Lock()
        with disk.failing_to("create", folder):
            os.makedirs(folder, exist_ok=True)

    def open(self, original: str, stub: purged.Stub) -> tuple[str, int]:
        name = os.path.basename(original)
        if stub.size_bytes > self._max_bytes:
            raise purged.PurgedError(
                f"the purged file {name} has {stub.size_bytes} bytes, and the cache may hold "
                f"{self._max_bytes}; raise max_bytes, or use `empress recall`"
            )
        path = f"{self._folder}/{name}"
        with self._lock:
            for _ in range(_ATTEMPTS):  # another process may need the room at once
                with contextlib.suppress(FileNotFoundError):
                    os.utime(path, ns=(time.time_ns(),) * 2)
                    if os.path.getsize(path) == stub.size_bytes:
                        return path, os.open(path, os.O_RDONLY)
                self._make_room(stub.size_bytes)
                self._archives.get(stub.archives, path, Fingerprint(stub.size_bytes, stub.checksum))
        raise StorageError(f"other processes keep evicting {path}; raise max_bytes")

    def _make_room(self, needed_bytes: int) -> None:
        held = []
        for entry in os.scandir(self._folder):
            with contextlib.suppress(FileNotFoundError):
                status = entry.stat()
                if layout.transaction_of(entry.name):
                    held.append((status.st_mtime_ns, status.st_size, entry.path))
                is_abandoned = time.time() - status.st_mtime > _ABANDONED_S
                if is_abandoned and entry.name.startswith(disk.TEMPORARY):
                    disk.discard(entry.path)
        excess_bytes = sum(size for _, size, _ in held) + needed_bytes - self._max_bytes
        for _, size_bytes, path in sorted(held):
            if excess_bytes <= 0:
                return
            disk.discard(path)
            excess_bytes -= size_bytes
