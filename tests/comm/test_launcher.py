import sys

import pytest

from empress.comm import launcher
from tests.jobs.launch import launch, output_of, script

SPLIT = {"SLURM_STEP_NUM_TASKS": "4"}  # what a task of `srun -n 4` with the wrong --mpi sees
IMPORTS = "import empress; from mpi4py import MPI\n"


@pytest.mark.parametrize(
    ("library", "remedy"),
    [
        ("MPICH 5.0.2", "srun --mpi=pmi2"),
        ("Open MPI v5.0.8", "srun --mpi=pmix"),
        ("MPI VERSION : CRAY MPICH version 8.1.28", "srun --mpi=cray_shasta"),
        ("Another MPI", "srun --mpi=list"),
    ],
)
def test_the_remedy_fits_the_library(monkeypatch, library, remedy):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    assert remedy in launcher.misfit(library, 1)
    assert launcher.misfit(library, 4) is None


@pytest.mark.parametrize(
    "env",
    [
        {"SLURM_NTASKS": "4"},
        {"SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "1"},
        {"SLURM_STEP_NUM_TASKS": "4", "MPI_LOCALNRANKS": "1", "PMI_SIZE": "1"},
    ],
    ids=["a batch script", "srun -n 1", "mpiexec -n 1"],
)
def test_one_process_in_a_larger_job_is_no_mistake(monkeypatch, env):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    assert launcher.misfit("MPICH", 1) is None


def test_the_mpiexec_of_another_library_is_named(monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    assert "Open MPI's mpiexec started 2 processes" in launcher.misfit("MPICH", 1)


@pytest.mark.parametrize(
    "call",
    [
        "empress.create('out.empress')",
        "empress.create('out.empress', comm=MPI.COMM_WORLD.Dup())",
        "empress.dedicated_servers(MPI.COMM_WORLD, 1)",
    ],
)
def test_a_split_world_writes_nothing(tmp_path, path, call):
    job = script(IMPORTS + call, cwd=tmp_path, env=SPLIT)
    assert job.returncode != 0
    assert "use srun --mpi=pmi" in job.stdout
    assert not path.exists()


def test_a_task_farm_writes_alone_and_reads(tmp_path):
    source = """
with empress.create("out.empress", comm=MPI.COMM_SELF) as run, run.step(0):
    empress.write("x", [7])
for comm in None, MPI.COMM_WORLD:
    print(empress.open("out.empress", comm=comm)["run"].chunks()["max"])
"""
    assert output_of(script(IMPORTS + source, cwd=tmp_path, env=SPLIT)) == "[7]\n[7]\n"


def test_the_doctor_sees_a_split_world(tmp_path):
    job = launch(sys.executable, "-m", "empress", "doctor", cwd=tmp_path, env=SPLIT)
    assert job.returncode == 1
    assert "use srun --mpi=pmi" in job.stdout
