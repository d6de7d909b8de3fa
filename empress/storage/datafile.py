"""A step's data file: once ranks have appended their arrays, their server seals it as HDF5."""

import os
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from empress.core.box import Index
from empress.core.columns import Array
from empress.core.errors import StorageError
from empress.core.variable import Definition, Variable
from empress.storage import disk
from empress.storage.hdf5 import Chunked, IndexBuilder

PAGE_BYTES = 4096
"""Ranks reserve whole pages, so that no two write to the same one. The first is the header."""

IDENTITY_BYTES = 64
"""After the superblock, a file holds its own name, padded with zeros."""

SEAL = struct.Struct("<QQ")
"""After that: where the index begins, and the checksum of the superblock and the index."""

_DESCRIBED = (
    "rank",
    "dataset",
    "start",
    "size",
    "order",
    "codec",
    "offset",
    "mask_offset",
    "checksum",
)


class Dataset(msgspec.Struct, array_like=True, gc=False):
    """An array that a rank has written, and that the index will call `var/rank/number`."""

    var: str
    number: int
    shape: Index
    offset: int = 0
    chunked: Chunked | None = None
    mask_offset: int = 0


def dataset_path(var: str, rank: int, number: int) -> str:
    return f"{group_name(var)}/{rank}/{number}"


def group_name(var: str) -> str:
    return "%2E" if var == "." else var.replace("%", "%25").replace("/", "%2F")


def identity(path: str) -> bytes:
    return path.rpartition("/")[2].encode().ljust(IDENTITY_BYTES, b"\0")


class Described(NamedTuple):
    """What a file holds of one variable: each rank's datasets, and the rows of their chunks."""

    variable: Variable
    definition: Definition
    datasets: Mapping[int, Sequence[Dataset]]
    rows: Array


def seal(path: str, end: int, variables: Mapping[str, Described], step: Mapping[str, Any]) -> int:
    """Write the index after byte `end`, make the file durable, and return its size."""
    index = IndexBuilder(end + -end % PAGE_BYTES)
    groups = {group_name(var): _describe(index, held) for var, held in variables.items()}
    superblock = index.superblock(index.group(groups, step))
    header = (
        superblock + identity(path) + SEAL.pack(index.base, index_checksum(superblock, index.data))
    )
    with disk.failing_to("write", path):
        descriptor = os.open(path, os.O_WRONLY)
        try:
            if os.fstat(descriptor).st_size != end:
                raise StorageError(
                    f"{path} does not end where its writers say; is it shared by all?"
                )
            disk.write_at(descriptor, index.data, index.base)
            disk.write_at(descriptor, header, 0)
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    return index.base + len(index.data)


def index_checksum(superblock: bytes, index: Any) -> int:
    return xxh3_64_intdigest(index, seed=xxh3_64_intdigest(superblock))


def _describe(index: IndexBuilder, held: Described) -> int:
    dtype = np.dtype(held.variable.dtype)
    links = {
        str(rank): index.group(_links(index, dtype, datasets))
        for rank, datasets in held.datasets.items()
    }
    links["chunks"] = index.array(_chunk_table(held.rows))
    attributes = {
        "variable": msgspec.json.encode(held.variable).decode(),
        "definition": msgspec.json.encode(held.definition).decode(),
    }
    return index.group(links, attributes)


def _links(
    index: IndexBuilder, dtype: np.dtype[Any], datasets: Iterable[Dataset]
) -> dict[str, int]:
    links = {}
    for data in datasets:
        links[str(data.number)] = index.dataset(dtype, data.shape, data.chunked or data.offset)
        if data.mask_offset:
            mask = index.dataset(np.dtype(bool), data.shape, data.mask_offset)
            links[f"{data.number}.mask"] = mask
    return links


def _chunk_table(rows: Array) -> Array:
    """The columns that say where each chunk is. A scalar has no start or size."""
    fields = [(name, rows.dtype[name]) for name in _DESCRIBED if rows.dtype[name].itemsize]
    return rows[[name for name, _ in fields]].astype(fields)
