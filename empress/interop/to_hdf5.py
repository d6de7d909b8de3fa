"""A run as one HDF5 file, with a dataset of shape (steps, ...) for each variable.

Dimension scales hold the steps and the coordinates, so NetCDF-4 readers open the file too.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from empress.core.box import Index
from empress.core.columns import Array
from empress.core.stats import tile_shape
from empress.interop import virtual as virtual_datasets
from empress.interop.dimensions import OWN_NAMES, Dimension, dimensions, free_name
from empress.interop.fields import Field, relative
from empress.interop.selection import Selection
from empress.storage.datafile import group_name

_BOUNDS = "_bounds"
_TILE_CELLS = 2**15
_UNLABELLED = "This is a netCDF dimension but not a netCDF variable."  # NetCDF's own words


def write(selection: Selection, path: Path, virtual: bool = False) -> None:
    dims = dimensions(selection.fields)
    distinct = {dim.name: dim for own in dims.values() for dim in own}
    paths = _paths([field.name for field in selection.fields], {*OWN_NAMES, _BOUNDS, *distinct})
    with h5py.File(path, "w", locking=False) as file:
        file.attrs.update(run=selection.run.name, params=json.dumps(selection.run.params))
        file.create_dataset("step", data=np.array(selection.steps, np.int64)).make_scale("step")
        file.create_dataset("time", data=selection.times).dims[0].attach_scale(file["step"])
        for dim in distinct.values():
            _write_scale(file, dim)
        for field in selection.fields:
            marker = selection.marker(field)
            create = virtual_datasets.create if virtual else _copy
            dataset = create(file, paths[field.name], selection, field, marker)
            dataset.attrs.update(_attributes(field, marker))
            for axis, name in enumerate(["step", *(dim.name for dim in dims[field.name])]):
                dataset.dims[axis].attach_scale(file[name])
            _write_bounds(file, paths[field.name], field, selection.steps)


def storage(series: Index, shape: Index, marker: Array | None) -> dict[str, Any]:
    """Keywords for a dataset of a `series` of arrays. Tiles that stay empty take no space."""
    options: dict[str, Any] = {"shape": (*series, *shape)}
    if marker is not None and 0 not in shape:
        options["fillvalue"] = marker if marker.dtype.kind == "c" else marker[()]
        options["chunks"] = (1,) * len(series) + tile_shape(shape, _TILE_CELLS)
    return options


def _copy(file: Any, path: str, selection: Selection, field: Field, marker: Array | None) -> Any:
    dtype = field.dtype if marker is None else marker.dtype
    options = storage((len(selection.steps),), field.hull.shape, marker)
    dataset = file.create_dataset(path, dtype=dtype, **options)
    for row, step in enumerate(selection.steps):
        for box, values in selection.pieces(field, step, marker):
            dataset[row, *relative(box, field.hull)] = values
    return dataset


def _attributes(field: Field, marker: Array | None) -> dict[str, Any]:
    attributes: dict[str, Any] = {"long_name": field.name, "coordinates": "time"}
    if field.units:
        attributes["units"] = field.units
    if marker is not None and marker.dtype.kind in "iuf":
        attributes["_FillValue"] = marker.reshape(1)
    if any(field.hull.start):
        attributes["start"] = field.hull.start
    return attributes


def _write_scale(file: Any, dim: Dimension) -> None:
    length = dim.stop - dim.start
    labels = dim.labels() if dim.coordinate or dim.start else None
    if labels is None:
        scale = file.create_dataset(dim.name, (length,), "f4", chunks=(1,) if length else None)
        scale.make_scale(f"{_UNLABELLED}{length:10d}")
    else:
        scale = file.create_dataset(dim.name, data=labels)
        scale.make_scale(dim.name)
    scale.attrs.update(dim.attributes())


def _write_bounds(file: Any, path: str, field: Field, steps: list[int]) -> None:
    """Where steps differ, each one's start and stop: padding alone would lose them."""
    if field.ndim and any(field.bounds.get(step) != field.hull for step in steps):
        absent = (field.hull.start,) * 2
        boxes = map(field.bounds.get, steps)
        corners = [absent if box is None else (box.start, box.stop) for box in boxes]
        file.create_dataset(f"{_BOUNDS}/{path}", data=np.array(corners, np.int64))


def _paths(names: Iterable[str], reserved: set[str]) -> dict[str, str]:
    """Slashes make groups, except where HDF5 would take the path for another."""
    parts = {name: name.removeprefix("/").split("/") for name in names}
    groups = {"/".join(own[:n]) for own in parts.values() for n in range(1, len(own))}
    taken, paths = reserved | groups, {}
    for name, own in parts.items():
        path = "/".join(own)
        if {"", "."} & set(own) or own[0] in reserved or path in taken:
            path = free_name(f"var.{group_name(name)}", taken)
        taken.add(path)
        paths[name] = path
    return paths
