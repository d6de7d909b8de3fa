"""Boxes in physical units, and summaries of derived quantities."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import empress

FIELD = np.arange(9 * 7 * 5.0).reshape(9, 7, 5)
POINTS = {"x": -1 + np.arange(9) / 4, "y": 2 - np.arange(7) / 2, "z": np.array([3, 1, 0, -2.5, -3])}
ENDS = st.integers(-32, 32).map(lambda n: n / 8)
RANGES = st.tuples(ENDS, ENDS).map(sorted) | st.tuples(st.none(), ENDS) | st.tuples(ENDS, st.none())


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with empress.create(tmp_path_factory.mktemp("physical")) as run:
        even = {"origin": (-1, 2, None), "spacing": (0.25, -0.5, None)}
        run.define("T", FIELD.shape, axes=tuple(POINTS), coords={"z": POINTS["z"]}, **even)
        with run.step(0, time=0.1 * 3):
            for i in range(9):
                empress.write("T", FIELD[i : i + 1], (i, 0, 0))
                empress.summarize("square", FIELD[i : i + 1] ** 2, (i, 0, 0), FIELD.shape)
            empress.tag("edge", var="T", box={"x": (0.75, None)})
    return run


@given(box=st.dictionaries(st.sampled_from(list(POINTS)), RANGES))
def test_a_range_takes_the_points_between_its_ends(run, box):
    def inside(axis):
        low, high = box.get(axis, (None, None))
        points = POINTS[axis]
        return (points >= (-9 if low is None else low)) & (points <= (9 if high is None else high))

    expected = FIELD[np.ix_(*map(inside, POINTS))]
    assert np.array_equal(run.read("T", box=box), expected)
    assert np.array_equal(run.find("T >= 0", box=box, time=0.3)["T"], expected.ravel())
    assert len(run.chunks("T", box=box)) == (len(expected) if expected.size else 0)


def test_a_number_takes_the_nearest_point(run):
    assert np.array_equal(run.read("T", box={"y": 0.9, "z": -2}), FIELD[:, 2, 3])
    assert run.tags("edge")[0].box == empress.Box((7, 0, 0), FIELD.shape)
    for axis in run.variables["T"].axes:
        assert np.array_equal(axis.at(range(len(POINTS[axis.name]))), POINTS[axis.name])


@pytest.mark.parametrize("box", [{"x": 9}, {"x": -9}, {"w": 0}, {"x": (1, 0)}, {"x": np.nan}])
def test_a_box_outside_the_axes_is_refused(run, box):
    with pytest.raises(empress.EmpressError):
        run.read("T", box=box)


def test_a_summary_has_statistics_and_no_values(run):
    hits = run.chunks("square", "max > 70000")
    assert [run.read("T", box=hit.box).max() ** 2 for hit in hits] == hits["max"].tolist()
    assert len(hits) == 2
    for call in (hits[0].read, lambda: run.read("square"), lambda: run.find("square > 1")):
        with pytest.raises(empress.UsageError, match="summarized"):
            call()
