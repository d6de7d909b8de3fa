"""What stands in for missing cells. Floats have NaN; other types need a value that is not used."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from empress.core.columns import Array
from empress.core.errors import UsageError
from empress.interop.fields import Field, Readable


def has_gaps(run: Readable, field: Field, steps: Sequence[int]) -> bool:
    """Whether any cell of the hull, at any of the steps, is absent, unwritten or masked."""
    if any(field.readable(step) != field.hull for step in steps):
        return True
    if field.is_stitched:
        return bool(_chunks(run, field)["masked"].any())
    chunks = _chunks(run, field)  # those of one step never overlap
    return int((chunks["cells"] - chunks["masked"]).sum()) < field.hull.size * len(steps)


def value_range(run: Readable, field: Field) -> tuple[int, int]:
    """Of an integer variable, from its statistics."""
    chunks = _chunks(run, field)
    known = chunks[chunks["cells"] > chunks["masked"]]
    ends = [int(end(known[name])) for name, end in (("min", np.min), ("max", np.max)) if known]
    if field.is_stitched:
        ends.append(int(run.variables[field.name].fill))
    return min(ends, default=0), max(ends, default=0)


def marker(run: Readable, field: Field, given: Any = None) -> Array:
    """A value that no cell has, in the variable's type, or in a wider one if it uses both ends."""
    dtype = field.dtype
    if given is not None:
        return _checked(field, given)
    if dtype.kind in "fc":
        return np.array(np.nan, dtype)
    if dtype.kind == "b":
        return np.array(-1, np.int8)
    limits, (low, high) = np.iinfo(dtype), value_range(run, field)
    if dtype.kind == "i" and low > limits.min:
        return np.array(limits.min, dtype)
    if high < limits.max:
        return np.array(limits.max, dtype)
    if dtype.itemsize < 8:
        wider = np.dtype(f"i{2 * dtype.itemsize}")
        return np.array(np.iinfo(wider).min, wider)
    if low > limits.min:
        return np.array(limits.min, dtype)
    raise UsageError(
        f'"{field.name}" has missing cells, and uses both ends of {dtype}; '
        "give fill= a value to stand in for them"
    )


def _chunks(run: Readable, field: Field) -> Any:
    return run.chunks(field.name, steps=None if field.is_stitched else list(field.bounds))


def _checked(field: Field, given: Any) -> Array:
    value = np.asarray(given if np.isscalar(given) else None)
    if value.dtype.kind in ("biufc" if field.dtype.kind == "c" else "biuf"):
        with np.errstate(all="ignore"):
            typed = value.astype(field.dtype)
        if field.dtype.kind in "fc" or typed.item() == value.item():
            return typed
    raise UsageError(f'fill={given!r} is not a value of {field.dtype}, the type of "{field.name}"')
