"""Units, axes and times, as NetCDF, HDF5's dimension scales and openPMD give them."""

import math
import posixpath
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from msgspec.structs import replace

from empress.core.columns import Array
from empress.core.coordinates import MAX_POINTS, Coordinate
from empress.interop.indexing import walking
from empress.storage.decoding import Decoding, numbers, printable, text, texts
from empress.storage.foreignreader import LIBRARY_ERRORS

TIME_NAMES = ("time", "t", "Time", "times", "TIME")
_BASE_UNITS = ("m", "kg", "s", "A", "K", "mol", "cd")


def units(dataset: Any) -> str | None:
    if given := text(dataset.attrs, "units") or text(dataset.attrs, "unit"):
        return given
    if "unitSI" not in dataset.attrs:
        return None
    powers = numbers(_record(dataset, "unitDimension"), "unitDimension").tolist()
    pairs = zip(_BASE_UNITS, powers, strict=False)
    named = [unit if power == 1 else f"{unit}{power:g}" for unit, power in pairs if power]
    return _scaled(_number(dataset.attrs, "unitSI", 1), " ".join(named)) or None


def calendar_units(dataset: Any) -> str | None:
    """The units of a time, and after a semicolon its calendar."""
    given, calendar = units(dataset), text(dataset.attrs, "calendar")
    return f"{given}; {calendar}" if given and calendar else given


def physical(dataset: Any) -> Array:
    """All of a small dataset, as float64 with NaN where it is masked."""
    values, mask = Decoding.of(dataset).decode(np.asarray(dataset[()]))
    return np.where(False if mask is None else mask, np.nan, values.astype(np.float64)).ravel()


def is_series(dataset: Any) -> bool:
    return dataset.ndim == 1 and dataset.dtype.kind in "iuf" and not walking.is_placeholder(dataset)


def stated_time(groups: Iterable[Any]) -> tuple[float | None, str | None]:
    """The time and its units that the first of some groups gives, as an attribute or a dataset."""
    for group in groups:
        for name in TIME_NAMES:
            if len(found := numbers(group.attrs, name)) == 1:
                if "timeUnitSI" in group.attrs:
                    return float(found[0]) * _number(group.attrs, "timeUnitSI", 1), "s"
                return float(found[0]), None
            dataset = group.get(name)
            is_number = getattr(dataset, "size", 0) == 1 and dataset.dtype.kind in "iuf"
            if is_number and not walking.is_placeholder(dataset):
                return float(physical(dataset)[0]), calendar_units(dataset)
    return None, None


def scales(dataset: Any) -> list[Any]:
    """The dimension scale of each axis, or None."""
    if "DIMENSION_LIST" not in dataset.attrs:
        return [dataset if dataset.ndim == 1 and dataset.is_scale else None] * dataset.ndim
    try:
        return [axis[0] if len(axis) else None for axis in dataset.dims]
    except LIBRARY_ERRORS:  # a copied dataset refers to scales that were left behind
        return [None] * dataset.ndim


class Axes:
    """Finds the axes of one file's datasets, and reads each coordinate once."""

    def __init__(self) -> None:
        self._known: dict[tuple[Any, int], Coordinate] = {}

    def of(self, dataset: Any) -> list[Coordinate | None]:
        if mesh := list(_mesh_axes(dataset)):
            return mesh
        labels = texts(dataset.attrs, "DIMENSION_LABELS")
        found: list[Coordinate | None] = []
        for axis, (scale, length) in enumerate(zip(scales(dataset), dataset.shape, strict=True)):
            label = labels[axis] if axis < len(labels) else ""
            if scale is None:
                found.append(Coordinate(label) if label else None)
                continue
            if (scale.id, length) not in self._known:
                self._known[scale.id, length] = _coordinate(scale, length)
            known = self._known[scale.id, length]
            found.append(replace(known, name=label) if label else known)
        return found


def named(axes: list[Coordinate | None]) -> tuple[Coordinate, ...]:
    """Every axis under a name of its own."""
    found: list[Coordinate] = []
    for number, given in enumerate(axes):
        axis = given or Coordinate(f"dim_{number}")
        while any(axis.name == other.name for other in found):
            axis = replace(axis, name=f"{axis.name}_{number}")
        found.append(axis)
    return tuple(found)


def _coordinate(scale: Any, length: int) -> Coordinate:
    name = printable(posixpath.basename(scale.name or "")) or "dim"
    if not (is_series(scale) and 0 < length == len(scale) <= MAX_POINTS):
        return Coordinate(name)
    points = physical(scale)
    if not np.isfinite(points).all() or not (all(np.diff(points) > 0) or all(np.diff(points) < 0)):
        return Coordinate(name)  # it stays a variable, but cannot turn a range into indices
    return Coordinate(name, units(scale), points=tuple(points.tolist()))


def _mesh_axes(dataset: Any) -> Iterator[Coordinate | None]:
    """An openPMD mesh. In cylindrical geometry, the first axis counts modes and has no label."""
    if "position" not in dataset.attrs:
        return
    record = _record(dataset, "axisLabels")
    columns: list[Any] = [
        texts(record, "axisLabels"),
        numbers(record, "gridGlobalOffset").tolist(),
        numbers(record, "gridSpacing").tolist(),
    ]
    count, within = len(columns[0]), numbers(dataset.attrs, "position").tolist()
    columns.append(within if len(within) == count else [0.0] * count)
    factors = numbers(record, "gridUnitSI").tolist() or [1.0]
    columns.append(factors if len(factors) == count else factors[:1] * count)
    if not 0 < count <= dataset.ndim or any(len(column) != count for column in columns):
        return
    rows = list(zip(*columns, strict=True))
    yield from [None] * (dataset.ndim - count)
    for name, first, step, shift, factor in rows[:: -1 if text(record, "dataOrder") == "F" else 1]:
        origin, spacing = (first + shift * step) * factor, step * factor
        is_sound = spacing and math.isfinite(origin + spacing)
        yield Coordinate(name, "m", float(origin), float(spacing)) if name and is_sound else None


def _record(dataset: Any, name: str) -> Any:
    """The attributes of an openPMD record: the dataset's own, or its group's for a component."""
    return dataset.attrs if name in dataset.attrs else dataset.parent.attrs


def _number(attributes: Any, name: str, default: float) -> float:
    return float(next(iter(numbers(attributes, name)), default))


def _scaled(factor: float, unit: str) -> str:
    return unit if factor == 1 else f"{factor!r} {unit}".strip()
