"""A run as a time series of images in one VTKHDF file, for ParaView."""

from pathlib import Path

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
        steps = root.create_group("Steps")
        steps.attrs["NSteps"] = count
        steps["Values"] = time_values(selection)
        for array in arrays:
            axes = [*long, *range(3, len(array.shape))]
            shape = (count, *(array.shape[axis] for axis in axes))
            dataset = root.create_dataset(
                f"PointData/{array.name}", shape, array.dtype, **storage(shape, array.marker)
            )
            steps[f"PointDataOffsets/{array.name}"] = np.arange(count)
            for row, step in enumerate(selection.steps):
                for place, values in array.pieces(step):
                    kept = values.reshape([values.shape[axis] for axis in axes])
                    dataset[row, *(place[axis] for axis in axes)] = kept
        root["PointData"].attrs["Scalars"] = np.bytes_(arrays[0].name.encode())


def _on_one_grid(selection: Selection) -> list[PointArray]:
    """An image has one even grid: that of the largest variable."""
    arrays: list[PointArray] = []
    for array in point_arrays(selection):
        if any(line.points for line in array.grid):
            selection.leave_out(array.field, "its axes are uneven, which needs --format xdmf")
        elif arrays and array.grid != arrays[0].grid:
            reason = f'it is not on the grid of "{arrays[0].field.name}", which needs --format xdmf'
            selection.leave_out(array.field, reason)
        else:
            arrays.append(array)
    if not arrays:
        raise UsageError(f'VTKHDF can show no variable of run "{selection.run.name}"')
    return arrays
