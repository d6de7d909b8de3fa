"""What `make test-slurm` runs."""

import re
import sys

import empress
from tests.slurm.cluster import SMALL, right_flag

ONE_RANK_DIES = """
import os, signal, time
from mpi4py import MPI
import empress

rank = MPI.COMM_WORLD.rank
with empress.create("hot_spots.empress", timeout=4) as run:
    for n in range(2):
        try:
            with run.step(n):
                empress.write("x", [n], start=rank, shape=4)
                if (n, rank) == (1, 2):
                    os.kill(os.getpid(), signal.SIGKILL)
        except empress.AbortedError as error:
            print(f"survivor {rank} misses {list(error.ranks)}: {error}", flush=True)
            time.sleep(2)  # the first to raise ends the job
            raise
"""


def test_an_analysis_follows_a_simulation_that_records_its_job_id(cluster):
    job = cluster.submit("hosted", *SMALL)
    after = [f"--dependency=afterok:{job}"]
    analysis = cluster.submit("analysis", f"hosted-{job}", options=after)
    cluster.finish(job)
    cluster.finish(analysis)

    assert "srun started one world of 4 ranks on 2 nodes" in cluster.printed()
    row = cluster.runs()[f"hosted-{job}"]
    assert (row.job_id, row.ranks, row.steps, row.state) == (job, 4, 3, "closed")
    run = empress.open(cluster.store)[row.run]
    counts = [(run.read("temperature", step) > 600).sum() for step in range(3)]
    assert run.tags("hot_volume").values("value") == counts
    assert counts[0] > 0


def test_a_wrong_mpi_flag_is_named_before_anything_is_written(cluster):
    solver = sys.executable, "examples/hot_spots.py", cluster.store, *SMALL
    job = cluster.run("srun", "--mpi=none", "-N2", *solver)
    assert job.returncode != 0
    assert f"use srun {right_flag()}" in job.stdout
    assert not cluster.store.exists()


def test_the_survivors_name_a_killed_rank_and_end_the_job(cluster):
    (cluster.cwd / "job.py").write_text(ONE_RANK_DIES)
    job = cluster.run("srun", right_flag(), "-N4", sys.executable, "job.py")
    assert job.returncode != 0
    if right_flag() != "--mpi=pmix":  # with which Slurm ends every rank at once
        assert sorted(re.findall(r"survivor (\d) misses \[2\]", job.stdout)) == ["0", "1", "3"]
    assert empress.open(cluster.store)["run"].last_step == 0


def test_a_signalled_run_stops_is_requeued_and_resumes(cluster):
    job = cluster.submit("requeue", "--cells", 16, "--steps", 30, "--updates", 400)
    name = f"requeue-{job}"
    cluster.wait_until(lambda: cluster.has_a_step(name))
    cluster.run("scancel", "--signal=USR1", job)
    cluster.release(job)
    cluster.finish(job)

    last = int(re.search(r"4 ranks stopped after step (\d+)", cluster.printed())[1])
    assert f"wrote {29 - last} steps" in cluster.printed()
    assert empress.open(cluster.store)[name].steps()["step"].tolist() == list(range(30))
