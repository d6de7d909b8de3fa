"""A run as a time series of images in one VTKHDF file, for ParaView."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from empress.core.errors import UsageError
from empress.interop.selection import Selection
from empress.interop.to_hdf5 import storage
from empress.interop.vtk_grid import PointArray, point_arrays, time_values


def write(selection: Selection, path: Path) -> None:
    arrays = _on_one_grid(selection)
    grid, count = arrays[0].grid, len(selection.steps)
    # VTK's reader wants the axes of one point last, and left out of the arrays.
    # `Direction` turns the image back to where it belongs.
    ways = sorted(range(3), key=lambda way: grid[way].length == 1)
    long = sorted([2 - way for way in ways if grid[way].length > 1] or [2])
    with h5py.File(path, "w", locking=False) as file:
        root = file.create_group("VTKHDF")
        root.attrs.update(
            Version=(2, 0),
            Type=np.bytes_("ImageData"),
            WholeExtent=[end for way in ways for end in (0, grid[way].length - 1)],
            Origin=[line.origin for line in grid],
            Spacing=[abs(grid[way].spacing) for way in ways],
            Direction=np.diag([np.sign(line.spacing) for line in grid])[:, ways].ravel(),
        )
        if count > 1:
            root.create_group("Steps").attrs["NSteps"] = count
            root["Steps/Values"] = time_values(selection)
            for array in arrays:
                root[f"Steps/PointDataOffsets/{array.name}"] = np.arange(count)
        for array in arrays:
            _copy(root, array, [*long, *range(3, len(array.shape))], selection.steps)
        root["PointData"].attrs["Scalars"] = np.bytes_(arrays[0].name.encode())


def _copy(root: Any, array: PointArray, axes: list[int], steps: list[int]) -> None:
    """VTK takes a lone step for no series, and then expects no axis of time."""
    shape = tuple(array.shape[axis] for axis in axes)
    series = (len(steps),) if len(steps) > 1 else ()
    options = storage(series, shape, array.marker)
    dataset = root.create_dataset(f"PointData/{array.name}", dtype=array.dtype, **options)
    for row, step in enumerate(steps):
        for place, values in array.pieces(step):
            kept = values.reshape([values.shape[axis] for axis in axes])
            dataset[*(row for _ in series), *(place[axis] for axis in axes)] = kept


def _on_one_grid(selection: Selection) -> list[PointArray]:
    """An image has one even grid: that of the largest variable."""
    arrays: list[PointArray] = []
    for array in point_arrays(selection):
        if not arrays and any(line.points for line in array.grid):
            raise UsageError(
                f'"{array.field.name}" has uneven axes, which VTKHDF cannot hold; '
                "export to a .xdmf, or choose other variables with --var"
            )
        if arrays and array.grid != arrays[0].grid:
            reason = f'it is not on the grid of "{arrays[0].field.name}", which needs --format xdmf'
            selection.leave_out(array.field, reason)
        else:
            arrays.append(array)
    if not arrays:
        raise UsageError(f'VTKHDF can show no variable of run "{selection.run.name}"')
    return arrays
