"""One variable's blocks on one rank in one step: into the data file, and into rows."""

import math
from typing import Any

import numpy as np
import xxhash

from empress.client import measuring
from empress.core import stats
from empress.core.box import Index
from empress.core.columns import Array
from empress.storage.appender import Appender
from empress.storage.datafile import Dataset
from empress.storage.schema import FILTERED, NOT_STORED, RAW, chunk_row

PACKED_BYTES = 2**20
"""Smaller blocks are copied into a pack, which gets its statistics and its write all at once."""

_SLAB_BYTES = 4 * 2**20  # the most that is ever copied of a large block


class Blocks:
    def __init__(
        self,
        var: str,
        dtype: np.dtype[Any],
        ndim: int,
        compression: str | None,
        file: Appender | None,
    ) -> None:
        """Without a `file`, the blocks are only measured."""
        self.summary = file is None
        self.var = var
        self.dtype = dtype
        self.ndim = ndim
        self.shape: Index | None = None
        self.pack: list[bytes] = []
        """Each waiting block's box, followed by its values."""
        self.packed_bytes = 0
        self.rows: list[Array] = []
        self.tiles: list[measuring.Tiles] = []
        self.datasets: list[Dataset] = []
        self._compression = compression
        self._file: Any = file
        self._row = chunk_row(dtype.name, ndim)

    def flush(self) -> None:
        """Write the pack as one dataset."""
        if not self.pack:
            return
        boxes, blocks = self.pack[::2], self.pack[1::2]
        self.pack, self.packed_bytes = [], 0
        rows = self._new_rows(boxes)
        values = np.frombuffer(b"".join(blocks), self.dtype)
        cells = np.fromiter(map(len, blocks), np.int64, len(blocks)) // self.dtype.itemsize
        if not self.summary:
            checksums = map(xxhash.xxh3_64_intdigest, blocks)
            rows["checksum"] = np.fromiter(checksums, np.uint64, len(blocks))
            self._store_pack(rows, values, cells.cumsum() - cells)
        self.tiles += measuring.record_pack(rows, values, cells)

    def _store_pack(self, rows: Array, values: Array, firsts: Array) -> None:
        alone = len(rows) == 1 and self.ndim > 0
        dataset = self._new_dataset(tuple(rows["size"][0].tolist()) if alone else values.shape)
        if self._compression:
            shaped = values.reshape(dataset.shape)
            dataset.chunked = self._file.append_compressed(shaped, self.dtype, self._compression)
            rows["codec"], rows["offset"] = FILTERED, firsts
        else:
            dataset.offset = self._file.reserve(values.nbytes)
            self._file.write(values.view(np.uint8), dataset.offset)
            rows["offset"] = dataset.offset + firsts * self.dtype.itemsize

    def write_large(self, box: bytes, block: Array, mask: Array | None) -> None:
        """Write one block as its own dataset, straight from the caller's memory if it can be."""
        self.flush()  # rows stay in the order of the calls
        rows = self._new_rows([box])
        if not self.summary:
            self._store_large(rows, block, mask)
        self.tiles += measuring.record_block(rows, block, mask)
        if not self.summary:
            self._file.settle()  # the caller may now change the block

    def _store_large(self, rows: Array, block: Array, mask: Array | None) -> None:
        if not self._compression and measuring.runs_as_fortran(block):
            block, mask, rows["order"] = block.T, None if mask is None else mask.T, 1
        block, mask = np.atleast_1d(block), None if mask is None else np.atleast_1d(mask)
        dataset = self._new_dataset(block.shape)
        digest = xxhash.xxh3_64()
        values = _Shown(block, mask, self.dtype)
        if self._compression:
            dataset.chunked = self._file.append_compressed(values, self.dtype, self._compression)
            rows["codec"] = FILTERED
            self._stream(values, digest, write=False)
        else:
            rows["offset"] = dataset.offset = self._stream(values, digest)
        if mask is not None:
            dataset.mask_offset = self._stream(_Shown(mask, None, mask.dtype), digest)
        rows["mask_offset"], rows["checksum"] = dataset.mask_offset, digest.intdigest()

    def _stream(self, values: "_Shown", digest: xxhash.xxh3_64, *, write: bool = True) -> int:
        first = offset = (
            self._file.reserve(math.prod(values.shape) * values.itemsize) if write else 0
        )
        for slab in stats.pieces(values.shape, _SLAB_BYTES // values.itemsize):
            data = values[slab].reshape(-1).view(np.uint8)
            if write:
                self._file.write(data, offset, borrowed=values.is_as_stored)
            digest.update(data)  # type: ignore[arg-type]
            offset += len(data)
        return first

    def _new_rows(self, boxes: list[bytes]) -> Array:
        rows = np.zeros(len(boxes), self._row)
        corners = np.frombuffer(b"".join(boxes), np.int64).reshape(len(boxes), 2, self.ndim)
        rows["start"], rows["size"] = corners[:, 0], corners[:, 1]
        rows["dataset"], rows["codec"] = len(self.datasets), NOT_STORED if self.summary else RAW
        self.rows.append(rows)
        return rows

    def _new_dataset(self, shape: Index) -> Dataset:
        self.datasets.append(Dataset(self.var, len(self.datasets), shape))
        return self.datasets[-1]


class _Shown:
    """A block as it is stored, a slab at a time: native, contiguous, and blank where masked."""

    def __init__(self, block: Array, mask: Array | None, dtype: np.dtype[Any]) -> None:
        self.shape, self.itemsize = block.shape, dtype.itemsize
        self.is_as_stored = mask is None and block.flags.c_contiguous and block.dtype == dtype
        self._block, self._mask, self._dtype = block, mask, dtype

    def __getitem__(self, slab: tuple[slice, ...]) -> Array:
        values = self._block[slab]
        if self._mask is not None:
            blank = self._dtype.type(np.nan if self._dtype.kind in "fc" else 0)
            values = np.where(self._mask[slab], blank, values)
        return np.ascontiguousarray(values, self._dtype)
