"""One query over variables that differ in their axes, types and coordinates."""

import numpy as np
import pytest

import empress


def test_runs_may_give_one_name_different_axes_and_types(path):
    for name, block, value in [("flat", np.ones(4), 1), ("square", np.ones((4, 4), "i1"), "a")]:
        with empress.create(path, name) as run, run.step(0):
            empress.tag("note", value, on=empress.write("v", block))
    store = empress.open(path)
    assert [chunk.read().shape for chunk in store.query("chunks")] == [(4,), (4, 4)]
    assert store.query("chunks where tag.note = 'a'")["run"].tolist() == ["square"]
    assert store.query("tags")["value"].tolist() == [1, "a"]
    for var in (None, "v"):
        assert store.query("chunks", var=var, box=np.s_[1, 1])["run"].tolist() == ["square"]
    with pytest.raises(empress.UsageError, match="3 axes"):
        store.query("chunks", box=np.s_[1, 1, 1])


def test_a_negative_box_is_for_the_variables_without_a_shape(path):
    with empress.create(path) as run, run.step(0):
        empress.write("grid", np.ones(4))
        empress.write("open", np.ones(4), start=-2)
    assert run.chunks(box=np.s_[-1:])["var"].tolist() == ["open"]
    with pytest.raises(empress.UsageError, match="never count from the end"):
        run.chunks("grid", box=np.s_[-1:], steps=[])
