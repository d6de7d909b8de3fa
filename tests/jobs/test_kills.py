"""Real jobs get SIGKILL at seeded moments, and the next one resumes what they left."""

import contextlib
import os
import random
import signal
import sys
import time
from pathlib import Path

import pytest

import empress
from tests.jobs import endless
from tests.jobs.launch import started

KILLS = int(os.environ.get("EMPRESS_KILLS", 5))
KILLS_PER_STORE = 5


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def acknowledged(folder):
    notes = folder / "acknowledged"
    return max(map(int, notes.read_text().split() if notes.exists() else []), default=-1)


def is_compacting(folder):
    """Whether a span is due, or has not yet replaced its records."""
    return len(list(folder.glob("out.empress/runs/run/log/*.json"))) >= 16


def kill_a_job(folder, rng):
    servers, background = rng.choice([1, 2, "dedicated"]), rng.random() < 0.4
    ranks = rng.choice([2, 2, 3, 4])
    command = sys.executable, endless.__file__, servers, background
    goal = acknowledged(folder) + rng.randint(1, 12)
    has_come, spread_s = rng.choices(
        [
            (lambda: True, 0.03),  # as it creates or resumes the run
            (lambda: acknowledged(folder) >= goal, 0.03),
            (lambda: acknowledged(folder) >= goal and is_compacting(folder), 0.008),
        ],
        weights=[1, 4, 2],
    )[0]
    delay_s, victim = rng.uniform(0, spread_s), rng.randrange(-ranks, ranks)
    with started(*command, cwd=folder, ranks=ranks) as job:
        pids = list(map(int, job.stdout.readline().split()))
        while not has_come() and job.poll() is None:
            time.sleep(0.001)
        time.sleep(delay_s)
        assert job.poll() is None, job.stdout.read()
        for pid in pids if victim < 0 else [pids[victim]]:  # mpiexec then kills the others
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        assert "empress/" not in (output := job.stdout.read()), output  # no traceback of ours
    while any(map(is_running, pids)):
        time.sleep(0.005)


def newest_commit(path):
    """After checking that the run holds exactly what that commit should leave."""
    run = empress.open(path).get("run")
    if run is None or run.last_step is None:
        return -1
    last = int(run.read("x")[0]) // endless.CELLS
    expected = endless.visible_after(last)
    assert run.steps()["step"].tolist() == list(expected)
    for step, commit in expected.items():
        assert (run.read("x", step) == endless.field(commit)).all()
    tags = [(tag.step, tag.start, tag.value) for tag in run.tags("commit")]
    assert sorted(tags) == sorted((c.step, c.start, expected[c.step]) for c in run.chunks("x"))
    assert len(empress.verify(path)) == 0
    return last


@pytest.mark.parametrize("seed", range(-(-KILLS // KILLS_PER_STORE)))
def test_a_kill_loses_no_acknowledged_step_and_shows_no_partial_one(
    tmp_path, path, seed, record_property
):
    rng, last = random.Random(seed), -1
    for kill in range(KILLS_PER_STORE):
        kill_a_job(tmp_path, rng)
        known = max(last, acknowledged(tmp_path))
        if not (path / "empress.json").exists():
            assert known == -1
            continue
        was_compacting = is_compacting(tmp_path)
        last = newest_commit(path)
        assert last in (known, known + 1)
        record_property("kill", f"compacting={was_compacting} unacknowledged={last > known}")
        if kill % 2 == 0:  # the other jobs must resume among the leftovers
            empress.gc(path)
            assert newest_commit(path) == last
