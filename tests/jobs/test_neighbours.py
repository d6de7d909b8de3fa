"""Several jobs, analysts and notebooks on one store at once."""

import contextlib
import sys
import textwrap
import time

import empress
from tests.jobs.launch import finished, output_of, started

PRELUDE = """
import os, sys, time
from mpi4py import MPI
import empress

world, name = MPI.COMM_WORLD, sys.argv[1]

def reach(point):
    open(f"{point}-{name}", "w").close()
    while not os.path.exists(f"past-{point}"):
        time.sleep(0.001)

def write(run, n):
    with run.step(n):
        size = 12 // world.size
        empress.write("x", [float(n)] * size, start=(size * world.rank,), shape=(12,))
"""


@contextlib.contextmanager
def jobs(source, folder, count=1, ranks=2):
    """Jobs named 0, 1..., which are held where they call `reach("start")`."""
    (folder / "job.py").write_text(PRELUDE + textwrap.dedent(source))
    with contextlib.ExitStack() as stack:
        running = [
            stack.enter_context(started(sys.executable, "job.py", n, cwd=folder, ranks=ranks))
            for n in range(count)
        ]
        for n, job in enumerate(running):
            while not (folder / f"start-{n}").exists():
                assert job.poll() is None, job.stdout.read()
                time.sleep(0.01)
        yield running


def outputs(running, folder):
    (folder / "past-start").touch()
    return [output_of(finished(job)) for job in running]


def test_a_resumed_job_on_another_rank_count_fences_the_live_one(tmp_path, path):
    source = """
    with empress.create("out.empress", servers=2) as run:
        write(run, 0)
        reach("start")
        for n in (1, 2):
            try:
                write(run, n)
            except empress.AbortedError as error:
                os.write(1, f"{error}\\n".encode())
    """
    with jobs(source, tmp_path, ranks=3) as running, empress.create(path, resume=True) as run:
        assert run.last_step == 0
        assert outputs(running, tmp_path)[0].count("another job has resumed") == 2 * 3
        with run.step(1):
            empress.write("x", [-1.0] * 12)
    run = empress.open(path)["run"]
    assert [run.read("x", n).tolist() for n in run.steps()["step"]] == [[0] * 12, [-1] * 12]


def test_jobs_share_a_new_store_and_exactly_one_creates_each_contested_run(tmp_path, path):
    source = """
    reach("start")
    for n in range(10):
        try:
            with empress.create("out.empress", f"contested{n}") as run:
                write(run, int(name))
            if world.rank == 0:
                print(n, name)
        except empress.RunExistsError:
            pass
    with empress.create("out.empress", f"own{name}") as run:
        for n in range(20):
            write(run, n)
    """
    with jobs(source, tmp_path, count=4) as running:
        wins = [line.split() for line in "".join(outputs(running, tmp_path)).splitlines()]
    assert sorted(int(n) for n, _ in wins) == list(range(10))
    store = empress.open(path)
    for n, winner in wins:
        assert store[f"contested{n}"].steps()["step"].tolist() == [int(winner)]
    assert [len(store[f"own{n}"].steps()) for n in range(4)] == [20] * 4
    assert len(empress.verify(path)) == 0


def test_two_jobs_that_add_100_tags_each_leave_200(tmp_path, path):
    empress.create(path).close()
    source = """
    run = empress.open("out.empress")["run"]
    reach("start")
    for n in range(100):
        run.tag("seen", 100 * int(name) + n)
    """
    with jobs(source, tmp_path, count=2, ranks=1) as running:
        outputs(running, tmp_path)
    assert sorted(empress.open(path)["run"].tags("seen")["value"]) == list(range(200))


def test_an_analyst_and_a_notebook_work_while_a_job_writes_and_compacts(tmp_path, path):
    source = """
    with empress.create("out.empress", servers=2) as run:
        write(run, 0)
        reach("start")
        while not world.bcast(os.path.exists("enough")):
            write(run, run.last_step + 1)
    """
    with jobs(source, tmp_path) as running:
        stale, run = empress.open(path)["run"], empress.open(path)["run"]
        (tmp_path / "past-start").touch()
        tagged = []
        while run.refresh().last_step < 70 or len(tagged) < 20:
            assert running[0].poll() is None, running[0].stdout.read()
            step = run.last_step
            assert run.chunks("x")["max"].tolist() == [n // 2 for n in range(2 * step + 2)]
            assert (run.read("x") == step).all()
            run.tag("seen", len(tagged), step=step)
            tagged.append(step)
            if len(tagged) % 4 == 0:
                empress.gc(path)
        (tmp_path / "enough").touch()
        outputs(running, tmp_path)
    assert stale.chunks("x")["max"].tolist() == [0, 0]
    assert sorted(run.refresh().tags("seen")["step"]) == tagged
    assert len(empress.verify(path)) == 0
