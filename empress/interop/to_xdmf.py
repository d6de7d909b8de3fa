"""A run as an XDMF time series, for ParaView. Unlike VTKHDF, it takes uneven and several grids."""

from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import h5py

from empress.core.errors import UsageError
from empress.interop.selection import Selection
from empress.interop.to_hdf5 import storage
from empress.interop.vtk_grid import Grid, PointArray, point_arrays, time_values

_ARRAYS = "arrays.h5"
_NUMBER_TYPES = {"f": "Float", "i": "Int", "u": "UInt"}


def write(selection: Selection, path: Path) -> None:
    grids: dict[Grid, list[PointArray]] = {}
    for array in point_arrays(selection):
        grids.setdefault(array.grid, []).append(array)
    if not grids:
        raise UsageError(f'XDMF can show no variable of run "{selection.run.name}"')
    path.mkdir()
    root = Element("Xdmf", Version="2.0")
    domain = SubElement(root, "Domain")
    times = time_values(selection).tolist()
    with h5py.File(path / _ARRAYS, "w", locking=False) as file:
        for number, (grid, arrays) in enumerate(grids.items()):
            name = f"grid{number}"
            axes = [
                file.create_dataset(f"{name}/{way}", data=line.coordinates())
                for way, line in zip("xyz", grid, strict=True)
            ]
            series = SubElement(
                domain, "Grid", Name=name, GridType="Collection", CollectionType="Temporal"
            )
            for step, time in zip(selection.steps, times, strict=True):
                mesh = _mesh(series, name, time, axes)
                for position, array in enumerate(arrays):
                    _attribute(mesh, array, _copy(file, f"{name}/{step}/{position}", array, step))
    indent(root)
    ElementTree(root).write(path / "series.xdmf", "utf-8", xml_declaration=True)


def _copy(file: Any, path: str, array: PointArray, step: int) -> Any:
    dataset = file.create_dataset(path, dtype=array.dtype, **storage((), array.shape, array.marker))
    for place, values in array.pieces(step):
        dataset[place] = values
    return dataset


def _mesh(series: Element, name: str, time: float, axes: list[Any]) -> Element:
    mesh = SubElement(series, "Grid", Name=name, GridType="Uniform")
    SubElement(mesh, "Time", Value=repr(time))
    lengths = " ".join(str(len(axis)) for axis in reversed(axes))
    SubElement(mesh, "Topology", TopologyType="3DRectMesh", Dimensions=lengths)
    geometry = SubElement(mesh, "Geometry", GeometryType="VXVYVZ")
    for axis in axes:
        _item(geometry, axis)
    return mesh


def _attribute(mesh: Element, array: PointArray, dataset: Any) -> None:
    kind = {(): "Scalar", (3,): "Vector", (9,): "Tensor"}.get(array.shape[3:], "Matrix")
    _item(
        SubElement(mesh, "Attribute", Name=array.name, AttributeType=kind, Center="Node"), dataset
    )


def _item(parent: Element, dataset: Any) -> None:
    SubElement(
        parent,
        "DataItem",
        Format="HDF",
        Dimensions=" ".join(map(str, dataset.shape)),
        NumberType=_NUMBER_TYPES[dataset.dtype.kind],
        Precision=str(dataset.dtype.itemsize),
    ).text = f"{_ARRAYS}:{dataset.name}"
