"""Checking a block against its variable: its type, its axes, and where it lies."""

from typing import Any

import numpy as np

from empress.core.box import HIGHEST, Index, as_index
from empress.core.columns import Array
from empress.core.errors import UsageError
from empress.core.variable import MAX_AXES, stored_dtype


def as_shape(shape: Any, var: str) -> Index:
    index = as_index(shape, f'the shape of "{var}"')
    if min(index, default=0) < 0 or len(index) > MAX_AXES:
        raise UsageError(
            f'the shape {index} of "{var}" needs no negative length, and at most {MAX_AXES} axes'
        )
    return index


def as_block(var: str, block: Any) -> tuple[Array, Array | None]:
    """The values as a plain array, and their mask if any cell is masked."""
    try:
        values = np.asarray(block)
    except (TypeError, ValueError) as error:
        raise UsageError(f'the block of "{var}" is not an array: {error}') from None
    stored_dtype(values.dtype, var)
    if isinstance(block, np.ndarray) and type(block) is not np.ndarray and np.ma.is_masked(block):
        return values, np.ma.getmaskarray(block)
    return values, None


def converted(
    var: str, values: Array, dtype: np.dtype[Any], *, may_widen: bool, untyped: bool
) -> Array:
    """`values` in the variable's dtype, if no value changes on the way.

    Python's numbers and lists are `untyped`: they may become any type that holds them. An array
    must have the type already, unless `define` has said that the variable is wider.
    """
    if values.dtype.name == dtype.name:
        return values
    if (untyped or (may_widen and np.can_cast(values.dtype, dtype))) and (
        values.dtype.kind != "c" or dtype.kind == "c"
    ):
        with np.errstate(all="ignore"):
            result = values.astype(dtype)
            back = (result if values.dtype.kind == "c" else result.real).astype(values.dtype)
        same_sign = values.dtype.kind == "c" or np.array_equal(values < 0, result.real < 0)
        may_round = untyped and values.dtype.kind in "fc" and dtype.kind in "fc"
        only_rounded = may_round and np.array_equal(np.isinf(values), np.isinf(result))
        if only_rounded or (same_sign and np.array_equal(back, values, equal_nan=True)):
            return result
    raise UsageError(
        f'"{var}" has the dtype {dtype}, and this block has {values.dtype.name}; '
        f'convert it with .astype("{dtype}") if that is what you mean'
    )


def window_start(var: str, ndim: int, start: Any, shape: Index | None) -> Index | None:
    """A stitched window gives its variable no shape, and need not name the axis of its values."""
    if start is None:
        return (0,) * ndim if shape is None else None
    corner = as_index(start, f'the start of a block of "{var}"')
    return (*corner, 0) if len(corner) == ndim - 1 else corner


def placed(var: str, size: Index, start: Any, shape: Index | None) -> tuple[Index, Index | None]:
    """A block's start, and its variable's shape if that is known."""
    if shape is not None and len(shape) != len(size):
        raise UsageError(
            f'"{var}" has the shape {shape}, with {len(shape)} axes, '
            f"but this block of shape {size} has {len(size)}"
        )
    if start is None:
        if shape not in (None, size):
            raise UsageError(
                f'the block of shape {size} is not the whole of "{var}", of shape {shape}; '
                "pass start=(...) to say where it lies, or shape=(...) if the shape has changed"
            )
        return (0,) * len(size), as_shape(size, var)
    corner = as_index(start, f'the start of a block of "{var}"')
    if len(corner) != len(size):
        raise UsageError(
            f'the start {corner} of a block of "{var}" has {len(corner)} axes, '
            f"but the block, of shape {size}, has {len(size)}"
        )
    if len(size) > MAX_AXES:
        raise UsageError(f'"{var}" can have at most {MAX_AXES} axes, not {len(size)}')
    stop = tuple(map(int.__add__, corner, size))
    limits = (HIGHEST,) * len(size) if shape is None else shape
    if (shape is not None and min(corner, default=0) < 0) or any(map(int.__gt__, stop, limits)):
        raise UsageError(
            f'the block from {corner} to {stop} lies outside "{var}", of shape {shape}'
        )
    return corner, shape
