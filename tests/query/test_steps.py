import numpy as np

import empress


def test_a_tag_in_a_box_without_cells_finds_its_step(path):
    with empress.create(path) as run, run.step(0):
        empress.write("v", np.ones(2), start=0, shape=10)
        empress.tag("void", True, var="v", box=np.s_[5:])
    assert len(run.steps("tag.void", var="v", box=np.s_[6:])) == 1
    assert not run.steps(var="v", box=np.s_[6:])


def test_the_mean_of_a_step_weighs_chunks_by_their_valid_cells(path):
    with empress.create(path) as run, run.step(0):
        empress.write("v", [1.0, np.nan], start=0, shape=6)
        empress.write("v", [5.0, 5.0, 5.0], start=2, shape=6)
        empress.write("v", [np.nan], start=5, shape=6)
    assert len(run.steps("mean = 4 and nans = 2 and min = 1")) == 1
