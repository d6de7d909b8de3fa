"""Columns as Arrow arrays, a page at a time, without rounding an integer.

A page's `Piece` says what kinds of value it holds. The kinds of all pages settle the column's
type, which therefore does not depend on where the pages were cut.
"""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from empress.core.columns import EXACT_IN_FLOAT, Array, objects
from empress.core.table import Table
from empress.query.sql_tables import INDEX, INTEGER, NATIVE, REAL, TEXT, WHOLE

ANY_INTEGER = pa.decimal128(20, 0)  # holds both int64 and uint64

_FIXED = {TEXT: pa.string(), INTEGER: pa.int64(), REAL: pa.float64(), INDEX: pa.list_(pa.int64())}
_INTEGERS = {"integer", "negative", "wide"}  # a wide one is 2**63 or more
_ALONE = {
    "float32": pa.float32(),
    "bool": pa.bool_(),
    "text": pa.string(),
    "bytes": pa.binary(),
    "sequence": pa.list_(pa.float64()),
}
_KINDS = {
    type(None): "none",
    bool: "bool",
    int: "integer",
    float: "float64",
    str: "text",
    bytes: "bytes",
    tuple: "sequence",
}
_TAG_TYPES = {**_KINDS, int: "number", float: "number"}


class Piece(NamedTuple):
    """`inexact` marks values that are NULL in `array` because its type would round them."""

    array: Any
    kinds: frozenset[str] = frozenset()
    inexact: Array | None = None


def arrow_type(declared: str, kinds: Iterable[str]) -> Any:
    if declared in _FIXED:
        return _FIXED[declared]
    found = set(kinds)
    if declared == WHOLE or (found and found <= _INTEGERS):
        if "wide" in found:
            return ANY_INTEGER if "negative" in found else pa.uint64()
        return pa.int64()
    return _ALONE.get(found.pop(), pa.float64()) if len(found) == 1 else pa.float64()


def piece(page: Table, name: str, declared: str) -> Piece:
    """Text is a dictionary here, and NaN is NULL."""
    if not len(page):
        return Piece(pa.array([], arrow_type(declared, ())))
    if declared == NATIVE:
        return _native(_values(page, name), _dtypes(page) if name != "value" else set())
    if declared == WHOLE:
        return _native(_whole(page, name.removesuffix("_int")), set())
    if name == "type":
        return Piece(_text(objects([_TAG_TYPES[type(v)] for v in page["value"].tolist()])))
    if name == "value_text":
        return Piece(_text(objects(list(map(_as_text, page["value"].tolist())))))
    column = page[name]
    if declared == TEXT:
        return Piece(_text(column))
    if column.ndim > 1:
        offsets = np.arange(len(column) + 1) * column.shape[1]
        return Piece(pa.ListArray.from_arrays(offsets, column.ravel()))
    return Piece(pa.array(np.ascontiguousarray(column), from_pandas=True).cast(_FIXED[declared]))


def conformed(part: Piece, wanted: Any) -> Piece:
    """The piece in the type of its whole column. What has no form in that type is NULL."""
    array, kind = part.array, part.array.type
    if kind == wanted:
        return part
    is_number = pa.types.is_primitive(kind) or kind == ANY_INTEGER
    if array.null_count == len(array) or (wanted == pa.float64() and not is_number):
        return part._replace(array=pa.nulls(len(array), wanted))
    if wanted == pa.float64() and not _INTEGERS.isdisjoint(part.kinds):
        return _doubles(array.to_pylist(), part.kinds)
    return part._replace(array=array.cast(wanted))


def _starts(column: Array) -> Array:
    """Where each stretch of equal values begins. Names come in long ones."""
    if column.strides[0] == 0:
        return np.zeros(1, np.int64)
    return np.flatnonzero(np.append(True, column[1:] != column[:-1]))


def _text(column: Array) -> Any:
    starts = _starts(column)
    texts = [None if text is None else str(text) for text in column[starts]]
    stretches = pa.array(texts, pa.string()).dictionary_encode()
    return stretches.take(np.repeat(np.arange(len(starts)), np.diff(starts, append=len(column))))


