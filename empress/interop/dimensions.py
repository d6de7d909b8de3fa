"""Named dimensions that variables share, as xarray and NetCDF have them."""

from collections.abc import Container, Iterable
from typing import Any, NamedTuple

import numpy as np

from empress.core.columns import Array
from empress.core.coordinates import Coordinate
from empress.interop.fields import Field

OWN_NAMES = ("step", "time")

DIRECTIONS = {"x": 0, "lon": 0, "longitude": 0, "y": 1, "lat": 1, "latitude": 1, "z": 2}
"""The names that tell whether an axis runs along x, y or z."""

_MAX_LABELS = 2**24  # labels are held in memory, unlike the values


class Dimension(NamedTuple):
    name: str
    start: int
    stop: int
    coordinate: Coordinate | None

    def labels(self) -> Array | None:
        """Coordinates, or else global indices; None if there would be too many."""
        if self.stop - self.start > _MAX_LABELS:
            return None
        indices = np.arange(self.start, self.stop)
        return indices if self.coordinate is None else self.coordinate.at(indices)

    def attributes(self) -> dict[str, Any]:
        units = self.coordinate and self.coordinate.units
        return ({"units": units} if units else {}) | (
            {"first_index": self.start} if self.start else {}
        )


def dimensions(fields: Iterable[Field]) -> dict[str, tuple[Dimension, ...]]:
    """Each variable's. Axes share one if they agree in name, extent and coordinates."""
    known: dict[Dimension, Dimension] = {}
    taken = set(OWN_NAMES)

    def of(field: Field, axis: int) -> Dimension:
        name = field.axes[axis].name.replace("/", "_") if field.axes else f"dim_{axis}"
        ends = field.hull.start[axis], field.hull.stop[axis]
        wanted = Dimension(name, *ends, field.coordinate(axis))
        if wanted not in known:
            known[wanted] = wanted._replace(name=free_name(name, taken))
            taken.add(known[wanted].name)
        return known[wanted]

    return {field.name: tuple(of(field, axis) for axis in range(field.ndim)) for field in fields}


def free_name(name: str, taken: Container[str]) -> str:
    """`name`, or else the first of `name_2`, `name_3` and so on that is not taken."""
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate
