import h5py
import hdf5plugin  # noqa: F401
import numpy as np
import pytest

import empress
from tests.interop.indexing.samples import assert_holds, decoded, indexed

NETCDF = ["ukesm_cmip6_noy.nc", "h5netcdf_edge_shapes.hdf5"]
HDF5 = [
    "bigendian_gzip_1d.hdf5",
    "blosc_bigendian.h5",
    "compound_bigendian.h5",
    "openpmd_femm_3d.h5",
    "pyclaw_sedov_0000.hdf",
    "warp_openpmd_00000255.h5",
]


@pytest.mark.parametrize("name", HDF5 + NETCDF)
def test_every_dataset_is_indexed_right_or_listed(path, real_data, name):
    skipped = set(empress.index(path, real_data / name).skipped["dataset"])
    run, expected = empress.open(path)["run"], {}

    def visit(key, found):
        if isinstance(found, h5py.Dataset) and found.dtype.names:
            expected.update({f"{key}/{member}": found[member] for member in found.dtype.names})
        elif isinstance(found, h5py.Dataset) and key not in skipped:
            expected[key] = found[()]

    with h5py.File(real_data / name) as file:
        file.visititems(visit)
    if name == NETCDF[1]:
        del expected["_nc4_non_coord_mismatched_dim"]
        expected["mismatched_dim"], skipped = None, set()
    assert set(run.variables) == expected.keys() - skipped
    for var in run.variables:
        assert_holds(
            run, var, 0, decoded(real_data / name, var) if name in NETCDF else expected[var]
        )
    assert not empress.verify(path)


@pytest.mark.parametrize("axis", [0, "time"])
def test_a_climate_file_has_a_step_for_each_month(path, real_data, axis):
    run = indexed(path, file := real_data / NETCDF[0], step_axis=axis)
    assert run.steps()["time"].tolist() == decoded(file, "time").tolist()
    chunks = run.chunks("noy")
    assert (chunks["nans"].sum(), chunks["max"].max()) == (108, pytest.approx(1.878339e-08))
    assert_holds(run, "noy", 7, decoded(file, "noy")[7])
    assert run.variables["noy"].units == "mol mol-1"
    north = decoded(file, "noy")[3][:, decoded(file, "lat") >= 60]
    np.testing.assert_array_equal(run.read("noy", step=3, box={"lat": (60, 90)}), north)


def test_openpmd_gives_steps_times_units_and_grids(path, real_data):
    run = indexed(path, real_data / HDF5[-1], step_pattern="/data/%T/")
    assert [(s.step, s.time) for s in run.steps()] == [(255, 8.390152716156602e-14)]
    field = run.variables["fields/E/x"]
    assert field.units == "m kg s-3 A-1"
    assert [(a.name, a.spacing) for a in field.axes] == [("x", 6e-7), ("z", pytest.approx(1e-7))]
    assert "particles/Hydrogen1+/weighting" in run.variables


def test_each_pyclaw_file_is_a_step_with_its_time(path, real_data):
    run = indexed(path, real_data / "pyclaw*")
    assert [(s.step, s.time) for s in run.steps()] == [(0, 0.0), (1, 0.1)]
