import errno
import json
import os
import shutil
import stat
import sys

import pytest

from empress.cli.main import main
from empress.storage import disk, probes
from tests.jobs.launch import launch, output_of, script

DOCTOR = sys.executable, "-m", "empress", "doctor"


def refuse(*arguments):
    raise OSError(errno.EPERM, os.strerror(errno.EPERM))


def sync_only_files(descriptor):
    if stat.S_ISDIR(os.fstat(descriptor).st_mode):
        refuse()


def test_a_store_to_come_is_tried_where_it_would_be_and_nothing_is_left(tmp_path, capsys):
    assert main(["doctor", str(tmp_path / "new/out.empress")]) == 0
    assert str(tmp_path) in capsys.readouterr().out
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("module", "name", "fault", "check"),
    [
        (os, "mkdir", refuse, "folder"),
        (os, "link", refuse, "hard links"),
        (os, "link", shutil.copyfile, "hard links"),
        (os, "fsync", refuse, "fsync"),
        (os, "fsync", sync_only_files, "fsync"),
        (disk, "names_in", lambda folder: [], "listings"),
        (probes, "space", lambda folder: probes.Space(0, 5), "free space"),
    ],
)
def test_a_fault_fails_its_check(tmp_path, capsys, monkeypatch, module, name, fault, check):
    with monkeypatch.context() as patch:
        patch.setattr(module, name, fault)
        assert main(["doctor", str(tmp_path), "--format", "json"]) == 1
    verdicts = {row["check"]: row["verdict"] for row in json.loads(capsys.readouterr().out)}
    assert verdicts[check] == "problem"
    assert not os.listdir(tmp_path)


def test_a_file_is_no_place_for_a_store(path, capsys):
    path.touch()
    assert main(["doctor", str(path)]) == 1
    assert "is not a folder" in capsys.readouterr().out


def test_ranks_give_one_report(tmp_path):
    output = output_of(launch(*DOCTOR, cwd=tmp_path, ranks=3))
    assert output.count("one world of 3 ranks") == 1
    assert not os.listdir(tmp_path)


def test_a_rank_that_cannot_see_the_folder_is_named(tmp_path):
    source = """
        import os, sys
        from mpi4py import MPI
        from empress.cli.main import main

        if MPI.COMM_WORLD.rank == 1:
            isdir = os.path.isdir
            os.path.isdir = lambda path: ".tmp-" not in str(path) and isdir(path)
        sys.exit(main(["doctor"]))
    """
    job = script(source, cwd=tmp_path, ranks=2)
    assert job.returncode == 1
    assert "on rank 1" in job.stdout
    assert os.listdir(tmp_path) == ["job.py"]


@pytest.mark.parametrize(("tasks", "status"), [("1", 0), ("4", 1)])
def test_no_mpi_is_a_problem_only_under_a_launcher(tmp_path, tasks, status):
    env = {"MPI4PY_LIBMPI": "no-such-library.so", "SLURM_STEP_NUM_TASKS": tasks}
    job = launch(*DOCTOR, cwd=tmp_path, env=env)
    assert job.returncode == status
    assert "site's MPI module" in job.stdout
