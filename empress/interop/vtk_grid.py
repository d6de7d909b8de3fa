"""A variable as VTK sees it: points on a grid of x, y and z, with x varying fastest."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from empress.core.box import Index
from empress.core.columns import Array
from empress.core.coordinates import Coordinate
from empress.interop.dimensions import DIRECTIONS, free_name
from empress.interop.fields import MAX_COMPONENTS, Field, relative
from empress.interop.selection import Selection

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
        self._axes = _spatial_axes(field)
        lines = {way: _line(field, axis) for way, axis in self._axes.items()}
        self.grid: Grid = tuple(lines.get(way, Line()) for way in range(3))
        self._components = [] if field.component_axis is None else [field.component_axis]
        components = [field.hull.shape[axis] for axis in self._components]
        components += [2] if field.dtype.kind == "c" else []
        self.shape: Index = (*(line.length for line in reversed(self.grid)), *components)
        self._marker = selection.marker(field)
        stored = field.dtype if self._marker is None else self._marker.dtype
        known = {"b1": "u1", "f2": "f4", "c8": "f4", "c16": "f8"}
        self.dtype = np.dtype(known.get(stored.str[1:], stored))
        self.marker = None if self._marker is None else self._marker.real.astype(self.dtype)

    def pieces(self, step: int) -> Iterator[tuple[tuple[slice, ...], Array]]:
        """Values, and where in this array they go."""
        added = itertools.count(self.field.ndim)  # axes of one point, for the ways that it lacks
        order = [self._axes[way] if way in self._axes else next(added) for way in (2, 1, 0)]
        order += self._components
        lacking = 3 - len(self._axes)
        for box, values in self._selection.pieces(self.field, step, self._marker):
            slices = (*relative(box, self.field.hull), *[slice(0, 1)] * lacking)
            place = tuple(slices[axis] for axis in order)
            values = values.reshape(values.shape + (1,) * lacking).transpose(order)
            if values.dtype.kind == "c":
                place, values = (*place, slice(None)), np.stack([values.real, values.imag], -1)
            yield place, np.ascontiguousarray(values, self.dtype)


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
    is_vector = field.component_axis is not None and field.dtype.kind != "c"
    if len(shape) > 3 and not is_vector:
        return f"VTK shows three axes and up to {MAX_COMPONENTS} components, not the shape {shape}"
    return f"its shape {shape} is too long for VTK" if max(shape) > _MAX_EXTENT else None


def _spatial_axes(field: Field) -> dict[int, int]:
    """The axis that runs along each of x, y and z: by its name if that tells, or else in order."""
    axes = [axis for axis in range(field.ndim) if axis != field.component_axis]
    named = [DIRECTIONS.get(field.axes[axis].name.lower()) if field.axes else None for axis in axes]
    told = [way for way in named if way is not None]
    if len(set(told)) < len(told):
        return dict(enumerate(axes))
    free = (way for way in range(3) if way not in told)
    return {next(free) if way is None else way: n for way, n in zip(named, axes, strict=True)}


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
