"""A rank's arrays on their way into a data file, while the rank goes on computing."""

import collections
import contextlib
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numpy as np

from empress.core.errors import StorageError
from empress.storage import disk, threads
from empress.storage.codec import Compressor
from empress.storage.datafile import PAGE_BYTES
from empress.storage.hdf5 import Chunked, Piece

_ALIGNMENT_BYTES = 64
_SYNC_AHEAD_BYTES = 8 * 2**20
_COMPRESSED_BATCH_BYTES = 2**22
_BEHIND_BYTES = 2**19  # less is written sooner than a thread wakes
_MOST_BEHIND = 2


class Appender:
    """One rank's hold on a data file that others may be writing too.

    `reserve(pages)` returns the first of that many pages, counted from 0, that are ours alone.
    It is None for a file that is not shared.
    """

    def __init__(self, path: str, reserve: Callable[[int], int] | None) -> None:
        self.path = path
        self.end = 0
        self._reserve = reserve
        self._descriptor: int | None = None
        self._behind: collections.deque[Future[None]] = collections.deque()
        self._unsynced_bytes = 0
        self._syncer: threading.Thread | None = None
        self._sync_error: OSError | None = None
        self._sync_lock = threading.Lock()

    def reserve(self, size_bytes: int) -> int:
        offset = self.end + -self.end % _ALIGNMENT_BYTES
        if offset + size_bytes > self.end + -self.end % PAGE_BYTES:  # no room in our last page
            offset = max(PAGE_BYTES, self.end + -self.end % PAGE_BYTES)
            if self._reserve is not None:
                offset = (1 + self._reserve(-(-size_bytes // PAGE_BYTES))) * PAGE_BYTES
        self.end = offset + size_bytes
        return offset

    def write(self, data: Any, offset: int, *, borrowed: bool = False) -> None:
        """Where a core is free, large bytes are written there, and a later call raises its error.

        Few copies wait at once. `borrowed` bytes cost no memory, but must last until `settle`.
        """
        with disk.failing_to("write", self.path):
            if self._descriptor is None:
                self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o666)
            if len(data) < _BEHIND_BYTES:
                self._write(self._descriptor, data, offset)
            elif future := threads.start(self._write, self._descriptor, data, offset):
                self._behind.append(future)
        if not borrowed:
            self.settle(_MOST_BEHIND)

    def settle(self, leaving: int = 0) -> None:
        """Wait until only so many writes are under way."""
        with disk.failing_to("write", self.path):
            while len(self._behind) > leaving:
                self._behind[0].result()
                self._behind.popleft()

    def _write(self, descriptor: int, data: Any, offset: int) -> None:
        disk.write_at(descriptor, data, offset)
        with self._sync_lock:
            self._unsynced_bytes += len(data)
            if self._unsynced_bytes < _SYNC_AHEAD_BYTES or (
                self._syncer and self._syncer.is_alive()
            ):
                return
            self._unsynced_bytes = 0
            syncer = threading.Thread(target=self._sync_ahead, args=(descriptor,))
            with contextlib.suppress(RuntimeError):  # without a thread, the last fsync does it all
                syncer.start()
                self._syncer = syncer

    def _sync_ahead(self, descriptor: int) -> None:
        """Let the disk work while this rank computes. The system reports an error only once."""
        try:
            os.fsync(descriptor)
        except OSError as error:
            self._sync_error = error

    def append_compressed(self, values: Any, dtype: np.dtype[Any], codec: str) -> Chunked:
        compressor = Compressor(codec, values)
        pieces: list[Piece] = []
        waiting: list[Piece] = []
        batch = bytearray()

        def flush() -> None:
            offset = self.reserve(len(batch))
            self.write(bytes(batch), offset)
            pieces.extend(piece._replace(address=offset + piece.address) for piece in waiting)
            waiting.clear()
            batch.clear()

        for origin, skipped, data in compressor.pieces(dtype):
            if len(batch) >= _COMPRESSED_BATCH_BYTES:
                flush()
            waiting.append(Piece(origin, len(batch), len(data), skipped))
            batch += data
        flush()
        return Chunked(compressor.shape, compressor.filters, pieces)

    def close(self, *, sync: bool) -> None:
        for future in self._behind:
            future.exception()  # no thread may outlive the descriptor, whose number is reused
        if self._syncer is not None:
            self._syncer.join()
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is None:
            return
        with disk.failing_to("write", self.path):
            try:
                self.settle()
                if self._sync_error is not None:
                    raise self._sync_error
                if sync:
                    os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def abandon(self) -> None:
        with contextlib.suppress(StorageError):
            self.close(sync=False)
