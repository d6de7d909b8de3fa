"""Compression, by the HDF5 library's own filters, so that any HDF5 reader can undo it."""

import functools
import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from empress.core.box import Index
from empress.core.errors import UsageError, require
from empress.core.stats import tile_shape
from empress.storage.hdf5 import Filter

CODECS = ("gzip", "zstd", "blosc")

_STORAGE_CHUNK_BYTES = 128 * 1024  # a box read decompresses only the storage chunks it touches


def filter_options(codec: str) -> dict[str, Any]:
    """Keywords for h5py's `create_dataset`. Shuffling bytes first helps numbers compress."""
    if codec not in CODECS:
        raise UsageError(f"compression is one of {', '.join(CODECS)}, or None; not {codec!r}")
    if codec == "gzip":
        return {"compression": "gzip", "compression_opts": 1, "shuffle": True}
    plugins = _plugins()
    return {**plugins.Zstd(), "shuffle": True} if codec == "zstd" else {**plugins.Blosc()}


@functools.cache
def _plugins() -> Any:
    """Once netCDF4 is imported, HDF5 finds its Blosc first, which is built for another HDF5."""
    plugins = require("hdf5plugin", "compression")
    if "netCDF4" in os.environ.get("HDF5_PLUGIN_PATH", ""):
        plugins.register("blosc", force=True)
    return plugins


class Compressor:
    """Passes an array through a dataset in memory, one storage chunk at a time."""

    def __init__(self, codec: str, values: Any) -> None:
        """`values` is an array, or anything that gives one when it is sliced."""
        self.shape = tile_shape(values.shape, _STORAGE_CHUNK_BYTES // values.itemsize)
        self.filters: tuple[Filter, ...] = ()
        self._values = values
        self._options = filter_options(codec)

    def pieces(self, dtype: np.dtype[Any]) -> Iterator[tuple[Index, int, bytes]]:
        """Each storage chunk's origin, mask of skipped filters, and bytes. Sets `filters`."""
        import h5py

        name = os.urandom(8).hex()
        with h5py.File(name, "w", driver="core", backing_store=False, rdcc_nbytes=0) as file:
            sink = file.create_dataset(
                "sink", self.shape, dtype, chunks=self.shape, **self._options
            )
            settings = sink.id.get_create_plist()
            found = map(settings.get_filter, range(settings.get_nfilters()))
            self.filters = tuple(Filter(*entry[:3]) for entry in found)
            whole = np.zeros(self.shape, dtype)
            grid = [
                math.ceil(n / edge) for n, edge in zip(self._values.shape, self.shape, strict=True)
            ]
            for position in np.ndindex(*grid):
                origin = tuple(map(int.__mul__, position, self.shape))
                part = self._values[*map(slice, origin, map(int.__add__, origin, self.shape))]
                whole[*map(slice, part.shape)] = part
                sink.id.write(h5py.h5s.ALL, h5py.h5s.ALL, whole)
                skipped, data = sink.id.read_direct_chunk((0,) * whole.ndim)
                yield origin, skipped, data
