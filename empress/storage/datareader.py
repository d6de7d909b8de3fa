"""Opening a published data file, after checking that it is the one that was committed."""

import functools
import json
import mmap
import os
from typing import Any, NamedTuple, Self

import numpy as np

from empress.core.columns import Array
from empress.core.errors import DamagedError, StorageError, require
from empress.storage.datafile import IDENTITY_BYTES, SEAL, identity, index_checksum
from empress.storage.hdf5 import SUPERBLOCK_BYTES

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
    """Open only for one read, so that a file which changes later is checked again."""

    def __init__(self, source: Source) -> None:
        self.path = source.path
        self._map: mmap.mmap | None = None
        self._library: Any = None
        try:
            self._descriptor = os.open(self.path, os.O_RDONLY)
        except FileNotFoundError:
            raise self.damaged("it is missing") from None
        except OSError as error:
            raise self._unreadable(error) from error
        try:
            size_bytes = os.fstat(self._descriptor).st_size
            if size_bytes != source.size_bytes:
                raise self.damaged(f"it has {size_bytes} bytes instead of {source.size_bytes}")
            if os.pread(self._descriptor, IDENTITY_BYTES, SUPERBLOCK_BYTES) != identity(self.path):
                raise self.damaged("another file has taken its place")
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        os.close(self._descriptor)
        self._map = None  # unmapped with its last view
        if self._library is not None:
            self._library.close()
        if isinstance(error, OSError):
            raise self._unreadable(error) from error

    def damaged(self, problem: str) -> DamagedError:
        return DamagedError(f"the data file {self.path} cannot be used: {problem}")

    def _unreadable(self, error: OSError) -> StorageError:
        return StorageError(f"cannot read {self.path}: {error.strerror or error}")

    def check_index(self) -> None:
        """The HDF5 structures are intact. The library itself would not notice."""
        mapped = memoryview(self.mapped())
        base, checksum = SEAL.unpack_from(mapped, SUPERBLOCK_BYTES + IDENTITY_BYTES)
        if index_checksum(bytes(mapped[:SUPERBLOCK_BYTES]), mapped[base:]) != checksum:
            raise self.damaged("its HDF5 index does not match its checksum")

    def read_into(self, target: Array, offset: int) -> None:
        """Fill a C-contiguous array."""
        view = memoryview(target.reshape(-1).view(np.uint8))  # type: ignore[arg-type]
        while view:
            count = os.preadv(self._descriptor, [view], offset)
            if not count:
                raise self.damaged("it ends too early")
            view, offset = view[count:], offset + count

    def mapped(self) -> mmap.mmap:
        if self._map is None:
            self._map = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)
        return self._map

    def is_cached(self, offset: int) -> bool:
        """Whether this byte is in memory. Where the system cannot tell, it counts as not."""
        try:
            return os.preadv(self._descriptor, [bytearray(1)], offset, os.RWF_NOWAIT) == 1
        except (OSError, AttributeError, NotImplementedError):
            return False

    def library(self) -> Any:
        """The file as h5py opens it."""
        import h5py

        if self._library is None:
            self._library = h5py.File(self.path, "r", locking=False, rdcc_nbytes=2**23)
        return self._library

    def dataset(self, path: str) -> Any:
        """An h5py dataset, for data that only the HDF5 library can decode."""
        try:
            dataset = self.library()[path]
        except KeyError as error:
            raise self.damaged(f"its dataset {path} cannot be opened") from error
        settings = dataset.id.get_create_plist()
        if any(
            settings.get_filter(i)[0] >= _BUILT_IN_FILTERS for i in range(settings.get_nfilters())
        ):
            require("hdf5plugin", "compression")
        return dataset
