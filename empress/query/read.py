"""Reading whole chunks by their recorded offsets."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import xxhash

from empress.core.box import Box, Index
from empress.core.columns import Array
from empress.core.errors import DamagedError, UsageError
from empress.core.stats import pieces
from empress.storage.datafile import dataset_path
from empress.storage.datareader import DataFile, open_source
from empress.storage.schema import FOREIGN, NOT_STORED, RAW

SLAB_BYTES = 2**20
"""Large chunks move in slabs this big, so that the checksum finds each one in the cache."""

_CHUNKS_AHEAD, _SMALL_BYTES = 128, 2**17


class Location(NamedTuple):
    """All that it takes to read one chunk: these columns of its row."""

    var: str
    step: int
    rank: int
    start: Index
    source: str
    dtype: str
    size: Index
    dataset: int
    codec: int
    order: int
    offset: int
    mask_offset: int
    checksum: int

    @property
    def stored_shape(self) -> Index:
        return self.size[::-1] if self.order else self.size

    @property
    def size_bytes(self) -> int:
        return math.prod(self.size) * np.dtype(self.dtype).itemsize

    def corrupt(self, file: DataFile) -> DamagedError:
        box = Box(self.start, tuple(map(int.__add__, self.start, self.size)))
        return file.damaged(
            f'the chunk {box} of "{self.var}" at step {self.step} does not match its checksum'
        )


LOCATION_COLUMNS = Location._fields[4:]
"""Those that a table of chunks holds only for reading."""


def read_chunk(chunk: Location) -> Array:
    with _opened(chunk) as file:
        return read_from(file, chunk)


def read_chunks(chunks: Iterable[Location]) -> Iterator[Array]:
    for _, neighbours in itertools.groupby(chunks, lambda chunk: chunk.source):
        yield from _read_neighbours(neighbours)


def _read_neighbours(chunks: Iterator[Location]) -> Iterator[Array]:
    some = list(itertools.islice(chunks, _CHUNKS_AHEAD))
    with _opened(some[0]) as file:
        while some:
            _request_small(file, some)
            for chunk in some:
                yield read_from(file, chunk)
            some = list(itertools.islice(chunks, _CHUNKS_AHEAD))


def _request_small(file: DataFile, chunks: list[Location]) -> None:
    """A cold small chunk is mostly waiting, so the disk gets many to find at once."""
    if len(chunks) > 1 and chunks[-1].codec == RAW and not file.is_cached(chunks[-1].offset):
        sizes = ((c.offset, c.size_bytes) for c in chunks if c.codec == RAW)
        file.request((at, at + size) for at, size in sizes if size <= _SMALL_BYTES)


def not_stored(var: str) -> UsageError:
    return UsageError(
        f'"{var}" was summarized, so only its statistics exist; '
        "find chunks by them, and read its ingredients with run.read(..., box=chunk.box)"
    )


def _opened(chunk: Location) -> DataFile:
    if chunk.codec == NOT_STORED:
        raise not_stored(chunk.var)
    return open_source(chunk.source)


def read_from(file: DataFile, chunk: Location) -> Array:
    """A whole chunk, checked. It is a masked array if it was written as one."""
    values = np.empty(chunk.size, chunk.dtype, "F" if chunk.order else "C")
    if not chunk.mask_offset:
        fill_whole(file, chunk, values)
        return values
    mask = np.empty_like(values, bool)
    fill_whole(file, chunk, values, mask)
    return np.ma.MaskedArray(values, mask)


def fill_whole(file: DataFile, chunk: Location, values: Array, mask: Array | None = None) -> None:
    """Read a whole chunk into arrays of its shape, with any strides, and check it."""
    if chunk.codec == FOREIGN:
        fill_foreign(file, chunk, (0,) * len(chunk.size), values, mask)
        return
    digest = xxhash.xxh3_64()
    _stream(file, chunk, values, chunk.offset, chunk.codec, digest)
    if chunk.mask_offset:
        assert mask is not None
        _stream(file, chunk, mask, chunk.mask_offset, 0, digest)
    if digest.intdigest() != chunk.checksum:
        raise chunk.corrupt(file)


def fill_foreign(file: Any, chunk: Location, low: Index, values: Array, mask: Array | None) -> None:
    """Read an indexed chunk from its cell `low` on. A file that may have changed is checked."""
    part = tuple(slice(first, first + n) for first, n in zip(low, values.shape, strict=True))
    is_checked = values.shape == chunk.size or not file.is_untouched
    wanted = tuple(slice(0, n) for n in chunk.size) if is_checked else part
    cells = tuple(
        slice(at + s.start, at + s.stop) for at, s in zip(chunk.start, wanted, strict=True)
    )
    found, masked = file.values(cells, chunk.dtype)
    if is_checked:
        found = np.asarray(found, order="C")
        flat: Any = found.reshape(-1)
        if xxhash.xxh3_64_intdigest(flat) != chunk.checksum or (
            (masked is not None) != bool(chunk.mask_offset)
        ):
            raise chunk.corrupt(file)
    values[...] = found[part] if is_checked else found
    if mask is not None:
        mask[...] = False if masked is None else masked[part] if is_checked else masked


def _stream(
    file: DataFile, chunk: Location, target: Array, offset: int, codec: int, digest: xxhash.xxh3_64
) -> None:
    target = target.T if chunk.order else target
    if target.nbytes <= SLAB_BYTES and target.flags.c_contiguous and not codec:
        file.read_into(target, offset)
        digest.update(target)  # type: ignore[arg-type]
        return
    # Thick slabs for compressed data, so that few storage chunks are decompressed twice.
    for slab in pieces(target.shape, SLAB_BYTES * (16 if codec else 1) // target.itemsize):
        part = target[slab] if slab else target
        landing = part if part.flags.c_contiguous else np.empty(part.shape, part.dtype)
        if codec:
            landing[...] = decoded(file, chunk, slab)
        else:
            file.read_into(landing, offset)
            offset += landing.nbytes
        digest.update(landing)  # type: ignore[arg-type]
        if landing is not part:
            part[...] = landing


def decoded(file: DataFile, chunk: Location, cells: tuple[slice, ...]) -> Array:
    """Part of a chunk that only the HDF5 library can read: its own dataset, or a run in a pack."""
    dataset = file.dataset(dataset_path(chunk.var, chunk.rank, chunk.dataset))
    try:
        if dataset.shape == chunk.size:
            return dataset[cells]
        return dataset[chunk.offset : chunk.offset + math.prod(chunk.size)].reshape(chunk.size)[
            cells
        ]
    except OSError as error:
        raise chunk.corrupt(file) from error
