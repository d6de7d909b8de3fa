"""Tag values: their types, their limits, and their columns."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from empress.core.columns import EXACT_IN_FLOAT, Array, objects
from empress.core.errors import UsageError

TagType: TypeAlias = Literal["none", "bool", "number", "text", "bytes", "sequence"]
TagValue: TypeAlias = bool | int | float | str | bytes | tuple[int | float, ...] | None

MAX_VALUE_BYTES = 64 * 1024
MAX_SEQUENCE_LENGTH = 256


def typed(name: str, value: Any) -> tuple[TagType, TagValue]:
    """A value's tag type, and the value as plain Python."""
    if type(value) is tuple and len(value) <= MAX_SEQUENCE_LENGTH:
        return "sequence", tuple([_number(name, item) for item in value])
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biufSU":
        _check_length(name, value.size)
        value = value.tolist()
    if value is None:
        return "none", None
    if isinstance(value, bool):
        return "bool", value
    if isinstance(value, int | float):
        return "number", _number(name, value)
    if isinstance(value, str):
        try:
            _check_size(name, value.encode())
        except UnicodeEncodeError:
            raise UsageError(f'the text of tag "{name}" is not valid Unicode') from None
        return "text", str.__str__(value)  # a subclass, such as an enum, as its plain text
    if isinstance(value, bytes | bytearray):
        _check_size(name, value)
        return "bytes", bytes(value)
    if isinstance(value, list | tuple | range):
        _check_length(name, len(value))
        return "sequence", tuple([_number(name, item) for item in value])
    raise _unsupported(name, value)


def converter(name: str, kind: type) -> Callable[[Any], TagValue] | None:
    """`typed`'s value for further values of one Python type, by the shortest way."""
    if kind in (float, np.float64, np.float32):
        return float
    if kind in (bool, np.bool_):
        return bool
    if kind is str:
        return lambda v: v if v.isascii() and len(v) <= MAX_VALUE_BYTES else typed(name, v)[1]
    if kind in (int, tuple, list, np.int64):
        return lambda value: typed(name, value)[1]
    return None


def _number(name: str, value: Any) -> int | float:
    if type(value) is int and -(2**63) <= value < 2**64:
        return value
    if isinstance(value, float | np.floating):
        return float(value)
    if not isinstance(value, int | np.integer | np.bool_):
        raise _unsupported(name, value)
    if not -(2**63) <= int(value) < 2**64:
        raise UsageError(f'an integer of tag "{name}" does not fit 64 bits')
    return int(value)


def _check_size(name: str, data: bytes | bytearray) -> None:
    if len(data) > MAX_VALUE_BYTES:
        raise UsageError(
            f'the value of tag "{name}" takes {len(data)} bytes, over the limit of '
            f"{MAX_VALUE_BYTES}; write large data as a variable"
        )


def _check_length(name: str, length: int) -> None:
    if length > MAX_SEQUENCE_LENGTH:
        raise UsageError(
            f'the value of tag "{name}" has {length} numbers, over the limit of '
            f"{MAX_SEQUENCE_LENGTH}; write large data as a variable"
        )


def _unsupported(name: str, value: Any) -> UsageError:
    return UsageError(
        f'tag "{name}" cannot hold a {type(value).__name__} there; a value is None, a bool, '
        "an int, a float, a str, bytes, or a short flat sequence of numbers"
    )


def wrong_type(name: str, known: TagType, given: TagType) -> str:
    return (
        f'tag "{name}" has the type {known}, fixed by its first use, and cannot take a value '
        f"of type {given}; convert the value, or use another name"
    )


def value_column(tag_type: TagType, values: Sequence[Any]) -> Array:
    """The values of one tag as a column that loses nothing."""
    if tag_type == "bool":
        return np.array(values, bool)
    if tag_type == "sequence":
        return objects(list(map(tuple, values)))
    if tag_type != "number":
        return objects(values)
    kinds = set(map(type, values))
    if int not in kinds:
        return np.array(values, np.float64)
    integers = values if kinds == {int} else [value for value in values if type(value) is int]
    low, high = min(integers), max(integers)
    if kinds == {int} and (high < 2**63 or low >= 0):
        return np.array(values, np.int64 if high < 2**63 else np.uint64)
    if low >= -EXACT_IN_FLOAT and high <= EXACT_IN_FLOAT:
        return np.array(values, np.float64)
    return objects(values)
