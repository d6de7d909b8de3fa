import sys

import numpy as np

import empress
from tests.jobs.launch import ROOT, launch, output_of


def test_the_demo_replaces_its_store_and_finds_what_a_full_read_finds(tmp_path):
    store = tmp_path / "hot_spots.empress"
    (store / "left over").mkdir(parents=True)
    output = output_of(launch(ROOT / "examples/demo.sh", cwd=tmp_path))
    assert "hot cells as a full read" in output
    assert "saved" in output

    run = empress.open(store)["drift"]
    assert set(run.chunks()["rank"]) == {0, 1, 2, 3}
    assert len(run.chunks(where="tag.hot_cells")) == len(run.chunks(where="max > 600")) > 0
    assert (np.diff(run.tags("peak")["start"][:, 0]) > 0).all()
    # The halo exchange loses no heat.
    assert np.isclose(run.read("temperature", 0).sum(), run.read("temperature").sum(), rtol=1e-12)


def test_py_pde_reads_back_its_own_field(tmp_path, path):
    job = launch(sys.executable, ROOT / "examples/with_py_pde.py", path, cwd=tmp_path, ranks=2)
    assert "equals the solver's own field" in output_of(job)
    assert empress.open(path)["allen-cahn"].chunks(steps=100)["rank"].tolist() == [0, 1]
