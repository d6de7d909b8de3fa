"""Small files of other programs, and the comparison of a run with what they hold."""

import os
import warnings

import h5py
import numpy as np

import empress

with warnings.catch_warnings():  # its wheel was built against an older NumPy
    warnings.simplefilter("ignore", RuntimeWarning)
    import netCDF4


def hdf5(path, options=None, **datasets):
    with h5py.File(path, "w") as file:
        for name, values in datasets.items():
            file.create_dataset(name, data=values, **(options or {}))
    return path


def netcdf(path, stored, times=None, time_units="days since 2000-01-01", **attributes):
    """A variable `v` of exactly these stored values, with an unlimited first axis."""
    with netCDF4.Dataset(path, "w") as file:
        names = ("time", "y", "x")[: stored.ndim]
        for name, length in zip(names, (None, *stored.shape[1:]), strict=True):
            file.createDimension(name, length)
        fill = attributes.pop("_FillValue", None)
        variable = file.createVariable("v", stored.dtype, names, fill_value=fill)
        variable.set_auto_maskandscale(False)
        variable[:] = stored
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            variable.setncatts(attributes)
        if times is not None:
            file.createVariable("time", "f8", "time")[:] = times
            file["time"].units = time_units
    return path


def decoded(path, name="v"):
    """As netCDF4 reads it, with NaN where it masks."""
    with netCDF4.Dataset(path) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        values = np.ma.asarray(file[name][...])
    if np.ma.is_masked(values):
        return values.astype(np.result_type(values.dtype, "f4")).filled(np.nan)
    return values.data


def indexed(path, files, **options):
    empress.index(path, files, **options)
    return empress.open(path)[options.get("run", "run")]


def assert_holds(run, var, step, expected):
    """Whole reads, boxes, chunks, statistics and cell searches all agree with the array."""
    expected = np.asarray(expected)
    np.testing.assert_array_equal(run.read(var, step=step), expected, strict=False)
    if not expected.size:
        return
    box = tuple(slice(n // 3, n // 3 + max(1, n // 2)) for n in expected.shape)
    np.testing.assert_array_equal(run.read(var, step=step, box=box), expected[box])
    chunks = run.chunks(var, steps=[step])
    assert chunks["cells"].sum() == expected.size
    for chunk, values in zip(chunks, chunks.read(), strict=True):
        own = expected[tuple(map(slice, chunk.start, chunk.stop))]
        np.testing.assert_array_equal(values, own)
        valid = own[own == own]
        assert chunk.nans == own.size - valid.size
        if valid.size and own.dtype.kind != "c":
            assert (chunk.min, chunk.max) == (valid.min(), valid.max())
    if expected.dtype.kind in "iuf" and (valid := np.sort(expected[expected == expected])).size:
        bound = valid[len(valid) * 99 // 100].item()
        cells = run.find(f'"{var}" >= $x', steps=[step], params={"x": bound})
        assert cells.index.tolist() == np.argwhere(expected >= bound).tolist()


def redate(path):
    """As a later edit or a copy would, however coarse the file system's clock."""
    os.utime(path, ns=(0, os.stat(path).st_mtime_ns + 10**9))
