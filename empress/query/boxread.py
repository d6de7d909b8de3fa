"""The array that a read returns."""

import functools
import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from empress.core.columns import Array
from empress.core.errors import UnwrittenError, UsageError
from empress.core.text import size_text
from empress.core.variable import checked_fill
from empress.query.cover import Cover
from empress.query.gather import gather
from empress.query.patchwork import Patchwork
from empress.query.route import Route
from empress.storage.datareader import OpenFiles


def read_box(
    var: str, cover: Cover, route: Route | Patchwork, out: Any, fill: Any, files: OpenFiles
) -> Array:
    def assemble(target: Array, fill: Any) -> Array | None:
        if isinstance(route, Patchwork):  # stitched, so every cell has a value
            route.paint(target, files)
            return None
        return gather(route, target, fill, f'"{var}" at step {cover.step}', files)

    return assembled(var, cover, out, fill, assemble)


def assembled(
    var: str, cover: Cover, out: Any, fill: Any, assemble: Callable[[Array, Any], Array | None]
) -> Array:
    """A masked array if `assemble` finds masked cells, unless `fill` or `out` is given."""
    dtype, what = np.dtype(cover.dtype), f'"{var}" at step {cover.step}'
    fill = None if fill is None else checked_fill(what, fill, dtype)
    result = _allocated(what, cover.shape, dtype) if out is None else _checked_out(what, out, cover)
    # Integer indices dropped some axes; as axes of length 1 they need no copy.
    mask = assemble(np.asarray(result).reshape(cover.box.shape), fill)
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
