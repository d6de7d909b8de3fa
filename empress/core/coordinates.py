"""Physical coordinates: named axes with units, and boxes given in those units."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from empress.core.box import HIGHEST, LOWEST, Axis, Interval, Region
from empress.core.columns import Array
from empress.core.errors import UsageError, unknown

MAX_POINTS = 2**18

_SLACK = 1e-6  # of a cell, so that 0.3 finds the point at 0.1 * 3


class Coordinate(Struct, frozen=True, omit_defaults=True):
    """One axis. Index i lies at `points[i]`, or else at `origin + i * spacing`."""

    name: str
    units: str | None = None
    origin: float = 0.0
    spacing: float = 1.0
    points: tuple[float, ...] | None = None

    def at(self, index: Any) -> Array:
        """The coordinates of some indices."""
        if self.points is None:
            return self.origin + np.asarray(index) * self.spacing
        return np.array(self.points)[index]

    def position(self, value: float) -> float:
        """The fractional index of a coordinate. Beyond the points, the end cells' widths go on."""
        if self.points is None:
            return (value - self.origin) / self.spacing
        if len(self.points) == 1:
            return 0.0 if value == self.points[0] else math.copysign(1, value - self.points[0])
        sign = 1 if self.points[1] > self.points[0] else -1
        cell = int(np.searchsorted(sign * np.array(self.points), sign * value))
        cell = min(max(cell - 1, 0), len(self.points) - 2)
        return cell + (value - self.points[cell]) / (self.points[cell + 1] - self.points[cell])

    def __repr__(self) -> str:
        where = f"from {self.origin:g} by {self.spacing:g}"
        if self.points is not None:
            where = f"at {len(self.points)} points from {self.points[0]:g} to {self.points[-1]:g}"
        return f"<{self.name} {where}{' ' + self.units if self.units else ''}>"


def coordinates(
    var: str, names: Any, units: Any, origin: Any, spacing: Any, points: Any
) -> tuple[Coordinate, ...] | None:
    """The axes that `define` was given. `points` maps the names of uneven axes to arrays."""
    if names is None:
        if any(given is not None for given in (units, origin, spacing, points)):
            raise UsageError(f'the coordinates of "{var}" need axes=, such as ("x", "y", "z")')
        return None
    names = (names,) if isinstance(names, str) else tuple(names) if np.iterable(names) else (names,)
    if not all(isinstance(n, str) and n and n.isprintable() for n in names) or len(
        set(names)
    ) < len(names):
        raise UsageError(f'the axes of "{var}" need distinct names, not {names!r}')
    if not isinstance(points := {} if points is None else points, Mapping):
        raise UsageError(f'the coords of "{var}" map names of axes to arrays, as in {{"x": x}}')
    for name in points.keys() - set(names):
        raise unknown("axis", name, names, f'"{var}"')

    def each(what: str, given: Any, default: Any, kind: Any) -> list[Any]:
        found = (
            list(given)
            if np.iterable(given) and not isinstance(given, str)
            else [given] * len(names)
        )
        found = [default if value is None else value for value in found]
        if len(found) != len(names) or not all(isinstance(value, kind) for value in found):
            raise UsageError(
                f'"{var}" has {len(names)} named axes, which {what}={given!r} does not fit'
            )
        return found

    axes = tuple(
        Coordinate(
            str(name),
            unit and str(unit),
            float(first),
            float(step),
            _points(var, name, points.get(name)),
        )
        for name, unit, first, step in zip(
            names,
            each("axis_units", units, None, str | None),
            each("origin", origin, 0, numbers.Real),
            each("spacing", spacing, 1, numbers.Real),
            strict=True,
        )
    )
    if not all(math.isfinite(axis.origin + axis.spacing) and axis.spacing for axis in axes):
        raise UsageError(f'the origin and spacing of "{var}" must be finite, and no spacing zero')
    return axes


def _points(var: str, name: str, given: Any) -> tuple[float, ...] | None:
    if given is None:
        return None
    try:
        points = np.asarray(given, np.float64)
    except (TypeError, ValueError):
        points = np.empty(0)
    steps = np.diff(points.ravel()) if np.isfinite(points).all() else np.zeros(1)
    if (
        points.ndim != 1
        or not 0 < len(points) <= MAX_POINTS
        or not (all(steps > 0) or all(steps < 0))
    ):
        raise UsageError(
            f'the coordinates of axis "{name}" of "{var}" must be 1 to {MAX_POINTS} finite '
            "numbers that all rise or all fall"
        )
    return tuple(points.tolist())


def check_fit(var: str, axes: Sequence[Coordinate] | None, ndim: int, shape: Any) -> None:
    if axes is None:
        return
    if len(axes) != ndim:
        raise UsageError(f'"{var}" has {ndim} axes, but {len(axes)} are named')
    for axis, length in zip(axes, shape or (), strict=False):
        if axis.points is not None and len(axis.points) != length:
            raise UsageError(
                f'axis "{axis.name}" of "{var}" has {length} cells, '
                f"but {len(axis.points)} coordinates"
            )


def names_axes(region: Region, axes: Sequence[Coordinate] | None) -> bool:
    """Whether a variable has all the axes that a box in physical units names."""
    return {interval.axis for interval in region.physical} <= {axis.name for axis in axes or ()}


def in_indices(region: Region, var: str, axes: Sequence[Coordinate] | None, shaped: bool) -> Region:
    """A range takes the points from one end to the other, both included; a number, the nearest."""
    if not region.physical:
        return region
    if axes is None:
        raise UsageError(f'the box {region} names axes, but "{var}" has none; define it with axes=')
    intervals = {interval.axis: interval for interval in region.physical}
    for name in intervals.keys() - {axis.name for axis in axes}:
        raise unknown("axis", name, [axis.name for axis in axes], f'"{var}"')
    return Region(tuple(_indices(var, axis, intervals.get(axis.name), shaped) for axis in axes))


def _indices(var: str, axis: Coordinate, interval: Interval | None, shaped: bool) -> Axis:
    if interval is None:
        return Axis()
    low, high = sorted(map(axis.position, (interval.low, interval.high)))
    floor, ceiling = 0 if shaped else LOWEST // 2, HIGHEST // 2
    if interval.is_point:
        if not floor - 0.5 <= low < ceiling:
            raise UsageError(f'{axis.name} = {interval.low} lies outside "{var}", with {axis!r}')
        return Axis(index := max(floor, math.floor(low + 0.5)), index + 1, dropped=True)
    start = None if low == -math.inf else math.ceil(min(max(low - _SLACK, floor), ceiling))
    stop = None if high == math.inf else math.floor(min(max(high + _SLACK + 1, floor), ceiling))
    return Axis(start, stop)
