"""Reading a field of another program's file, after checking that it is the one that was indexed."""

import contextlib
import math
import mmap
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from empress.core.columns import Array
from empress.core.errors import DamagedError, require
from empress.storage import readahead
from empress.storage.datareader import DataFile
from empress.storage.decoding import Decoding
from empress.storage.foreign import ForeignSource

CACHE_BYTES = 8 * 2**20
LIBRARY_ERRORS = (OSError, KeyError, RuntimeError, ValueError)
"""What h5py raises on a damaged file."""


def open_hdf5(path: str, **options: Any) -> Any:
    """Read-only, and without a lock where that is possible."""
    import h5py

    try:
        return h5py.File(path, "r", locking=False, **options)
    except OSError as error:
        if "locking" not in str(error):
            raise
    return h5py.File(path, "r", **options)  # this process has it open, and HDF5 wants both alike


def missing_filter(dataset: Any) -> int | None:
    """A filter of the dataset that not even hdf5plugin brings."""
    import h5py

    settings = dataset.id.get_create_plist()
    for position in range(settings.get_nfilters()):
        if not h5py.h5z.filter_avail(code := settings.get_filter(position)[0]):
            require("hdf5plugin", "compression")
            if not h5py.h5z.filter_avail(code):
                return code
    return None


class ForeignFile(DataFile):
    """One field. Unless it `is_untouched`, only a whole chunk's checksum vouches for its values."""

    def __init__(self, source: ForeignSource) -> None:
        self._descriptor = -1
        self._opened: Any = None
        self._closer: Any = None
        self._turn = threading.Lock()  # or one thread would close it under another
        self.path, self.field, self._files = source.files[0].location, source.field, source.files
        self.touched = set()
        # Decompressing a huge storage chunk once for each read would be too slow.
        self._stays_open = self.field.cache_bytes > CACHE_BYTES and not self.field.indirect
        # HDF5 looks for a virtual dataset's sources itself, and is silent if it finds none.
        self.is_untouched = all([file.check() for file in self._files]) and not self.field.indirect  # noqa: C419
        with self:
            self._versions = self._current_versions()

    def __enter__(self) -> Self:
        self._turn.acquire()
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        # While HDF5 holds a file, nothing else in this process can open it for writing.
        try:
            if not self._stays_open or error is not None:
                self.close()
        finally:
            self._turn.release()
        super().__exit__(kind, error, traceback)

    def close(self) -> None:
        closer, self._closer, self._opened = self._closer, None, None
        if closer is not None:
            closer()

    def _current_versions(self) -> list[tuple[int, ...]]:
        found = (os.stat(file.location) for file in self._files)
        return [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in found]

    def is_unchanged(self) -> bool:
        with contextlib.suppress(OSError):
            if self._current_versions() == self._versions:
                return True
        return False

    def damaged(self, problem: str) -> DamagedError:
        if others := [file.location for file in self._files[1:]]:
            suspects = [f.location for f in self._files[1:] if not f.check()] or others
            problem += f" (it draws on {', '.join(suspects[:4])})"
        return self._files[0].changed(problem)

    def values(self, cells: tuple[slice, ...], dtype: Any) -> tuple[Array, Array | None]:
        """Some of the variable's cells, through a map where that spares the library."""
        field = self.field
        if field.offset is None or not self.is_untouched:
            return self.physical(self.stored(cells, field.record), dtype)
        with open(self.path, "rb", buffering=0) as file:
            mapped = mmap.mmap(file.fileno(), self._files[0].size_bytes, access=mmap.ACCESS_READ)
        whole: Array = np.ndarray(field.shape, field.stored, mapped, field.offset)
        return self.physical(whole[*self._selection(cells, field.record), ...], dtype)

    @contextlib.contextmanager
    def reading_ahead(self) -> Iterator[Callable[[tuple[slice, ...], int], Array]]:
        """As `stored`, for slabs that come in order. The disk is kept ahead of them."""
        places, fetcher = self._places(), readahead.Fetcher(self.path)

        def stored(cells: tuple[slice, ...], record: int) -> Array:
            if places is not None:
                selection = self._selection(cells, record)
                ends = [(s.start, s.stop - 1) if type(s) is slice else (s, s) for s in selection]
                fetcher.fetch(places.due(*zip(*ends, strict=True)))
            return self.stored(cells, record)

        with contextlib.closing(fetcher):
            yield stored

    def _places(self) -> readahead.Contiguous | readahead.Chunked | None:
        field, itemsize = self.field, np.dtype(self.field.stored).itemsize
        if math.prod(field.shape) * itemsize < readahead.LEAST_BYTES:
            return None
        if field.offset is not None:
            return readahead.Contiguous(field.offset, field.shape, itemsize)
        with contextlib.suppress(*LIBRARY_ERRORS):  # the read itself will name any damage
            if (dataset := self._dataset_of_field()).chunks:
                return readahead.Chunked(dataset)
        return None

    def stored(self, cells: tuple[slice, ...], record: int) -> Array:
        """Cells of any record, as the file has them."""
        dataset, selection = self._dataset_of_field(), self._selection(cells, record)
        outer, inner = selection[: dataset.ndim], selection[dataset.ndim :]
        try:
            if not self.field.member:
                found = np.asarray(dataset[outer])
            else:
                found = np.asarray(dataset.fields(list(self.field.member[:1]))[outer])
        except LIBRARY_ERRORS as error:
            raise DamagedError(
                f"{self.path} is damaged: {self.field.dataset} cannot be read ({error})"
            ) from error
        for name in self.field.member:
            found = found[name]
        return found[..., *inner]

    def physical(self, stored: Array, dtype: Any) -> tuple[Array, Array | None]:
        """Masked cells become NaN. Only a type without one gets a mask, and zeros under it."""
        values, mask = self.field.decoding.decode(stored)
        values = values.astype(dtype, copy=False)
        if mask is None:
            return values, None
        if values.dtype.kind in "fc":
            return np.where(mask, values.dtype.type(np.nan), values), None
        return np.where(mask, values.dtype.type(0), values), np.asarray(mask)

    def _selection(self, cells: tuple[slice, ...], record: int) -> tuple[Any, ...]:
        axis = self.field.axis
        return cells if axis is None else (*cells[:axis], record, *cells[axis:])

    def _open(self) -> Any:
        """HDF5 shares an open file, and its caches, within a process; but not a Python file."""
        import h5py

        self.close()
        held = contextlib.ExitStack()
        self._closer = weakref.finalize(self, held.close)
        if not self._stays_open:
            return held.enter_context(open_hdf5(self.path))
        return held.enter_context(h5py.File(held.enter_context(open(self.path, "rb", 0)), "r"))

    def _dataset_of_field(self) -> Any:
        import h5py

        if self._opened is None:
            field, folder = self.field, os.fsencode(os.path.dirname(self.path))
            access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
            # Whole uncompressed storage chunks are read straight into place without a cache.
            is_direct = not field.cache_bytes and field.axis is None and field.chunk == field.unit
            cache_bytes = max(2**20 if is_direct else CACHE_BYTES, field.cache_bytes)
            access.set_chunk_cache(10007, cache_bytes, 0.75)
            if field.indirect:
                access.set_efile_prefix(folder)
            try:
                found = h5py.h5d.open(self._open().id, field.dataset.encode(), access)
            except LIBRARY_ERRORS as error:
                raise self.damaged(f"{field.dataset} cannot be opened ({error})") from error
            dataset = h5py.Dataset(found, readonly=True)
            missing_filter(dataset)
            if not self.is_untouched and (
                dataset.shape != field.shape[: dataset.ndim]
                or Decoding.of(dataset) != field.decoding
            ):
                raise self.damaged(f"{field.dataset} has another shape, packing or fill value")
            self._opened = dataset
        return self._opened
