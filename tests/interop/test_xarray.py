import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import empress
from tests.interop import odd_run
from tests.interop.odd_run import EXPECTED, HEAT

xarray = pytest.importorskip("xarray")


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    return odd_run.write(tmp_path_factory.mktemp("odd"))


@pytest.mark.parametrize("chunks", [None, {}, "auto"])
def test_every_kind_of_variable_is_an_array_over_the_steps(odd, chunks):
    with xarray.open_dataset(odd, engine="empress", chunks=chunks) as data:
        assert set(data) == {*EXPECTED, "ids"}
        for name, expected in EXPECTED.items():
            assert_array_equal(data[name], expected, name)


def test_steps_times_coordinates_and_units_carry_over(odd):
    data = xarray.open_dataset(empress.open(odd)["odd"])
    assert data.heat.dims == data["fields/E/x"].dims == ("step", "x", "y", "z")
    assert (data.heat.units, data.x.units) == ("K", "m")
    assert data.heat.sel(step=10, x=1.5, y=2.5, z=1) == HEAT[1, 1, 2, 1]
    assert data.swap_dims(step="time")["count"].sel(time=1.5) == 2
    assert_array_equal(data[data.roaming.dims[1]], [-2, -1, 0, 1])


def test_integers_are_promoted_only_for_gaps_and_never_rounded(odd):
    data = xarray.open_dataset(odd)
    assert (data["count"].dtype, data.rare.dtype) == ("i8", "f4")
    assert data.ids.values[:, 0].tolist() == [-(2**63), odd_run.WIDE, -(2**63)]
    assert data.ids.attrs["_FillValue"] == -(2**63)
    raw = xarray.open_dataset(odd, mask_and_scale=False)
    assert raw.holes.values[0].tolist() == [-(2**15), 0, 255, -(2**15)]
    assert xarray.open_dataset(odd, fill=9).holes.values[0].tolist() == [9, 0, 255, 9]


@pytest.mark.parametrize("block_bytes", [64, 2**20])
def test_any_selection_equals_that_of_the_whole_array(odd, monkeypatch, block_bytes):
    monkeypatch.setattr("empress.interop.fields.BLOCK_BYTES", block_bytes)
    lazy = xarray.open_dataset(odd, cache=False).heat
    whole = lazy.copy(data=HEAT)
    points = xarray.DataArray([5, 0, 5], dims="p")
    for key in (
        {"step": -1, "x": slice(None, None, -3)},
        {"step": [2, 0, 0], "y": [4, 1, 1], "z": -2},
        {"x": [0, 0, 2], "y": slice(1, None, 2)},
        {"x": points, "y": points},
        {"x": slice(3, 3)},
        {"step": []},
        {"step": 1, "x": 1, "y": 1, "z": 1},
    ):
        xarray.testing.assert_identical(lazy.isel(key).load(), whole.isel(key))


def test_opening_reads_no_data_and_dask_chunks_follow_ours(odd, path):
    shutil.copytree(odd, path, ignore=shutil.ignore_patterns("*.h5"))
    data = xarray.open_dataset(path, chunks={})
    assert data.heat.chunks == ((1, 1, 1), (3, 5), (3, 3), (4,))
    with pytest.raises(empress.DamagedError):
        data.heat.compute()


def test_options_narrow_the_dataset(odd):
    assert set(xarray.open_dataset(odd, group="/fields")) == {"E/x"}
    data = xarray.open_dataset(odd, steps=[0, 20], drop_variables="heat")
    assert {"heat", "rare"}.isdisjoint(data)
    with pytest.raises(empress.NotFoundError, match="fields/E"):
        xarray.open_dataset(odd, group="field/E")


def test_handles_travel_with_their_snapshot(path):
    with empress.create(path) as run:
        with run.step(0):
            empress.write("a", np.arange(3))
        sent = pickle.dumps([run, empress.open(path)])
        with run.step(1):
            empress.write("a", np.arange(4))
    run, store = pickle.loads(sent)
    assert type(run) is empress.Run
    assert run.last_step == store["run"].last_step == 0
    assert run.refresh().last_step == store.refresh()["run"].last_step == 1

    shutil.rmtree(path)
    with pytest.raises(empress.NotFoundError, match="same path"):
        pickle.loads(sent)[0].read("a")
    empress.create(path).close()
    with pytest.raises(empress.NotFoundError, match="made anew"):
        pickle.loads(sent)[0].read("a")


def test_tables_and_rows_travel(odd):
    run = empress.open(odd)["odd"]
    hits = run.chunks("heat")
    for table in hits, hits[["max"]], hits[:0], run.tags(), run.find("heat > 570"), run.steps():
        arrived = pickle.loads(pickle.dumps(table))
        assert (type(arrived), repr(arrived)) == (type(table), repr(table))
    assert_array_equal(pickle.loads(pickle.dumps(hits[-1])).read(), HEAT[2, 3:, 3:])
    assert len(pickle.dumps(hits[0])) < len(pickle.dumps(hits))


_ON_A_CLUSTER = """
import sys, distributed, empress, xarray

if __name__ == "__main__":
    options = dict(host="127.0.0.1", dashboard_address=None, n_workers=2, threads_per_worker=2)
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        run = empress.open(sys.argv[1])["odd"]
        print(float(xarray.open_dataset(run, chunks={}).heat.sum()))
        print(sum(client.gather(client.map(lambda c: c.read().sum(), list(run.chunks("heat"))))))
        total = client.submit(lambda r: sum(r.read("heat", n).sum() for n in (0, 10, 20)), run)
        print(total.result())
"""


def test_workers_of_a_cluster_read_datasets_hits_and_runs(odd):
    pytest.importorskip("distributed")
    command = [sys.executable, "-c", _ON_A_CLUSTER, odd]
    done = subprocess.run(command, capture_output=True, text=True, timeout=150, check=False)
    assert done.stdout.split() == [str(HEAT.sum())] * 3, done.stderr
