"""The index of an HDF5 file whose arrays are already in place.

Ranks write their arrays into one file side by side, with no HDF5 library involved, and that
library cannot be told where a dataset lies. So this module encodes the few structures that point
at them, as the HDF5 File Format Specification gives them: a version 0 superblock, version 1
object headers and, for compressed datasets, a version 1 B-tree. Datatypes come from h5py.
"""

import functools
import itertools
import math
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from empress.core.box import Index
from empress.core.columns import Array
from empress.core.errors import UsageError

SUPERBLOCK_BYTES = 96

_ADDRESS, _HEADER = struct.Struct("<Q"), struct.Struct("<BxHII4x")
_UNDEFINED = 2**64 - 1
_MAX_MESSAGES = 65535
_NODE_CHILDREN = 64  # the fixed size of a chunk B-tree's nodes under a version 0 superblock
_DATASPACE, _LINK_INFO, _DATATYPE, _FILL, _LINK, _LAYOUT = 1, 2, 3, 5, 6, 8
_GROUP_INFO, _FILTERS, _ATTRIBUTE = 10, 11, 12


class Filter(NamedTuple):
    id: int
    flags: int
    values: tuple[int, ...]


class Piece(NamedTuple):
    """One filtered storage chunk. A bit of `skipped` is set for each filter that did not run."""

    origin: Index
    address: int
    size_bytes: int
    skipped: int


class Chunked(NamedTuple):
    """A dataset in storage chunks of `shape`, listed in C order."""

    shape: Index
    filters: tuple[Filter, ...]
    pieces: list[Piece]


class IndexBuilder:
    """Collects objects, children first, into `data`, which belongs at the file's byte `base`."""

    def __init__(self, base: int) -> None:
        self.base = base
        self.data = bytearray()

    def dataset(self, dtype: np.dtype[Any], shape: Index, place: int | Chunked) -> int:
        """Describe an array that lies at the address `place`, or in storage chunks."""
        if isinstance(place, int):
            return self._place(_ADDRESS.pack(place).join(_contiguous_header(dtype, shape)))
        messages = [_message(_DATASPACE, _dataspace(shape)), _type_messages(dtype)]
        edges = (*place.shape, dtype.itemsize)
        layout = struct.pack(f"<BBBQ{len(edges)}I", 3, 2, len(edges), self._tree(place), *edges)
        messages += [_message(_LAYOUT, layout), _message(_FILTERS, _pipeline(place.filters))]
        return self._place(_header(messages, 5))

    def array(self, values: Array) -> int:
        """Store a small array within the index."""
        return self.dataset(values.dtype, values.shape, self._place(_padded(values.tobytes())))

    def group(self, links: Mapping[str, int], attributes: Mapping[str, Any] | None = None) -> int:
        messages = [*_GROUP_MESSAGES]
        for name, address in links.items():
            messages.append(_ADDRESS.pack(address).join(_link(name)))
        if attributes:
            messages += itertools.starmap(_attribute, attributes.items())
        if len(messages) > _MAX_MESSAGES:
            raise UsageError(f"one step cannot hold {len(links)} variables or blocks in a group")
        return self._place(_header(messages, len(messages)))

    def superblock(self, root: int) -> bytes:
        """The first bytes of the finished file."""
        end = self.base + len(self.data)
        return struct.pack(
            "<8s5xBBxHH4x4QQQ24x",
            *(b"\x89HDF\r\n\x1a\n", 8, 8, 4, 16),  # sizes of offsets and lengths; B-tree ranks
            *(0, _UNDEFINED, end, _UNDEFINED),  # base, free space, end of file, driver
            *(0, root),
        )

    def _place(self, data: bytes) -> int:
        """`data` is padded to a multiple of 8 bytes, as every header and node is."""
        address = self.base + len(self.data)
        self.data += data
        return address

    def _tree(self, chunked: Chunked) -> int:
        """Build the B-tree from the leaves up. A child's key is that of its first piece."""
        key = struct.Struct(f"<II{len(chunked.shape) + 1}Q")
        children = [
            (key.pack(piece.size_bytes, piece.skipped, *piece.origin, 0), piece.address)
            for piece in chunked.pieces
        ]
        beyond = key.pack(0, 0, *map(int.__add__, chunked.pieces[-1].origin, chunked.shape), 0)
        node_bytes = 24 + _NODE_CHILDREN * (key.size + 8) + key.size
        level = 0
        while level == 0 or len(children) > 1:
            parents = []
            for first in range(0, len(children), _NODE_CHILDREN):
                own = children[first : first + _NODE_CHILDREN]
                following = children[first + _NODE_CHILDREN : first + _NODE_CHILDREN + 1]
                here = self.base + len(self.data)
                left = here - node_bytes if first else _UNDEFINED
                right = here + node_bytes if following else _UNDEFINED
                node = struct.pack("<4sBBHQQ", b"TREE", 1, level, len(own), left, right)
                node += b"".join(packed + struct.pack("<Q", child) for packed, child in own)
                node += following[0][0] if following else beyond
                parents.append((own[0][0], self._place(node.ljust(node_bytes, b"\0"))))
            children, level = parents, level + 1
        return children[0][1]


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 8)


