import h5py
import numpy as np
import pytest

import empress
from empress.storage.codec import filter_options
from tests.interop.indexing.samples import assert_holds, decoded, hdf5, indexed, netcdf, netCDF4

RANDOM = np.random.default_rng(0).normal(size=(70, 90, 110))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dtype": ">f4"},
        {"chunks": (32, 16, 16)},
        {"chunks": (1, 2, 3)},
        {"chunks": RANDOM.shape, "compression": "gzip", "compression_opts": 1},
        {"chunks": (40, 40, 40), "dtype": ">i2", **filter_options("blosc")},
    ],
    ids=["contiguous", "big-endian", "ragged", "tiny", "huge", "blosc"],
)
def test_any_storage_becomes_useful_chunks(path, tmp_path, options):
    values = RANDOM[:20, :50, :60] if options.get("chunks") == (1, 2, 3) else RANDOM
    file = hdf5(tmp_path / "a.h5", options, x=values * 100)
    before, run = file.read_bytes(), indexed(path, file)
    with h5py.File(file) as opened:  # open here too, with HDF5's own locking
        assert_holds(run, "x", 0, opened["x"][()])
    assert 4 <= len(run.chunks("x")) <= values.size // 2000
    assert file.read_bytes() == before
    assert not list((path / "runs/run/data").iterdir())


def test_odd_shapes_and_types_are_indexed_or_listed(path, tmp_path):
    inner = np.dtype([("q", ">i2", (2, 3))])
    table = np.zeros(5, np.dtype([("a", ">f4"), ("s", "S3"), ("in", inner)], align=True))
    table["a"], table["in"]["q"] = range(5), np.arange(30).reshape(5, 2, 3)
    plain = {
        "scalar": 2.5,
        "empty": np.zeros((4, 0)),
        "E+/ρ": np.array([2**64 - 1, 2**53 + 1], "u8"),
        "bytes": np.array([0, 255], "u1"),
        "flags": [True, False],
        "complex": [1 + 2j, 3j],
        "special": [np.nan, -np.inf, 1, np.inf],
    }
    file = hdf5(tmp_path / "a.h5", table=table, text="hello", null=h5py.Empty("f4"), **plain)
    with h5py.File(file, "r+") as opened:
        opened["dangling"], opened["E+/up"] = h5py.SoftLink("/gone"), opened["/"]
        opened.create_dataset("unwritten", (3,), "f4", fillvalue=7)
        opened.create_dataset("enum", data=[0, 1], dtype=h5py.enum_dtype({"a": 0, "b": 1}))
    report = empress.index(path, file)
    assert set(report.skipped["dataset"]) == {"table/s", "text", "null", "dangling", "E+/up"}
    assert "skipped text: it holds text" in str(report)
    plain |= {"table/a": table["a"], "table/in/q": table["in"]["q"]}
    plain |= {"unwritten": [7.0] * 3, "enum": [0, 1]}
    run = empress.open(path)["run"]
    assert set(run.variables) == set(plain)
    for var, values in plain.items():
        assert_holds(run, var, 0, values)


@pytest.mark.parametrize(
    ("dtype", "attributes"),
    [
        ("i2", {"scale_factor": np.float32(0.1), "add_offset": np.float32(3), "_FillValue": -1}),
        ("i2", {"scale_factor": -0.25}),
        ("i4", {"scale_factor": np.float32(0.1)}),
        ("i2", {"add_offset": 273.15, "missing_value": np.array([2, 3], "i2")}),
        ("i2", {"scale_factor": 1.0, "add_offset": 0.0}),
        ("i2", {"valid_range": np.array([-5, 5], "i2"), "scale_factor": 2.0}),
        ("f4", {"valid_min": np.float32(0), "missing_value": 0.1}),
        ("f8", {"valid_max": 4.0, "_FillValue": np.nan}),
        ("i1", {"_Unsigned": "true", "_FillValue": -1, "scale_factor": np.float32(0.5)}),
        ("i2", {"_Unsigned": "true", "valid_range": np.array([1, -3], "i2")}),
        ("i8", {"_FillValue": 4}),
        ("i4", {}),
        ("u1", {}),
        ("f4", {}),
    ],
)
def test_values_are_as_netcdf4_decodes_them(path, tmp_path, dtype, attributes):
    stored = np.arange(-12, 12).reshape(4, 6).astype(dtype)
    if dtype != "i8":  # no float holds that one
        stored[0, 0] = netCDF4.default_fillvals[dtype]
    file = netcdf(tmp_path / "a.nc", stored, **attributes)
    run = indexed(path, file)
    assert run.variables["v"].dtype == decoded(file).dtype
    assert_holds(run, "v", 0, decoded(file))


