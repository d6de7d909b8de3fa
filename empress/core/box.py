"""Boxes: half-open ranges of global indices, and the ways in which users write them."""

import itertools
import math
import numbers
import operator
from collections.abc import Iterable
from typing import Any, TypeAlias

import msgspec

from empress.core.errors import UsageError

Index: TypeAlias = tuple[int, ...]

LOWEST = -(2**63)
HIGHEST = 2**63 - 1


def as_index(values: Any, what: str) -> Index:
    """`values` as a tuple of signed 64-bit integers. A lone integer names one axis."""
    try:
        many = type(values) in (tuple, list) or (
            isinstance(values, Iterable) and getattr(values, "ndim", 1) > 0
        )
        index = tuple(map(operator.index, values if many else [values]))
    except TypeError:
        raise UsageError(f"{what} must be integers, one for each axis, not {values!r}") from None
    for value in index:
        if not LOWEST <= value <= HIGHEST:
            raise UsageError(f"{what} {index} does not fit signed 64-bit integers")
    return index


class Box(msgspec.Struct, frozen=True):
    """The cells from `start` up to, but not including, `stop`, in global indices."""

    start: Index
    stop: Index

    def __post_init__(self) -> None:
        start, stop = as_index(self.start, "a box's start"), as_index(self.stop, "a box's stop")
        if len(start) != len(stop):
            raise UsageError(f"a box's start {start} and stop {stop} differ in length")
        if any(map(operator.gt, start, stop)):
            raise UsageError(f"a box's start {start} lies beyond its stop {stop}")
        msgspec.structs.force_setattr(self, "start", start)
        msgspec.structs.force_setattr(self, "stop", stop)

    @property
    def shape(self) -> Index:
        return tuple(map(operator.sub, self.stop, self.start))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def slices(self) -> tuple[slice, ...]:
        """This box as an index into the whole array."""
        return tuple(map(slice, self.start, self.stop))

    def hull(self, other: "Box") -> "Box":
        """The smallest box that holds the cells of both."""
        if not (self.size and other.size):
            return self if self.size else other
        start, stop = map(min, self.start, other.start), map(max, self.stop, other.stop)
        return Box(tuple(start), tuple(stop))

    def __str__(self) -> str:
        return f"[{', '.join(map('{}:{}'.format, self.start, self.stop))}]"


class Axis(msgspec.Struct, frozen=True, array_like=True):
    """One axis of a region. None is an open end; `dropped` marks an integer index."""

    start: int | None = None
    stop: int | None = None
    dropped: bool = False


_WHOLE_AXIS = Axis()
_ONLY_SLICES = {slice}


class Interval(msgspec.Struct, frozen=True, array_like=True):
    """Coordinates along a named axis, with both ends included; or one point."""

    axis: str
    low: float
    high: float
    is_point: bool = False

    def __str__(self) -> str:
        return f"{self.axis}={self.low:g}" + ("" if self.is_point else f":{self.high:g}")


