"""The scripts that test_short.py leaves out, and a real time limit."""

import empress
from tests.slurm.cluster import SMALL


def test_dedicated_servers_write_no_chunks(cluster):
    cluster.finish(job := cluster.submit("dedicated", *SMALL))
    row = cluster.runs()[f"dedicated-{job}"]
    assert (row.job_id, row.steps) == (job, 3)
    assert set(empress.open(cluster.store)[row.run].chunks()["rank"]) == {0, 1, 2, 3}


def test_an_array_writes_its_members_into_one_store(cluster):
    cluster.finish(job := cluster.submit("ensemble", *SMALL))
    assert sorted(row.job_id for row in cluster.runs().values()) == sorted(cluster.show(job, "%A"))
    found = empress.open(cluster.store).runs(where="param.diffusivity > 0.02 and tag.finished")
    assert sorted(found.values("run")) == [f"member-{job}-2", f"member-{job}-3"]


def test_the_analysis_of_a_failed_simulation_is_cancelled(cluster):
    job = cluster.submit("hosted", *SMALL, SLURM_MPI_TYPE="none")
    analysis = cluster.submit("analysis", "any", options=[f"--dependency=afterok:{job}"])
    cluster.finish(job, "FAILED")
    cluster.finish(analysis, "CANCELLED")
    assert "use srun --mpi=pmi" in cluster.printed()


def test_the_benchmark_sweeps_at_a_small_size(cluster):
    small = {"WRITERS": "2 4", "RATIOS": "2", "CHUNK_KB": "64"}
    options = "--ntasks=4", "--nodes=1-2", "--mem-per-cpu=500M"
    cluster.finish(job := cluster.submit("benchmark", "--size", "tiny", options=options, **small))
    folders = {path.parent.name for path in (cluster.cwd / "results" / job).glob("*/*.json")}
    assert folders == {"metadata-share", "2-writers-2-to-1", "4-writers-2-to-1"}


def test_the_time_limit_warns_a_run_in_time_to_stop(cluster):
    endless = "--cells", 16, "--steps", 10**6, "--updates", 400
    # Slurm looks at the limits twice a minute, and may signal that much earlier.
    job = cluster.submit("requeue", *endless, options=["--time=1", "--signal=USR1@15"])
    cluster.wait_until(lambda: "stopped after step" in cluster.printed())
    stopped = cluster.runs()[f"requeue-{job}"]
    assert stopped.state == "closed"
    cluster.release(job)
    cluster.wait_until(lambda: cluster.runs()[stopped.run].last_step > stopped.last_step)
