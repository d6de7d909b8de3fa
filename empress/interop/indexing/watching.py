"""Polling for the files of a running job, and telling when each is complete."""

import logging
import os
import time

from empress.core.errors import DamagedError, FormatError, StorageError
from empress.interop.indexing import files

_LONG_WAIT_S = 60.0


class Watcher:
    """A file is complete when it has stood still for one poll, has been closed, and opens."""

    def __init__(self, places: list[str], poll_s: float, idle_s: float | None) -> None:
        self.waiting: list[str] = []
        self._places, self._poll_s, self._idle_s = places, poll_s, idle_s
        self._seen: dict[str, tuple[int, int]] = {}
        self._taken: dict[str, tuple[int, int]] = {}

    def next_files(self) -> list[str]:
        """Wait for complete files. None come once nothing has changed for `idle_s`."""
        active_s = began_s = time.monotonic()
        patience_s = _LONG_WAIT_S
        while True:
            time.sleep(self._poll_s if self._seen or self._taken else min(self._poll_s, 0.1))
            before, self._seen = self._seen, self._look()
            self.waiting = [
                path for path, now in self._seen.items() if self._taken.get(path) != now
            ]
            ready = []
            for path in self.waiting:  # none may overtake another, or steps would be out of order
                if before.get(path) != self._seen[path] or not _is_complete(path):
                    break
                ready.append(path)
                self._taken[path] = self._seen[path]
            if ready:
                return ready
            if len(self.waiting) > 1 and time.monotonic() - began_s >= patience_s:
                patience_s *= 4
                logging.getLogger("empress").warning(
                    "%s is still open for writing, or truncated, and later files wait for it",
                    self.waiting[0],
                )
            if before != self._seen:
                active_s = time.monotonic()
            elif self._idle_s is not None and time.monotonic() - active_s >= self._idle_s:
                return []

    def _look(self) -> dict[str, tuple[int, int]]:
        found = {}
        for path in files.listed(self._places, must_exist=False):
            try:
                status = os.stat(path)
            except FileNotFoundError:  # it has been given its final name
                continue
            found[path] = status.st_size, status.st_mtime_ns
        return found


def _is_complete(path: str) -> bool:
    """A file that is not HDF5 counts as complete, so that indexing it says what it is."""
    try:
        if files.is_being_written(path):
            return False
        files.opened(path).close()
    except FormatError:
        with open(path, "rb") as file:
            return any(file.read(8))  # parallel writers may fill in the start last
    except (DamagedError, StorageError, OSError):
        return False
    return True
