"""The array that a read returns."""

import functools
import math
import os
from typing import Any

import numpy as np

from empress.core.columns import Array
from empress.core.errors import UnwrittenError, UsageError
from empress.core.text import size_text
from empress.query.cover import Cover
from empress.query.gather import gather
from empress.query.mosaic import Mosaic
from empress.storage.datareader import OpenFiles


def read_box(
    var: str, cover: Cover, mosaic: Mosaic, out: Any, fill: Any, files: OpenFiles
) -> Array:
    """A masked array if the box holds masked cells, unless `fill` or `out` is given."""
    dtype, what = np.dtype(cover.dtype), f'"{var}" at step {cover.step}'
    fill = None if fill is None else _checked_fill(what, fill, dtype)
    result = _allocated(what, cover.shape, dtype) if out is None else _checked_out(what, out, cover)
    # Integer indices dropped some axes; as axes of length 1 they need no copy.
    mask = gather(mosaic, cover.box, np.asarray(result).reshape(cover.box.shape), fill, what, files)
    if mask is None or not mask.any():
        return result
    if out is None:
        return np.ma.MaskedArray(result, mask.reshape(cover.shape))
    if dtype.kind not in "fc":
        raise UnwrittenError(f"{what} has masked cells, which out= cannot show; pass fill=... too")
    return result


@functools.cache
def memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _allocated(what: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    size_bytes = math.prod(shape) * dtype.itemsize
    try:
        if size_bytes <= memory_bytes():
            return np.empty(shape, dtype)
    except MemoryError:
        pass
    raise UsageError(
        f"this box of {what} takes {size_text(size_bytes)}, more than fits in memory; "
        "read smaller boxes, or pass out= an np.memmap"
    )


def _checked_out(what: str, out: Any, cover: Cover) -> Array:
    if not isinstance(out, np.ndarray) or not out.flags.writeable:
        raise UsageError("out= must be a writable NumPy array")
    if out.shape != cover.shape or out.dtype != cover.dtype:
        raise UsageError(
            f"this box of {what} is {cover.dtype} of shape {cover.shape}, "
            f"but out= is {out.dtype} of shape {out.shape}"
        )
    return out


def _checked_fill(what: str, fill: Any, dtype: np.dtype[Any]) -> Array:
    given = np.asarray(None if isinstance(fill, list | tuple) else fill)
    if not given.ndim and given.dtype.kind in ("biufc" if dtype.kind == "c" else "biuf"):
        with np.errstate(all="ignore"):
            typed = given.astype(dtype)
        if dtype.kind in "fc" or typed.item() == given.item():
            return typed
    raise UsageError(f"fill={fill!r} is not a value of {dtype}, the type of {what}")
