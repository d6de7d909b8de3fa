"""With `timeout=`, a rank of each role stops, dawdles or dies, at each point of a commit."""

import concurrent.futures
import json
import os
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pytest

import empress
from tests.jobs.launch import launch

ROLES = {"coordinator": 0, "subordinate": 4, "hosted": 2, "subcoordinator": 3, "dedicated": 5}

# mpiexec kills the survivors of a rank that dies by a signal, unless a shell hides that from it.
SPARING = "-disable-auto-cleanup", "sh", "-c", 'trap "" USR1; "$@" || exit 1', "sh"


class Case(NamedTuple):
    role: str
    fate: str
    point: str
    call: str = "step"
    flags: str = ""

    def __str__(self):
        return "-".join(filter(None, self)).replace(" ", "-")


CASES = [
    Case("subordinate", "dead", "before-rows", flags="pool"),
    Case("subordinate", "stopped", "after-vote", "close"),
    Case("subcoordinator", "stopped", "after-vote", flags="uncaught"),
    Case("hosted", "stopped", "before-rows", flags="background"),
    Case("dedicated", "stopped", "before-rows"),
    Case("coordinator", "slow", "before-link"),
    Case("coordinator", "dead", "after-link", "close"),
]
if os.environ.get("EMPRESS_ALL_FAULTS"):
    every = [
        Case(role, fate, point, call)
        for role, rank in ROLES.items()
        for fate in ("stopped", "slow", "dead")
        for point in ["before-rows", *(["after-vote"] if rank else ["before-link", "after-link"])]
        for call in ("step", "close")
    ]
    CASES = list(dict.fromkeys(CASES + every))


def run_job(case, folder):
    return launch(
        *(SPARING if case.fate == "dead" else ()),
        *(sys.executable, Path(__file__).with_name("silent_rank.py")),
        *(ROLES[case.role], case.fate, case.point, case.call, *case.flags.split()),
        cwd=folder,
        ranks=6 if case.role == "dedicated" or "pool" in case.flags else 5,
    )


@pytest.fixture(scope="module")
def jobs(request, tmp_path_factory):
    """The selected cases' jobs. They mostly wait, so they overlap."""
    chosen = [item for item in request.session.items if item.path == Path(__file__)]
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        started = {}
        for case in (item.callspec.params["case"] for item in chosen):
            folder = tmp_path_factory.mktemp("job")
            started[case] = folder, threads.submit(run_job, case, folder)
            time.sleep(1)  # starting is what takes the cores
        yield started


@pytest.mark.parametrize("case", CASES, ids=str)
def test_survivors_agree_name_the_failed_rank_and_exit(jobs, case):
    folder, job = jobs[case][0], jobs[case][1].result()
    victim = ROLES[case.role]
    commits = case.point in ("after-vote", "after-link")
    if case.call == "close":
        aborted = [] if commits else ["close"]
    elif case.fate == "slow":
        aborted = [] if commits else [1]
    else:
        aborted = [2] if commits else [1, 2]
    witnesses = set(range(5)) - (set() if case.fate == "slow" else {victim})
    for call in [0, 1, 2, "close"]:
        files = [folder / f"told-{call}-{rank}" for rank in witnesses]
        if "uncaught" in case.flags and call not in (0, 1):  # the first to raise ends the others
            files = [file for file in files if file.exists() and file.read_text()]
        for told in (json.loads(file.read_text()) for file in files):
            if call in aborted:
                assert told[0] == [victim], (told, job.stdout)
                assert f"rank {victim} did not answer" in told[1]
            else:
                assert told == "ok", job.stdout
    if case.fate == "slow":
        assert job.returncode == 0, job.stdout
    else:
        assert job.returncode != 0
        assert f"rank {victim} did not answer" in job.stdout

    store = folder / "out.empress"
    run = empress.open(store)["run"]
    assert run.steps()["step"].tolist() == [n for n in range(3) if n not in aborted]
    assert all((run.read("x", n) == n).all() for n in run.steps()["step"])
    assert len(empress.verify(store)) == 0