def test_integers_that_no_float_holds_stay_exact_and_masked(path, tmp_path):
    run = indexed(path, netcdf(tmp_path / "a.nc", np.array([2**62 + 1, -1, 5]), _FillValue=-1))
    assert run.read("v").tolist() == [2**62 + 1, None, 5]
    assert run.read("v", box=np.s_[1:]).tolist() == [None, 5]
    assert run.find("v < 10").index.tolist() == [[2]]
    assert not empress.verify(path)


@pytest.mark.parametrize("at_once", [True, False])
def test_files_may_differ_in_packing_and_type(path, tmp_path, at_once):
    stored = np.arange(6, dtype="i2")
    files = [
        netcdf(tmp_path / "a1.nc", stored),
        netcdf(tmp_path / "a2.nc", stored, scale_factor=np.float32(0.1), _FillValue=2),
        netcdf(tmp_path / "a3.nc", stored, scale_factor=1e-3, add_offset=1e6),
    ]
    for given in [files] if at_once else files:
        run = indexed(path, given)
    assert run.steps()["step"].tolist() == [0, 1, 2]
    for step, file in enumerate(files):
        assert_holds(run, "v", step, decoded(file).astype("f8"))


def test_a_wider_type_costs_no_tag_unasked(path, tmp_path):
    indexed(path, hdf5(tmp_path / "a1.h5", x=[1, 2])).tag("seen", True, step=0)
    hdf5(tmp_path / "a2.h5", x=[0.5, 2])
    with pytest.raises(empress.ConflictError, match="update=True"):
        empress.index(path, tmp_path)
    assert indexed(path, tmp_path, update=True).chunks("x")["min"].tolist() == [1, 0.5]


def test_years_of_unlike_length_give_all_records_in_natural_order(path, tmp_path):
    years = {"out_10.nc": (2000, 366), "out_9.nc": (1999, 365)}
    for name, (year, days) in years.items():
        stored = np.arange(2 * days, dtype="f4").reshape(days, 2) + 1000 * year
        netcdf(tmp_path / name, stored, range(days), f"days since {year}-01-01")
    run = indexed(path, [tmp_path / name for name in years], step_axis=0, include="v")
    assert run.steps()["step"].tolist() == run.steps()["time"].tolist() == list(range(731))
    assert (np.diff(run.chunks("v")["min"]) > 0).all()
    assert_holds(run, "v", 730, decoded(tmp_path / "out_10.nc")[365])


def test_the_record_axis_may_be_any_and_what_lacks_it_is_kept_once(path, tmp_path):
    values = RANDOM[:7, :3, :5]
    run = indexed(path, hdf5(tmp_path / "a.h5", u=values, x=np.arange(7.0)), step_axis=1)
    for step in range(3):
        assert_holds(run, "u", step, values[:, step])
    assert run.steps(var="x")["step"].tolist() == [0]


def test_group_names_give_steps_and_globs_choose_datasets(path, tmp_path):
    with h5py.File(file := tmp_path / "a.h5", "w") as opened:
        opened["mesh"] = [0]
        for step in (100, 20):
            group = opened.create_group(f"data/{step}")
            group.attrs.update(time=step, timeUnitSI=0.5)
            group["f/u"], group["f/v"], group["p/id"] = [step], [1], [2]
            group["f/u"].attrs.update(position=[0.5], unitSI=1, unitDimension=[1, 0, -1])
            group["f/u"].attrs.update(axisLabels=["x"], gridSpacing=[2], gridGlobalOffset=[10])
    run = indexed(path, file, step_pattern="data/{step}", include="f", exclude=["*/v"])
    assert [(c.step, c.time, c.max) for c in run.chunks()] == [(20, 10, 20), (100, 50, 100)]
    info = run.variables["f/u"]
    assert (info.units, info.axes[0].name, info.axes[0].origin) == ("m s-1", "x", 11)


def test_units_dimensions_and_coordinates_carry_over(path, tmp_path):
    file = netcdf(tmp_path / "a.nc", RANDOM[:2, :3, :4], [5, 6], units="K")
    with netCDF4.Dataset(file, "a") as opened:
        opened.createVariable("y", "f4", "y")[:] = [30, 20, 5]
        opened["y"].units = "km"
    run = indexed(path, file, step_axis="time")
    info = run.variables["v"]
    assert (info.units, [(a.name, a.units) for a in info.axes]) == ("K", [("y", "km"), ("x", None)])
    assert run.read("v", time=6, box={"y": 19}).tolist() == RANDOM[1, 1, :4].tolist()
    run.tag("front", 1, var="v", step=1, box=np.s_[:1])
    assert run.refresh().chunks("v", where="tag.front")["step"].tolist() == [1]


def test_a_time_that_falls_is_left_out_with_a_note(path, tmp_path):
    files = [hdf5(tmp_path / f"a{n}.h5", time=time) for n, time in enumerate([2.0, 1.0])]
    assert "left out" in empress.index(path, files).notes[0]
    np.testing.assert_array_equal(empress.open(path)["run"].steps()["time"], [2, np.nan])
