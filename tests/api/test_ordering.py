import numpy as np
import pytest

import empress


def test_steps_are_ordered_by_statistics_and_tags(run):
    top = run.steps(var="temperature", box=np.s_[:2], order_by="max desc", limit=2)
    assert [(row.step, row.max) for row in top] == [(3, 3095), (2, 2095)]
    assert run.steps(order_by="nans, mean desc").values("step") == [3, 2, 1, 0]
    run.tag("energy", -1, step=2)
    assert run.steps(order_by="tag.energy").values("tag.energy") == [-1, 0, 1.5, 4.5]
    assert run.steps(order_by="tag.energy desc").values("tag.energy") == [4.5, 3, 1.5, 0]
    fronts = run.steps(box=np.s_[1:3], order_by="tag.front desc")
    assert fronts.values("tag.front") == [0.5, 0.25, None, None]
    assert len(run.steps("step > 9", order_by="tag.energy, min")) == 0


def test_runs_are_ordered_by_parameters_and_tags(store):
    assert store.runs(order_by="param.dt desc").values("run") == ["calm", "blast"]
    assert store.runs(order_by="tag.energy desc").values("tag.energy") == [4.5, None]
    assert store.runs("param.dt > 0.1", order_by="param.mesh.kind").values("run") == ["calm"]
    with pytest.raises(empress.NotFoundError, match="did you mean"):
        store.runs(order_by="param.dtt")


@pytest.mark.parametrize("values", [np.array([3, -128, 127], "i1"), np.array([1, -9j, 2 + 2j])])
def test_rows_are_ordered_by_magnitude(path, values):
    with empress.create(path) as run, run.step(0):
        for n, value in enumerate(values):
            empress.write("v", [value] * np.ones(1, values.dtype), start=n)
    cells = run.find("abs(v) != 0", order_by="abs(v) desc", limit=2)
    assert cells.index.tolist() == [[1], [2]]
    assert run.chunks(order_by="abs(min) desc")["start"].tolist() == [[1], [2], [0]]
