"""A variable as VTK sees it: points on a grid of x, y and z, with x varying fastest."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from empress.core.box import Index
from empress.core.columns import Array
from empress.core.coordinates import Coordinate
from empress.interop.dimensions import DIRECTIONS, free_name
from empress.interop.fields import Field, relative
from empress.interop.selection import Selection

_MAX_COMPONENTS = 9
_MAX_EXTENT = 2**31 - 1
_EVENNESS = 1e-4  # of a cell: points that were stored as float32 still count as even


class Line(NamedTuple):
    """The points along x, y or z. `points` is None where they are evenly spaced."""

    length: int = 1
    origin: float = 0.0
    spacing: float = 1.0
    points: tuple[float, ...] | None = None

    def coordinates(self) -> Array:
        even = self.origin + self.spacing * np.arange(self.length)
        return even if self.points is None else np.array(self.points)


Grid = tuple[Line, ...]


class PointArray:
    """Of shape (z, y, x), and a last axis for the components of a vector or a complex number."""

    def __init__(self, selection: Selection, field: Field, name: str) -> None:
        self.field, self.name, self._selection = field, name, selection
        self._directions = _directions(field)
        lines = {way: _line(field, axis) for axis, way in enumerate(self._directions)}
        self.grid: Grid = tuple(lines.get(way, Line()) for way in range(3))
        components = (2,) if field.dtype.kind == "c" else field.hull.shape[3:]
        self.shape: Index = (*(line.length for line in reversed(self.grid)), *components)
        self._marker = selection.marker(field)
        stored = field.dtype if self._marker is None else self._marker.dtype
        known = {"b1": "u1", "f2": "f4", "c8": "f4", "c16": "f8"}
        self.dtype = np.dtype(known.get(stored.str[1:], stored))
        self.marker = None if self._marker is None else self._marker.real.astype(self.dtype)

    def pieces(self, step: int) -> Iterator[tuple[tuple[slice, ...], Array]]:
        """Values, and where in this array they go."""
        ways = [*self._directions, *(way for way in range(3) if way not in self._directions)]
        order = [ways.index(way) for way in (2, 1, 0)]
        for box, values in self._selection.pieces(self.field, step, self._marker):
            added = 3 - len(self._directions)
            place = (*relative(box, self.field.hull), *[slice(0, 1)] * added)
            values = values.reshape(values.shape + (1,) * added)
            if values.dtype.kind == "c":
                values = np.stack([values.real, values.imag], -1)
                place += (slice(None),)
            turned = values.transpose(*order, *range(3, values.ndim))
            yield (
                (*(place[axis] for axis in order), *place[3:]),
                np.ascontiguousarray(turned, self.dtype),
            )


def point_arrays(selection: Selection) -> list[PointArray]:
    """The variables that VTK can show, the largest first."""
    arrays: list[PointArray] = []
    for field in sorted(selection.fields, key=lambda field: -field.hull.size):
        if problem := _problem(field):
            selection.leave_out(field, problem)
            continue
        # VTK's readers take these characters for parts of a path.
        name = field.name.lstrip("/").translate(str.maketrans("/.:", "___")) or "_"
        arrays.append(PointArray(selection, field, free_name(name, {a.name for a in arrays})))
    return arrays


def time_values(selection: Selection) -> Array:
    """ParaView tells steps apart by time, so their numbers stand in unless times always rise."""
    times = selection.times
    is_usable = not np.isnan(times).any() and (np.diff(times) > 0).all()
    return times if is_usable else np.array(selection.steps, np.float64)


def _problem(field: Field) -> str | None:
    shape = field.hull.shape
    if not shape or 0 in shape:
        return "it has no cells on a grid"
    is_vector = len(shape) == 4 and shape[3] <= _MAX_COMPONENTS and field.dtype.kind != "c"
    if len(shape) > 3 and not is_vector:
        return f"VTK shows three axes and up to {_MAX_COMPONENTS} components, not the shape {shape}"
    return f"its shape {shape} is too long for VTK" if max(shape) > _MAX_EXTENT else None


def _directions(field: Field) -> list[int]:
    """Which of x, y and z each axis is: by its name if that tells, and otherwise in order."""
    names = [axis.name.lower() for axis in field.axes or ()][:3] or [""] * min(field.ndim, 3)
    named: list[Any] = [DIRECTIONS.get(name) for name in names]
    told = [way for way in named if way is not None]
    if len(set(told)) < len(told):
        return list(range(len(names)))
    free = (way for way in range(3) if way not in told)
    return [next(free) if way is None else way for way in named]


def _line(field: Field, axis: int) -> Line:
    coordinate = field.coordinate(axis) or Coordinate("")
    first, length = field.hull.start[axis], field.hull.shape[axis]
    origin = float(coordinate.at(first))
    if coordinate.points is None or length == 1:
        return Line(length, origin, coordinate.spacing)
    points = coordinate.points[first : first + length]
    even = Line(length, origin, (points[-1] - origin) / (length - 1))
    is_even = np.abs(even.coordinates() - points).max() <= _EVENNESS * abs(even.spacing)
    return even if is_even else even._replace(points=points)
