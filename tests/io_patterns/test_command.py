"""The whole benchmark at its tiny size. No time is asserted."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from io_patterns import cases, options

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
WITHOUT_ADIOS2 = """
import runpy, sys
sys.modules["adios2"] = None
runpy.run_module("io_patterns", run_name="__main__")
"""


def results_of(command, out, *arguments):
    done = subprocess.run(
        [*command, *arguments, "--size", "tiny", "--out", out],
        capture_output=True,
        text=True,
        timeout=150,
    )
    assert done.returncode == 0, done.stderr
    return json.loads((out / "results.json").read_text())


def test_one_process_measures_every_case_and_leaves_only_its_reports(tmp_path):
    results = results_of([sys.executable, "-m", "io_patterns"], tmp_path, "--ratio", "32")

    assert list(results["cases"]) == cases.names()
    for case in results["cases"].values():
        assert case["figures"]
        assert all(figure["value"] is not None for figure in case["figures"])
    plots = {f"{name}.png" for name in cases.names()}
    assert {path.name for path in tmp_path.iterdir()} == {"results.json", "results.md", *plots}
    assert "† From logical ranks" in (tmp_path / "results.md").read_text()


def test_two_ranks_write_and_one_reads(tmp_path):
    command = [MPIEXEC, "-n", "2", sys.executable, "-m", "io_patterns"]
    results = results_of(command, tmp_path, "write", "patterns", "tiny-step", "--seed", "7")

    assert (results["hardware"]["ranks"], results["settings"]["readers"]) == ("2", 1)
    assert list(results["cases"]) == ["write", "patterns", "tiny-step"]


def test_an_absent_peer_is_reported_as_absent(tmp_path):
    results = results_of([sys.executable, "-c", WITHOUT_ADIOS2], tmp_path, "threshold")

    assert results["versions"]["ADIOS2"] == "absent"
    assert {figure["verdict"] for figure in results["cases"]["threshold"]["figures"]} == {"absent"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["wirte"], "choose from"), (["--ratio", "0"], "positive"), (["--readers", "2"], "only 1")],
)
def test_bad_arguments_are_explained(arguments, message, capsys):
    with pytest.raises(SystemExit):
        options.parse(arguments, ranks=1)
    assert message in capsys.readouterr().err
