"""Columns: NumPy arrays that are stored small and joined without losing a digit."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import msgspec
import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]

EXACT_IN_FLOAT = 2**53
_INTEGER_RANGES = [
    (np.dtype(code), int(np.iinfo(code).min), int(np.iinfo(code).max))
    for code in ("u1", "i1", "u2", "i2", "u4", "i4")
]
_WORTH_SHRINKING = 24  # below this many values, looking costs more than it saves


def objects(values: Sequence[Any]) -> Array:
    """A one-dimensional column of Python objects, tuples included."""
    return np.fromiter(values, object, len(values))


def as_objects(column: Array) -> Array:
    """The same values as Python objects; the rows of a 2-D column become tuples."""
    return objects(list(map(tuple, column.tolist()))) if column.ndim > 1 else column.astype(object)


def repeated(value: Any, length: int) -> Array:
    """A read-only column that holds one value, and takes no room."""
    one = objects([value]) if value is None or isinstance(value, str) else np.array([value])
    return _spread(one, (length, *one.shape[1:]))


def _spread(one: Array, shape: tuple[int, ...]) -> Array:
    # np.broadcast_to, at a tenth of its cost.
    column = np.ndarray(shape, one.dtype, one, strides=(0, *one.strides[1:]))
    column.flags.writeable = False
    return column


def narrow(column: Array) -> Array:
    """Wide signed integers in the narrowest type that holds them; anything else as it is."""
    if column.dtype.kind != "i" or column.itemsize < 4 or not column.size:
        return column
    column = np.ascontiguousarray(column)
    low, high = int(column.min()), int(column.max())
    for dtype, lowest, highest in _INTEGER_RANGES:
        if lowest <= low and high <= highest:
            return column.astype(dtype)
    return column


def concatenate(columns: Sequence[Array], *, keep_kinds: bool = False) -> Array:
    """Join columns in a common type, or as Python objects where none holds them all exactly.

    With `keep_kinds`, booleans, integers and floats are never turned into one another.
    """
    if len(columns) == 1:
        return columns[0]
    forms = {(column.dtype, column.shape[1:]) for column in columns}
    if len(forms) == 1 or _share_a_type(columns, keep_kinds):
        return np.concatenate(columns)
    return np.concatenate([as_objects(column) for column in columns])


def shared_out(rows: Array, lengths: Sequence[int]) -> tuple[list[Array], Array]:
    """Positions in pieces laid end to end, as each piece's own; and the order to restore."""
    firsts, by_position = np.cumsum([0, *lengths]), rows.argsort(kind="stable")
    rising, order = rows[by_position], np.empty_like(by_position)
    order[by_position] = np.arange(len(rows))
    ends = rising.searchsorted(firsts).tolist()
    return [rising[a:b] - first for first, a, b in zip(firsts, ends, ends[1:], strict=False)], order


def _share_a_type(columns: Sequence[Array], keep_kinds: bool) -> bool:
    kinds = {column.dtype.kind.replace("u", "i") for column in columns}
    if "O" in kinds or len({column.shape[1:] for column in columns}) > 1:
        return False
    if np.result_type(*{column.dtype for column in columns}).kind != "f":
        return not (keep_kinds and len(kinds) > 1)
    if keep_kinds or "f" not in kinds:
        return kinds == {"f"}
    integers = (column for column in columns if column.dtype.kind in "iu" and column.size)
    return all(c.min() >= -EXACT_IN_FLOAT and c.max() <= EXACT_IN_FLOAT for c in integers)


class Encoded(msgspec.Struct, array_like=True):
    """A column as bytes. `data` holds one row when all rows are the same."""

    dtype: str
    shape: tuple[int, ...]
    data: bytes
    constant: bool = False


def encode(column: Array, *, shrink: bool = False) -> Encoded:
    """With `shrink`, look for a narrower type and for a constant."""
    constant = column.strides[0] == 0 and len(column) > 1 and column.size > 0
    if shrink and column.size >= _WORTH_SHRINKING and not constant and column.dtype != object:
        # Bytes, not values: NaN must equal itself, and -0.0 must not equal 0.0.
        if (first := column[:1].tobytes()) == column[-1:].tobytes():
            constant = column.tobytes() == first * len(column)
        column = column if constant else narrow(column)
    rows = column[:1] if constant else column
    if column.dtype == object:
        return Encoded("O", column.shape, _encode_objects(rows.tolist()), constant)
    return Encoded(column.dtype.str, column.shape, rows.tobytes(), constant)


def _encode_objects(values: list[Any]) -> bytes:
    """The values; or, for text that repeats, each text once and a number for each row."""
    if len(values) >= _WORTH_SHRINKING and set(map(type, values)) == {str}:
        numbers = {text: number for number, text in enumerate(dict.fromkeys(values))}
        if len(numbers) < len(values) / 2:
            codes = np.fromiter(map(numbers.__getitem__, values), np.int64, len(values))
            return msgspec.msgpack.encode((list(numbers), encode(codes, shrink=True)))
    return msgspec.msgpack.encode((values, None))


def decode(encoded: Encoded) -> Array:
    shape = (1, *encoded.shape[1:]) if encoded.constant else encoded.shape
    if encoded.dtype == "O":
        values, codes = msgspec.msgpack.decode(encoded.data, type=tuple[list[Any], Encoded | None])
        rows = objects([tuple(value) if type(value) is list else value for value in values])
        rows = rows if codes is None else rows[decode(codes)]
    elif encoded.dtype[1:2] in ("b", "i", "u", "f", "c") and encoded.dtype[2:].isdecimal():
        rows = np.ndarray(shape, encoded.dtype, encoded.data)
    else:  # NumPy would as readily take the bytes for pointers
        raise ValueError(f"a column cannot have the type {encoded.dtype!r}")
    if rows.shape != shape:
        raise ValueError(f"a column of shape {shape} holds {len(rows)} rows")
    return _spread(rows, encoded.shape) if encoded.constant else rows