class Region(msgspec.Struct, frozen=True):
    """A box as a user gave it, before the variable's shape is known.

    As in NumPy, slices are clipped to the shape and unnamed axes are taken whole.
    A `Box` is `exact`: it names every axis, and is not clipped.
    A dict names axes and gives `physical` coordinates, which `core.coordinates` turns into indices.
    """

    axes: tuple[Axis, ...] = ()
    ellipsis: int | None = None
    exact: bool = False
    physical: tuple[Interval, ...] = ()

    @classmethod
    def of(cls, box: Any) -> "Region":
        if type(box) is tuple and _ONLY_SLICES.issuperset(map(type, box)):
            return cls(tuple(map(_axis, box)))
        if box is None:
            return cls()
        if isinstance(box, Region):
            return box
        if isinstance(box, Box):
            return cls(tuple(map(Axis, box.start, box.stop)), exact=True)
        if isinstance(box, dict):
            return cls(physical=tuple(itertools.starmap(_interval, box.items())))
        axes: list[Axis] = []
        ellipsis = None
        for item in box if isinstance(box, tuple) else (box,):
            if item is Ellipsis and ellipsis is None:
                ellipsis = len(axes)
            else:
                axes.append(_axis(item))
        return cls(tuple(axes), ellipsis)

    @classmethod
    def parse(cls, text: str) -> "Region":
        """Read the command line's form, such as `0:64,:,32` or `x=0.1:0.5,z=2`."""

        def item(part: str) -> Any:
            if part.strip() == "...":
                return Ellipsis
            ends = [int(end) if end.strip() else None for end in part.split(":")]
            return slice(*ends) if len(ends) > 1 else int(part)

        def physical(part: str) -> tuple[str, Any]:
            name, ends = part.rsplit("=", 1)
            found = [float(end) if end.strip() else None for end in ends.split(":")]
            return name.strip(), found if len(found) > 1 else found[0]

        parts = text.strip().strip("[]()").split(",")
        try:
            items = dict(map(physical, parts)) if "=" in text else tuple(map(item, parts))
        except (TypeError, ValueError):
            raise UsageError(
                f'cannot read the box "{text}"; write 0:64,:,32 or x=0.1:0.5,z=2'
            ) from None
        return cls.of(items)

    @property
    def is_negative(self) -> bool:
        return any((axis.start or 0) < 0 or (axis.stop or 0) < 0 for axis in self.axes)

    def fits(self, ndim: int) -> bool:
        return len(self.axes) == ndim if self.exact else len(self.axes) <= ndim

    def expand(self, var: str, ndim: int, shaped: bool) -> tuple[Axis, ...]:
        """One entry for each axis of the variable."""
        if not self.fits(ndim):
            raise UsageError(f'the box {self} has {len(self.axes)} axes, but "{var}" has {ndim}')
        for axis in self.axes:
            if (axis.start or 0) < 0 or (axis.stop or 0) < 0:
                self._check_negative(var, shaped, axis)
        split = len(self.axes) if self.ellipsis is None else self.ellipsis
        return self.axes[:split] + (_WHOLE_AXIS,) * (ndim - len(self.axes)) + self.axes[split:]

    def _check_negative(self, var: str, shaped: bool, axis: Axis) -> None:
        if shaped:
            raise UsageError(
                f'the box {self} has a negative index, which lies outside "{var}": '
                "indices never count from the end"
            )
        if axis.start is not None and axis.stop is not None and axis.start > axis.stop:
            raise UsageError(
                f'a slice of the box {self} starts beyond its stop: "{var}" has no shape, '
                "so a negative index is a coordinate, and never counts from the end"
            )

    def of_sites(self, ndim: int) -> "Region":
        """On a stitched variable even a `Box` may leave out the last axis, a site's values."""
        if self.exact and len(self.axes) == ndim - 1:
            return Region((*self.axes, _WHOLE_AXIS), exact=True)
        return self

    def within(self, var: str, bounds: Box, shaped: bool) -> Box:
        """The cells meant. `bounds` fills the open ends, and limits a variable with a shape."""
        return self.selection(var, bounds, shaped)[0]

    def selection(self, var: str, bounds: Box, shaped: bool) -> tuple[Box, Index]:
        """The cells meant, and the shape that they are read as."""
        start, stop, shape = [], [], []
        axes = self.expand(var, len(bounds.start), shaped)
        for axis, low, high in zip(axes, bounds.start, bounds.stop, strict=True):
            first = low if axis.start is None else axis.start
            last = high if axis.stop is None else axis.stop
            if shaped and (last > high or first > high):
                if axis.dropped or self.exact:
                    raise UsageError(f'the box {self} lies outside "{var}", of shape {bounds.stop}')
                first, last = min(first, high), min(last, high)
            start.append(first)
            stop.append(last if last > first else first)
            if not axis.dropped:
                shape.append(stop[-1] - first)
        return Box(tuple(start), tuple(stop)), tuple(shape)

    def __str__(self) -> str:
        parts = [
            str(axis.start) if axis.dropped else f"{axis.start}:{axis.stop}".replace("None", "")
            for axis in self.axes
        ]
        parts += map(str, self.physical)
        if self.ellipsis is not None:
            parts.insert(self.ellipsis, "...")
        return f"[{', '.join(parts)}]"


def _interval(axis: Any, ends: Any) -> Interval:
    if isinstance(ends, slice) and ends.step is None:
        ends = ends.start, ends.stop
    is_point = not isinstance(ends, tuple | list)
    pair = [ends, ends] if is_point else list(ends)
    if len(pair) == 2 and not is_point:
        pair = [-math.inf if pair[0] is None else pair[0], math.inf if pair[1] is None else pair[1]]
    numeric = len(pair) == 2 and all(isinstance(end, numbers.Real) for end in pair)
    if not isinstance(axis, str) or not numeric or not pair[0] <= pair[1]:
        raise UsageError(
            'a box in physical units maps axes to numbers or rising pairs, as in {"x": (0.1, 0.5), '
            f'"z": 2}}; it cannot hold {axis!r}: {ends!r}'
        )
    return Interval(str(axis), float(pair[0]), float(pair[1]), is_point)


def _axis(item: Any) -> Axis:
    if not isinstance(item, slice):
        index = _coordinate(item)
        return Axis(index, index + 1, dropped=True)
    start, stop = item.start, item.stop
    if type(start) is type(stop) is int and item.step is None and 0 <= start <= stop < HIGHEST:
        return Axis(start, stop)  # the usual case, in a third of the time
    if item.step not in (None, 1):
        raise UsageError(f"a box takes no stride, but has {item}; read the box, then stride that")
    start = None if start is None else _coordinate(start)
    stop = None if stop is None else _coordinate(stop)
    if start is not None and stop is not None and start > stop >= 0:
        raise UsageError(f"the slice {start}:{stop} of a box starts beyond its stop")
    return Axis(start, stop)


def _coordinate(value: Any) -> int:
    if type(value) is int and LOWEST <= value < HIGHEST:
        return value
    try:
        if isinstance(value, bool):  # to NumPy it is a mask, not 0 or 1
            raise TypeError
        index = operator.index(value)
    except TypeError:
        raise UsageError(
            "a box is a tuple of slices and integers, such as np.s_[0:8, :, 3], "
            f"or an empress.Box; it cannot hold {value!r}"
        ) from None
    if not LOWEST <= index < HIGHEST:
        raise UsageError(f"the index {index} does not fit a signed 64-bit integer")
    return index
