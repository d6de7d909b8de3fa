"""One test for each fault of the Stitch library. Its serial writers are in tests/mpi."""

import numpy as np
import pytest

import empress
from empress.query.scan import Scanner
from empress.storage.datareader import DataFile
from tests.stitching.windows import put


def test_a_past_time_never_shows_later_data(run):
    for n in range(3):
        put(run, n, [n, n], start=n, time=n * 1e-15)
    for time, expected in {
        0: [0, 0, -1, -1],
        0.9e-15: [0, 0, -1, -1],
        1e-15: [0, 1, 1, -1],
    }.items():
        assert run.read("s", time=time, box=np.s_[0:4]).tolist() == expected
    assert run.read("s", time=7).tolist() == [0, 1, 2, 2]
    with pytest.raises(empress.NotFoundError, match="nearest"):
        run.read("s", time=-1e-15)


def test_the_overlay_follows_time(run):
    put(run, 0, [1], time=2.0)
    with pytest.raises(empress.ConflictError, match="time never falls"):
        put(run, 1, [2], time=1.0)
    assert run.read("s", time=2.0).tolist() == [1]


def test_data_at_a_large_time_is_seen_at_that_time(run):
    put(run, 0, [1], time=1e8 - 1)
    put(run, 1, [2], time=1e8)
    assert [run.read("s", time=t)[0] for t in (1e8 - 0.01, 1e8 * (1 - 1e-15), 1e8)] == [1, 2, 2]


def test_a_nan_fill_stays_nan(run, path):
    run.define("t", dtype="f8", stitch=True, fill=np.nan)
    with run.step(0):
        empress.write("t", [1.0], start=1)
    stored = empress.open(path)["run"]
    np.testing.assert_array_equal(stored.read("t", box=np.s_[0:3]), [np.nan, 1, np.nan])
    assert np.isnan(stored.variables["t"].fill)


@pytest.mark.parametrize("change", [{"dtype": "f8"}, {"fill": 0}, {"stitch": False}])
def test_declaring_a_variable_again_differently_is_refused(run, path, change):
    put(run, 0, [1])
    run.close()
    with empress.create(path, resume=True) as again:
        again.define("s", dtype="i4", stitch=True, fill=-1)
        with pytest.raises(empress.UsageError):
            again.define("s", **{"dtype": "i4", "stitch": True, "fill": -1, **change})


@pytest.mark.parametrize("ndim", [0, 1, 2, 5])
def test_any_number_of_axes_works(run, ndim):
    block = np.arange(2**ndim).reshape((2,) * ndim)
    for n, values in enumerate([block, block, block + 1]):
        put(run, n, values, start=(-1,) * ndim)
    for n, values in enumerate([block, block, block + 1]):
        np.testing.assert_array_equal(run.read("s", n), values)
        assert len(run.find("s >= 0", steps=n)) == block.size


def test_a_read_does_not_grow_with_the_history(run, path, monkeypatch):
    for n in range(130):
        put(run, n, [n] * 2, start=n % 2 * 2)
    opened, rows = [], []
    open_file, scan = DataFile.__init__, Scanner.scan

    def counting(self, wanted):
        rows.extend(part.count for part in scan(self, wanted))
        return scan(self, wanted)

    monkeypatch.setattr(DataFile, "__init__", lambda *a: opened.append(a) or open_file(*a))
    monkeypatch.setattr(Scanner, "scan", counting)
    assert empress.open(path)["run"].read("s").tolist() == [128, 128, 129, 129]
    assert len(opened) == 2
    assert sum(rows) < 50
    assert len(list((path / "runs/run/log").iterdir())) < 20
