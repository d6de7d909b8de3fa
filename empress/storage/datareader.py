"""Opening a published data file, after checking that it is the one that was committed."""

import functools
import json
import mmap
import os
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from empress.core.columns import Array
from empress.core.errors import DamagedError, StorageError, require
from empress.storage import disk, purged
from empress.storage.datafile import IDENTITY_BYTES, SEAL, identity, index_checksum
from empress.storage.foreign import ForeignSource
from empress.storage.hdf5 import SUPERBLOCK_BYTES

WINDOW_BYTES = 12 * 2**20
"""How much of a file should be read through its map at once."""

GRANULE_BYTES = 2**16
"""What the kernel maps along with a page that is touched."""

_OPEN_FILES = 4
_HOLDERS = 3
_ADVICE_BYTES = 2**19  # the kernel ignores most of a longer request to read ahead
_BUILT_IN_FILTERS = 256  # HDF5 numbers its own filters below this


class Source(NamedTuple):
    """A data file as a reader needs to know it. Tables carry it as text, one for each chunk."""

    path: str
    size_bytes: int

    def text(self) -> str:
        return json.dumps(self)

    @staticmethod
    @functools.lru_cache(maxsize=1024)
    def parse(text: str) -> "Source":
        return Source(*json.loads(text))


class DataFile:
    """Within a `with` block, the system's errors name the file. Its last reference closes it."""

    def __init__(self, source: Source) -> None:
        self.path = source.path
        self.touched: set[int] = set()
        """The granules that have been read through the map since its pages were last released."""
        self._descriptor = -1
        self._map: mmap.mmap | None = None
        self._library: Any = None
        self._dataset: tuple[str, Any] = ("", None)
        with self:
            try:
                self.path, self._descriptor = purged.open_data(self.path)
            except FileNotFoundError:
                raise self.damaged("it is missing") from None
            status = os.fstat(self._descriptor)
            self._version = _version(status)
            if status.st_size > _ADVICE_BYTES and hasattr(os, "posix_fadvise"):
                os.posix_fadvise(self._descriptor, 0, 0, os.POSIX_FADV_SEQUENTIAL)
            if status.st_size != source.size_bytes:
                raise self.damaged(f"it has {status.st_size} bytes instead of {source.size_bytes}")
            if os.pread(self._descriptor, IDENTITY_BYTES, SUPERBLOCK_BYTES) != identity(self.path):
                raise self.damaged("another file has taken its place")

    def __del__(self, close: Any = os.close) -> None:
        if self._descriptor >= 0:
            close(self._descriptor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if isinstance(error, OSError):
            raise StorageError(f"cannot read {self.path}: {error.strerror or error}") from error

    def is_unchanged(self) -> bool:
        try:
            return _version(os.stat(self.path)) == self._version
        except OSError:
            return False

    def damaged(self, problem: str) -> DamagedError:
        return DamagedError(f"the data file {self.path} cannot be used: {problem}")

    def check_index(self) -> None:
        """The HDF5 structures are intact. The library itself would not notice."""
        mapped = memoryview(self.mapped())
        base, checksum = SEAL.unpack_from(mapped, SUPERBLOCK_BYTES + IDENTITY_BYTES)
        if index_checksum(bytes(mapped[:SUPERBLOCK_BYTES]), mapped[base:]) != checksum:
            raise self.damaged("its HDF5 index does not match its checksum")

    def read_into(self, target: Array, offset: int) -> None:
        """Fill a C-contiguous array."""
        if (count := os.preadv(self._descriptor, [target], offset)) < target.nbytes:  # type: ignore[list-item]
            self.read_bytes(target.reshape(-1).view(np.uint8).data[count:], offset + count)

    def read_bytes(self, view: memoryview, offset: int) -> None:
        while view:
            count = os.preadv(self._descriptor, [view], offset)
            if not count:
                raise self.damaged("it ends too early")
            view, offset = view[count:], offset + count

    def mapped(self) -> mmap.mmap:
        if self._map is None:
            self._map = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)
        return self._map

    def touch(self, granules: set[int]) -> bool:
        """Whether any is new. Mapped pages count as this process's memory, so few stay mapped."""
        if not (new := granules - self.touched):
            return False
        if (len(self.touched) + len(new)) * GRANULE_BYTES > 2 * WINDOW_BYTES:
            self.release()
        self.touched |= granules
        return True

    def release(self) -> None:
        if self.touched:
            self.mapped().madvise(mmap.MADV_DONTNEED)
            self.touched = set()

    def request(self, runs: Iterable[Sequence[int]]) -> None:
        """Ask for ranges of bytes without waiting, so that the disk works on many at once."""
        mapped = self.mapped()
        for first, last in runs:
            for offset in range(first - first % mmap.PAGESIZE, last, _ADVICE_BYTES):
                mapped.madvise(mmap.MADV_WILLNEED, offset, min(_ADVICE_BYTES, last - offset))

    def is_cached(self, offset: int) -> bool:
        return disk.is_cached(self._descriptor, offset)

    def library(self) -> Any:
        """The file as h5py opens it."""
        import h5py

        if self._library is None:
            self._library = h5py.File(self.path, "r", locking=False, rdcc_nbytes=2**22)
        return self._library

    def dataset(self, path: str) -> Any:
        """An h5py dataset, for data that only the HDF5 library can decode."""
        known, dataset = self._dataset
        if known == path:
            return dataset  # with the storage chunks that it has decompressed
        try:
            dataset = self.library()[path]
        except KeyError as error:
            raise self.damaged(f"its dataset {path} cannot be opened") from error
        settings = dataset.id.get_create_plist()
        if any(
            settings.get_filter(i)[0] >= _BUILT_IN_FILTERS for i in range(settings.get_nfilters())
        ):
            require("hdf5plugin", "compression")
        self._dataset = path, dataset
        return dataset


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_ctime_ns


def open_source(text: str) -> DataFile:
    """The file of a chunk's `source`: one of ours, or one that was indexed in place."""
    if not text.startswith("{"):
        return DataFile(Source.parse(text))
    from empress.storage.foreignreader import ForeignFile

    return ForeignFile(ForeignSource.parse(text))


class OpenFiles:
    """The few files that a handle has read last. Each is checked again at every use."""

    def __init__(self) -> None:
        self._files: dict[str, DataFile] = {}
        self._latest: tuple[str, DataFile] | None = None

    def using(self, source: str) -> DataFile:
        if (latest := self._latest) and latest[0] == source and latest[1].is_unchanged():
            return latest[1]
        if not self._files:
            _hold(self)
        file = self._files.pop(source, None)
        if file is None or not file.is_unchanged():
            file = open_source(source)
        others = list(self._files.items())
        if sum([len(other.touched) for _, other in others]) * GRANULE_BYTES > WINDOW_BYTES:
            for _, other in others:
                other.release()
        self._latest = source, file
        self._files = dict([*others[1 - _OPEN_FILES :], self._latest])
        return file

    def close(self) -> None:
        self._files, self._latest = {}, None


_holders: list[weakref.ref[OpenFiles]] = []


def _hold(files: OpenFiles) -> None:
    """However many handles there are, only the last few that began to read keep files open."""
    others = [each for ref in _holders if (each := ref()) and each._files and each is not files]
    for other in others[: 1 - _HOLDERS]:
        other.close()
    _holders[:] = map(weakref.ref, [*others[1 - _HOLDERS :], files])
