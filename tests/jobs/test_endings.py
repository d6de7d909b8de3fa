"""How a job ends when one rank cannot go on, while the others wait in their own collective."""

import pytest

import empress
from tests.jobs.launch import output_of, script

PRELUDE = """
import sys
from mpi4py import MPI
import empress

world = MPI.COMM_WORLD

def simulate(comm, servers=None, in_step="", after_step=""):
    with empress.create("out.empress", comm=comm, servers=servers) as run:
        for n in range(3):
            with run.step(n):
                empress.write("x", [1.0], start=(comm.rank,), shape=(comm.size,))
                if n == 1 and comm.rank == 1:
                    exec(in_step)
                comm.Barrier()
            if n == 0 and comm.rank == 1:
                exec(after_step)

def with_pool(**failure):
    with empress.dedicated_servers(world, 1) as pool:
        if pool.comm is not None:
            simulate(pool.comm, pool, **failure)
"""

RAISE = "raise ValueError('the mesh is tangled')"
TRACEBACK = ["Traceback", "ValueError: the mesh is tangled"]


@pytest.mark.parametrize(
    ("main", "shown"),
    [
        (f"simulate(world, in_step={RAISE!r})", TRACEBACK),
        (f"with_pool(in_step={RAISE!r})", TRACEBACK),
        ("simulate(world, in_step='sys.exit()')", ["rank 1 called sys.exit"]),
        ("with_pool(in_step='sys.exit(0)')", ["rank 1 called sys.exit"]),
        ("simulate(world, in_step='sys.exit(\"diverged\")')", ["diverged"]),
        ("simulate(world, after_step='sys.exit(3)')", ["rank 1 called sys.exit"]),
    ],
    ids=["raise", "raise-pool", "exit", "exit-pool", "exit-message", "exit-between-steps"],
)
def test_a_failing_rank_is_shown_and_ends_the_job(tmp_path, path, main, shown):
    job = script(PRELUDE + main, cwd=tmp_path, ranks=3, timeout_s=30)
    assert job.returncode != 0
    assert all(text in job.stdout for text in shown), job.stdout
    run = empress.open(path)["run"]
    assert run.last_step == 0
    assert (run.read("x") == 1).all()


@pytest.mark.parametrize(
    ("failure", "shown"),
    [(RAISE, "the mesh is tangled"), ("sys.exit(3)", "rank 2 called sys.exit")],
)
def test_a_failing_dedicated_server_ends_the_job(tmp_path, failure, shown):
    main = f"""
with empress.dedicated_servers(world, 1) as pool:
    if pool.comm is None:
        {failure}
    simulate(pool.comm, pool)
"""
    job = script(PRELUDE + main, cwd=tmp_path, ranks=3, timeout_s=30)
    assert job.returncode != 0
    assert shown in job.stdout


def test_a_bad_communicator_on_one_rank_ends_the_job(tmp_path):
    main = "simulate(MPI.COMM_NULL if world.rank else world)"
    job = script(PRELUDE + main, cwd=tmp_path, ranks=2, timeout_s=30)
    assert job.returncode != 0
    assert "comm must be an mpi4py communicator" in job.stdout


def test_a_job_that_recovers_and_then_exits_cleanly_succeeds_in_silence(tmp_path, path):
    main = """
with empress.dedicated_servers(world, 1) as pool:
    if pool.comm is None:
        sys.exit()
    with empress.create("out.empress", servers=pool) as run:
        try:
            with run.step(0):
                if world.rank == 1:
                    sys.exit(2)
        except (SystemExit, empress.AbortedError):
            pass
        with run.step(1):
            pass
        sys.exit(0)
"""
    assert output_of(script(PRELUDE + main, cwd=tmp_path, ranks=3, timeout_s=30)) == ""
    assert empress.open(path).runs()["state"].tolist() == ["closed"]


def test_a_job_that_gives_up_with_large_rows_in_flight_can_still_succeed(tmp_path):
    main = """
import numpy as np
try:
    with empress.create("out.empress") as run, run.step(0):
        if world.rank == 0:
            raise ValueError
        empress.write("x", np.zeros(50_000), start=(50_000 * world.rank,))
        empress.tag_boxes("cell", 1.0, var="x", start=range(50_000), stop=range(1, 50_001))
except (ValueError, empress.AbortedError):
    pass
"""
    assert output_of(script(PRELUDE + main, cwd=tmp_path, ranks=3, timeout_s=30)) == ""
