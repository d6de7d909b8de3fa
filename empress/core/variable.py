"""Variables: what the catalog knows about an array, and which arrays it accepts."""

import re
from typing import Any

import msgspec
import numpy as np

from empress.core.box import Box, Index
from empress.core.columns import Array
from empress.core.coordinates import Coordinate
from empress.core.errors import ConflictError, UsageError

MAX_NAME_BYTES = 1024
MAX_AXES = 16

# Joiners and wide spaces are not "printable" to Python, but real words and emoji have them.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class Variable(msgspec.Struct, frozen=True, omit_defaults=True):
    """A variable's type and number of axes hold for the whole run; its shape may change.

    The type is `provisional` until a block has cells: that of an empty one is often an accident.
    """

    dtype: str
    ndim: int
    shape: Index | None = None
    provisional: bool = False
    summary: bool = False  # only its statistics are kept
    bounds: Box | None = None  # if stitched: of all that was handed over, up to this step


class Definition(msgspec.Struct, frozen=True, omit_defaults=True):
    """What `define` said about a variable. Whatever is None is left to its first write."""

    dtype: str | None = None
    shape: Index | None = None
    units: str | None = None
    compression: str | None = None
    axes: tuple[Coordinate, ...] | None = None
    fill: str | None = None  # marks a stitched variable; little-endian hex, which keeps every bit

    @property
    def fill_value(self) -> Array:
        """What a stitched variable's cells hold until they are written, without axes."""
        assert self.fill is not None
        stored = np.dtype(self.dtype).newbyteorder("<")
        return np.frombuffer(bytes.fromhex(self.fill), stored).astype(self.dtype).reshape(())

    def updated(self, newer: "Definition") -> "Definition":
        given = {k: v for k, v in msgspec.structs.asdict(newer).items() if v is not None}
        return msgspec.structs.replace(self, **given)


def check_name(name: Any, what: str) -> str:
    """Any printable text can name a run, a variable or a tag."""
    if not isinstance(name, str) or not name:
        raise UsageError(f"the name of a {what} must be non-empty text, not {name!r}")
    if not name.isprintable() and _CONTROL.search(name):
        raise UsageError(f"the name of a {what} must be printable, and {name!r} is not")
    if len(name.encode()) > MAX_NAME_BYTES:
        raise UsageError(f'the {what} name "{name[:40]}..." is over {MAX_NAME_BYTES} bytes long')
    return str(name)


def stored_dtype(dtype: Any, var: str) -> np.dtype[Any]:
    """The native form of a supported type."""
    try:
        parsed = np.dtype(dtype)
    except (TypeError, ValueError):
        raise UsageError(f'the dtype {dtype!r} of "{var}" is not one that NumPy knows') from None
    if parsed.kind not in "biufc" or parsed.itemsize > (16 if parsed.kind == "c" else 8):
        raise UsageError(
            f'"{var}" has the unsupported dtype {parsed}; use bool, an integer type, '
            "float16, float32, float64, complex64 or complex128"
        )
    return np.dtype(parsed.name)


def checked_fill(what: str, fill: Any, dtype: np.dtype[Any]) -> Array:
    given = np.asarray(None if isinstance(fill, list | tuple) else fill)
    if not given.ndim and given.dtype.kind in ("biufc" if dtype.kind == "c" else "biuf"):
        with np.errstate(all="ignore"):
            typed = given.astype(dtype)
        if dtype.kind in "fc" or typed.item() == given.item():
            return typed
    raise UsageError(f"fill={fill!r} is not a value of {dtype}, the type of {what}")


def stitched_as(
    var: str, definition: Definition, stitch: Any, fill: Any, *, is_written: bool
) -> Definition:
    """`definition` after `define(stitch=..., fill=...)`. Neither can ever change."""
    was_stitched = definition.fill is not None
    if stitch is not None and not isinstance(stitch, bool | np.bool_):
        raise UsageError(f'stitch= for "{var}" is True or False, not {stitch!r}')
    if stitch is not None and stitch != was_stitched and (was_stitched or is_written):
        kind = "stitched" if was_stitched else "not stitched"
        raise UsageError(f'"{var}" is {kind} in this run, and must stay so; use another name')
    if not stitch and not was_stitched:
        if fill is not None:
            raise UsageError(f'fill= is for stitched variables; give "{var}" stitch=True too')
        return definition
    if definition.dtype is None:
        raise UsageError(f'the stitched variable "{var}" needs a dtype, such as dtype="i4"')
    if fill is None and was_stitched:
        return definition
    value = checked_fill(f'"{var}"', 0 if fill is None else fill, np.dtype(definition.dtype))
    text = value.astype(value.dtype.newbyteorder("<")).tobytes().hex()
    if was_stitched and text != definition.fill:
        raise UsageError(
            f'"{var}" has the fill value {definition.fill_value}, which cannot become {fill!r}: '
            "that would change what its steps read"
        )
    return msgspec.structs.replace(definition, fill=text)


def mixed_kinds(name: str, summary: bool) -> str:
    had, other = ("summarize", "write") if summary else ("write", "summarize")
    return (
        f'"{name}" was given to {had} in this run, and cannot go to {other} too; use another name'
    )


def check_same_type(name: str, known: Variable, new: Variable) -> None:
    """Refuse a variable whose type or number of axes differs from what the run holds."""
    if known.summary != new.summary:
        raise ConflictError(mixed_kinds(name, known.summary))
    if known.ndim != new.ndim or (known.dtype != new.dtype and not known.provisional):
        raise ConflictError(
            f'"{name}" is {known.dtype} with {known.ndim} axes in this run, '
            f"not {new.dtype} with {new.ndim}; convert the block, or use another name"
        )
