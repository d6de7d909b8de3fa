"""Typed MessagePack for everything that passes between processes. Nothing is ever pickled."""

import functools
from typing import Any

import msgspec
import numpy as np

from empress.core import columns

_ARRAY, _SCALAR, _WIDE_INTEGER = range(3)


class WideInteger(int):
    """An integer beyond 64 bits, for which MessagePack has no form of its own."""


def _pack(value: Any) -> msgspec.msgpack.Ext:
    if isinstance(value, np.ndarray):
        return msgspec.msgpack.Ext(_ARRAY, msgspec.msgpack.encode(columns.encode(value)))
    if isinstance(value, np.generic):
        return msgspec.msgpack.Ext(_SCALAR, _pack(np.array([value])).data)
    if isinstance(value, WideInteger):
        return msgspec.msgpack.Ext(_WIDE_INTEGER, hex(value).encode())
    raise NotImplementedError(f"cannot send a {type(value).__name__}")


def _unpack(code: int, data: memoryview) -> Any:
    if code == _WIDE_INTEGER:
        return WideInteger(bytes(data), 16)
    column = columns.decode(_decoder(columns.Encoded).decode(data))
    return column[0] if code == _SCALAR else column


@functools.cache
def _decoder(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind, ext_hook=_unpack)


def encode(message: Any) -> bytes:
    return msgspec.msgpack.encode(message, enc_hook=_pack)


def decode(data: bytes | bytearray | memoryview, kind: Any) -> Any:
    """Decode and validate a message of type `kind`. Arrays are fields of type `Any`."""
    return _decoder(kind).decode(data)