def _dtypes(page: Table) -> set[str]:
    return set(page["dtype"][_starts(page["dtype"])])


def _values(page: Table, name: str) -> Array:
    """A masked chunk of integers shows NaN, which must not make its column one of floats."""
    column = page[name]
    if name == "value" or column.dtype != object:
        return column
    return objects([None if value != value else value for value in column.tolist()])


def _native(column: Array, dtypes: set[str]) -> Piece:
    if column.dtype.kind == "f":
        kind = "float64" if column.itemsize == 8 else "float32"
        # NumPy joins float32 and small integers as float32, but other pages may keep them apart.
        mixed = any(dtype.startswith(("int", "uint", "bool")) for dtype in dtypes)
        kind = "float64" if mixed else kind
        array = pa.array(np.ascontiguousarray(column, kind), from_pandas=True)
        return Piece(array, frozenset([kind]))
    if column.dtype == bool:
        return Piece(pa.array(np.ascontiguousarray(column)), frozenset(["bool"]))
    if column.dtype != object:
        kinds = _range(column.min(), column.max())
        array = pa.array(np.ascontiguousarray(column)).cast(arrow_type(NATIVE, kinds))
        part = Piece(array, kinds)
        if "bool" in dtypes:
            return conformed(part, pa.float64())._replace(kinds=kinds | {"bool"})
        return part
    values = column.tolist()
    kinds = frozenset(_KINDS[kind] for kind in set(map(type, values))) - {"none"}
    if integers := [value for value in values if type(value) is int]:
        kinds |= _range(min(integers), max(integers))
    if (wanted := arrow_type(NATIVE, kinds)) == pa.float64():
        return _doubles(values, kinds)
    if kinds != {"sequence"}:
        return Piece(pa.array(values, wanted), kinds)
    inexact = np.array([any(map(_is_inexact, value or ())) for value in values])
    lists = [
        None if lost or value is None else list(map(float, value))
        for value, lost in zip(values, inexact, strict=True)
    ]
    return Piece(pa.array(lists, wanted), kinds, inexact if inexact.any() else None)


def _range(low: Any, high: Any) -> frozenset[str]:
    found = {"integer": True, "negative": int(low) < 0, "wide": int(high) >= 2**63}
    return frozenset(kind for kind, holds in found.items() if holds)


def _is_inexact(value: Any) -> bool:
    return not isinstance(value, float) and abs(value) > EXACT_IN_FLOAT


def _doubles(values: list[Any], kinds: frozenset[str]) -> Piece:
    numbers = [np.nan if isinstance(v, str | bytes | tuple | None) else v for v in values]
    inexact = np.fromiter(map(_is_inexact, numbers), bool, len(numbers))
    doubles = np.array(numbers, np.float64)
    doubles[inexact] = np.nan
    return Piece(pa.array(doubles, from_pandas=True), kinds, inexact if inexact.any() else None)


def _whole(page: Table, name: str) -> Array:
    """The values that are whole numbers, of an integer variable or of a tag; None for others."""
    column = page[name]
    if name == "value":
        chosen = np.full(len(page), column.dtype != bool)
    else:
        integral = [dtype for dtype in _dtypes(page) if dtype.startswith(("int", "uint"))]
        chosen = np.isin(page["dtype"], integral)
    if chosen.all() and column.dtype.kind in "iu":
        return column
    found = np.full(len(page), None)
    found[chosen] = objects(list(map(_as_integer, column[chosen].tolist())))
    return found


def _as_integer(value: Any) -> int | None:
    if type(value) is float and value.is_integer() and abs(value) <= EXACT_IN_FLOAT:
        return int(value)
    return value if type(value) is int else None


def _as_text(value: Any) -> str | None:
    """Whatever is not a number: text, bytes in hexadecimal, a sequence as JSON, and NaN."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.hex()
    return json.dumps(value) if isinstance(value, tuple) or value != value else None
