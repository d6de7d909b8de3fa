import sys

import empress
from tests.jobs.launch import ROOT, launch, output_of


def test_jobs_of_any_size_extend_the_weld(tmp_path, path):
    command = sys.executable, ROOT / "examples/weld.py", path, "--steps", "3"
    output_of(launch(*command, cwd=tmp_path, ranks=2))
    assert "saved" in output_of(launch(*command, "--picture", "weld.png", cwd=tmp_path))
    spin = empress.open(path)["weld"].read("spin")
    assert spin.shape == (96 + 5 * 4, 160)
    assert spin.min() == 0  # the pool, and no cell unwritten
