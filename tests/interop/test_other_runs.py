"""Stitched, indexed and remote runs open, export and draw like any other."""

import pickle

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import empress
from empress.interop.slices import gather_slice
from tests.interop import odd_run
from tests.interop.odd_run import EXPECTED, HEAT
from tests.remote.conftest import serve  # noqa: F401

xarray = pytest.importorskip("xarray")


def check_shown(run, var, expected, folder):
    """`expected` has the shape (steps, x, y)."""
    data = pickle.loads(pickle.dumps(xarray.open_dataset(run, chunks={})))
    assert_array_equal(data[var], expected)
    empress.export(run, folder / "a.h5", force=True)
    with h5py.File(folder / "a.h5") as file:
        values = file[var][...]
        missing = values == file[var].attrs.get("_FillValue", np.nan)
    assert_array_equal(np.where(missing, np.nan, values), expected)
    assert_array_equal(gather_slice(run, var).values, expected[-1])
    with pytest.raises(empress.UsageError, match="virtual dataset"):
        empress.export(run, folder / "b.h5", var=var, virtual=True)
    return data


def test_a_stitched_variable_shows_its_state_at_every_step(path, tmp_path):
    writes = {1: (-2, 5), 3: (-1, 6), 4: (2, 7)}
    expected = np.full((6, 6, 2), -1.0)
    expected[0] = np.nan
    with empress.create(path) as run:
        run.define("spin", dtype="i4", stitch=True, fill=-1)
        for n in range(6):
            with run.step(n, time=n):
                if n in writes:
                    x, value = writes[n]
                    empress.write("spin", np.full((2, 2), value, "i4"), start=(x, -5))
                    expected[n:, x + 2 : x + 4] = value
    data = check_shown(run, "spin", expected, tmp_path)
    assert data.spin.sel(step=2, dim_0=-2, dim_1=-5) == 5
    assert gather_slice(run, "spin", time=2.5, box=np.s_[-4:0, -5]).values.tolist() == [
        -1,
        -1,
        5,
        5,
    ]
    run.hide(1)  # what it wrote stays beneath the later steps
    check_shown(run, "spin", np.delete(expected, 1, 0), tmp_path)


def test_an_indexed_run_shows_physical_values(path, tmp_path):
    stored = np.arange(24, dtype="i2").reshape(2, 3, 4)
    for n, values in enumerate(stored):
        with h5py.File(tmp_path / f"in_{n}.h5", "w") as file:
            file["g/a"] = values
            file["g/a"].attrs.update(scale_factor=0.5, _FillValue=np.int16(13))
    empress.index(path, sorted(tmp_path.glob("in_*.h5")), run="old")
    expected = np.where(stored == 13, np.nan, stored / 2)
    check_shown(empress.open(path)["old"], "g/a", expected, tmp_path)


def test_a_run_opens_by_its_url(path, tmp_path, serve):  # noqa: F811
    server = serve(odd_run.write(path))
    with xarray.open_dataset(server.url, engine="empress", token=server.token) as data:
        for name, expected in EXPECTED.items():
            assert_array_equal(data[name], expected, name)
    with empress.open(server.url, token=server.token)["odd"] as run:
        assert "heat" in run._repr_html_()
        assert len(gather_slice(run, "heat", hits="chunks where min > 460").hits) == 1
        empress.export(run, tmp_path / "a.h5")
        with pytest.raises(empress.UsageError, match="is a URL"):
            empress.export(run, tmp_path / "b.h5", virtual=True)
    with h5py.File(tmp_path / "a.h5") as file:
        assert_array_equal(file["heat"], HEAT)