def _message(kind: int, body: bytes) -> bytes:
    body = _padded(body)
    return struct.pack("<HH4x", kind, len(body)) + body


_GROUP_MESSAGES = (
    _message(_LINK_INFO, struct.pack("<BBQQ", 0, 0, _UNDEFINED, _UNDEFINED)),
    _message(_GROUP_INFO, bytes(2)),
)


def _header(messages: list[bytes], count: int) -> bytes:
    body = b"".join(messages)
    return _HEADER.pack(1, count, 1, len(body)) + body


@functools.lru_cache(maxsize=4096)
def _contiguous_header(dtype: np.dtype[Any], shape: Index) -> tuple[bytes, bytes]:
    """What comes before the data's address, and after it. Many ranks' blocks are alike."""
    layout = _message(_LAYOUT, struct.pack("<BB8xQ", 3, 1, math.prod(shape) * dtype.itemsize))
    header = _header([_message(_DATASPACE, _dataspace(shape)), _type_messages(dtype), layout], 4)
    at = len(header) - len(layout) + 10
    return header[:at], header[at + _ADDRESS.size :]


def _dataspace(shape: Index) -> bytes:
    return struct.pack(f"<BB6x{len(shape)}Q", 1, len(shape), *shape)


@functools.lru_cache(maxsize=256)
def _datatype(dtype: np.dtype[Any]) -> bytes:
    import h5py

    known = h5py.string_dtype("utf-8", dtype.itemsize) if dtype.kind == "S" else dtype
    return h5py.h5t.py_create(known, logical=True).encode()[2:]  # less H5Tencode's own header


@functools.lru_cache(maxsize=256)
def _type_messages(dtype: np.dtype[Any]) -> bytes:
    """Two messages: the datatype, and "allocated early, never filled, no fill value"."""
    return _message(_DATATYPE, _datatype(dtype)) + _message(_FILL, bytes([2, 1, 1, 0]))


@functools.lru_cache(maxsize=4096)
def _link(name: str) -> tuple[bytes, bytes]:
    """What comes before the target's address, and after it."""
    utf8_name_of_two_byte_length, text = bytes([1, 0x11, 1]), name.encode()
    named = utf8_name_of_two_byte_length + struct.pack("<H", len(text)) + text
    message, at = _message(_LINK, named + bytes(_ADDRESS.size)), 8 + len(named)
    return message[:at], message[at + _ADDRESS.size :]


@functools.lru_cache(maxsize=1024, typed=True)
def _attribute(name: str, value: Any) -> bytes:
    array = np.asarray(value.encode() if isinstance(value, str) else value)
    parts = name.encode() + b"\0", _datatype(array.dtype), _dataspace(array.shape)
    sizes = struct.pack("<Bx3H", 1, *map(len, parts))
    return _message(_ATTRIBUTE, sizes + b"".join(map(_padded, parts)) + array.tobytes())


def _pipeline(filters: Sequence[Filter]) -> bytes:
    body = struct.pack("<BB6x", 1, len(filters))
    for id, flags, values in filters:
        body += _padded(struct.pack(f"<HHHH{len(values)}I", id, 0, flags, len(values), *values))
    return body
