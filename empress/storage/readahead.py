"""Bringing a foreign dataset's bytes into the page cache before the HDF5 library wants them."""

import bisect
import contextlib
import math
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from empress.core.box import Index
from empress.storage import disk

LEAST_BYTES = 4 * 2**20
"""A smaller dataset is read before a thread could get ahead."""

_AHEAD_BYTES = 32 * 2**20
_MAX_REQUEST_BYTES = 256 * 2**20
_MOST_CHUNKS = 2**16  # listing more would take long

Ranges = list[tuple[int, int]]


class Contiguous:
    """A slab of contiguous data is scattered runs, so their whole span is fetched, in order."""

    def __init__(self, offset: int, shape: Index, itemsize: int) -> None:
        self._offset, self._shape, self._itemsize = offset, shape, itemsize
        self._requested = 0  # the end of the bytes that have been named

    def due(self, first_cell: Index, last_cell: Index) -> Ranges:
        """The bytes to fetch when this slab is about to be read."""
        cells = np.ravel_multi_index(tuple(zip(first_cell, last_cell, strict=True)), self._shape)
        first, last = (self._offset + cells * self._itemsize).tolist()
        stop = min(last + _AHEAD_BYTES, self._offset + math.prod(self._shape) * self._itemsize)
        if last - first > _MAX_REQUEST_BYTES or stop <= self._requested:
            return []
        first, self._requested = max(first, self._requested), stop
        return [(first, stop)]


class Chunked:
    """Storage chunks are read in C order, wherever they lie in the file."""

    def __init__(self, dataset: Any) -> None:
        self._edges = dataset.chunks
        self._requested = 0  # how many chunks have been named
        found: list[Any] = []
        if hasattr(dataset.id, "chunk_iter") and dataset.id.get_num_chunks() <= _MOST_CHUNKS:
            dataset.id.chunk_iter(found.append)
        found.sort(key=lambda chunk: chunk.chunk_offset)
        self._origins = [chunk.chunk_offset for chunk in found]
        self._ranges = [(chunk.byte_offset, chunk.byte_offset + chunk.size) for chunk in found]
        self._before_bytes = np.cumsum([0, *(chunk.size for chunk in found)]).tolist()

    def due(self, first_cell: Index, last_cell: Index) -> Ranges:
        origin = tuple(at - at % edge for at, edge in zip(first_cell, self._edges, strict=False))
        first = bisect.bisect_left(self._origins, origin)
        here = self._before_bytes[first]
        if self._before_bytes[min(self._requested, len(self._ranges))] - here > _AHEAD_BYTES // 2:
            return []  # few large requests cost less than many small ones
        stop = bisect.bisect_left(self._before_bytes, here + _AHEAD_BYTES)
        first, self._requested = max(first, self._requested), max(stop, self._requested)
        return self._ranges[first:stop]


class Fetcher:
    """A thread that sends bytes to nowhere, which copies nothing.

    The kernel's ordinary read-ahead then uses large pages. Asking it with `POSIX_FADV_WILLNEED`
    gets small ones, at six times the processor time.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, "empress-fetch")

    def fetch(self, ranges: Ranges) -> None:
        if ranges:
            with contextlib.suppress(RuntimeError):  # without a thread, reading is only slower
                self._thread.submit(self._send, ranges)

    def _send(self, ranges: Ranges) -> None:
        with (
            contextlib.suppress(OSError, AttributeError),  # the read itself will say what is wrong
            open(self._path, "rb", buffering=0) as file,
            open(os.devnull, "wb", buffering=0) as nowhere,
        ):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_SEQUENTIAL)
            for first, stop in ranges:
                if not disk.is_cached(file.fileno(), stop - 1):
                    os.sendfile(nowhere.fileno(), file.fileno(), first, stop - first)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
