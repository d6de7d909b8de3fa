"""Tables as Arrow streams, and back, with nothing lost."""

import io
import json
import struct
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from empress.core.columns import Array, objects
from empress.core.errors import Failure
from empress.remote.messages import LinkError, error_of

_NOTES = b"empress"
_FORM = b"form"
_WIDE_INTEGER, _COMPLEX = range(2)
_PAIR = struct.Struct("<dd")


def encode(arrays: Mapping[str, Array], notes: Mapping[str, Any]) -> bytes:
    """One stream. `notes` ride in its schema."""
    fields, columns = [], []
    for name, array in arrays.items():
        column, form = _to_arrow(array)
        fields.append(pa.field(name, column.type, metadata={_FORM: json.dumps(form)}))
        columns.append(column)
    schema = pa.schema(fields, {_NOTES: json.dumps(notes)})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, schema) as stream:
        stream.write_batch(pa.record_batch(columns, schema=schema))
    return sink.getvalue().to_pybytes()


def decode(source: Any) -> tuple[dict[str, Array], dict[str, Any]]:
    """The next stream in some bytes, or in a file."""
    table = pa.ipc.open_stream(source).read_all()
    arrays = {
        field.name: _from_arrow(column.combine_chunks(), json.loads(field.metadata[_FORM]))
        for field, column in zip(table.schema, table.columns, strict=True)
    }
    return arrays, json.loads(table.schema.metadata[_NOTES])


def _to_arrow(array: Array) -> tuple[Any, Any]:
    """Arrow's own types where they fit; values of mixed types go one by one as MessagePack."""
    if array.dtype == object:
        values = array.tolist()
        if set(map(type, values)) <= {str, type(None)}:
            return pa.array(values, pa.large_string()).dictionary_encode(), "text"
        return pa.array(
            [msgspec.msgpack.encode(_packed(v)) for v in values], pa.large_binary()
        ), "msgpack"
    form = array.dtype.str, array.shape[1:]
    flat = np.ascontiguousarray(array).reshape(-1)
    flat = flat.view(f"f{array.itemsize // 2}") if array.dtype.kind == "c" else flat
    flat = flat.view("i8") if array.dtype.kind in "mM" else flat
    if array.ndim == 1 and array.dtype.kind != "c":
        return pa.array(flat), form
    offsets = np.arange(len(array) + 1) * (len(flat) // max(1, len(array)))
    return pa.LargeListArray.from_arrays(offsets, flat), form


def _packed(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, tuple):
        return list(map(_packed, value))
    if isinstance(value, dict):
        return {key: _packed(item) for key, item in value.items()}
    if isinstance(value, complex):
        return msgspec.msgpack.Ext(_COMPLEX, _PAIR.pack(value.real, value.imag))
    if isinstance(value, int) and not -(2**63) <= value < 2**64:  # a sum in SQL can be this wide
        return msgspec.msgpack.Ext(_WIDE_INTEGER, hex(value).encode())
    return value


def _unpacked(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_unpacked, value))
    if isinstance(value, dict):
        return {key: _unpacked(item) for key, item in value.items()}
    if isinstance(value, msgspec.msgpack.Ext):
        data = bytes(value.data)
        return complex(*_PAIR.unpack(data)) if value.code == _COMPLEX else int(data, 16)
    return value


def _from_arrow(column: Any, form: Any) -> Array:
    if form == "text":
        texts = objects([*column.dictionary.to_pylist(), None])
        return texts[column.indices.fill_null(len(texts) - 1).to_numpy()]
    if form == "msgpack":
        return objects([_unpacked(msgspec.msgpack.decode(data)) for data in column.to_pylist()])
    dtype, shape = np.dtype(form[0]), form[1]
    flat = column.flatten() if pa.types.is_large_list(column.type) else column
    return flat.to_numpy(zero_copy_only=False).view(dtype).reshape(len(column), *shape)


class _Body(io.RawIOBase):
    """A response as the file that Arrow reads from."""

    def __init__(self, parts: Iterator[bytes]) -> None:
        self._parts, self._rest = parts, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        self._rest = self._rest or memoryview(next(self._parts, b""))
        count = min(len(target), len(self._rest))
        target[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def streamed(response: Any) -> Iterator[tuple[dict[str, Array], dict[str, Any]]]:
    """The tables of a response that has many, up to the one that marks its end."""
    body = io.BufferedReader(_Body(response.iter_raw()))
    while True:
        try:
            arrays, notes = decode(body)
        except (pa.ArrowInvalid, OSError) as error:
            raise LinkError(f"the answer from {response.url.host} was cut short") from error
        if "failure" in notes:
            raise error_of(msgspec.convert(notes["failure"], Failure))
        if "end" in notes:
            return
        yield arrays, notes
