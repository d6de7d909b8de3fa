import json
import os
import random
import subprocess
import sys
import time

import numpy as np
import pytest

import empress
from empress.cli.main import main
from tests.jobs.launch import ROOT

ODD_NAME = "a b; $(echo c) '{step}'"


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("EMPRESS_STATE_DIR", str(tmp_path / "state"))


def write(run, steps):
    for n in steps:
        with run.step(n, time=n / 2):
            empress.write("t", np.full(3, float(n)))


def program(folder, name, body):
    (folder / name).write_text(f"#!/bin/sh\n{body}\n")
    (folder / name).chmod(0o755)
    return folder / name


def test_events_print_as_tables_or_as_lines_of_json(path, capsys):
    with empress.create(path, "a") as run:
        write(run, range(3))
    assert main(["watch", str(path), "chunks where max > 1", "--run", "a"]) == 0
    assert capsys.readouterr().out.startswith('match in run "a", record 4, step 2\n')
    assert main(["watch", str(path), "chunks", "--since=2", "--timeout=0", "--format=json"]) == 0
    events = map(json.loads, capsys.readouterr().out.splitlines())
    assert [(e["seq"], e["rows"][0]["max"]) for e in events] == [(3, 1), (4, 2)]


def test_a_command_gets_values_as_they_are_and_its_failure_loses_nothing(path, tmp_path, capfd):
    with empress.create(path, ODD_NAME) as run:
        write(run, range(3))
    body = f'[ "$EMPRESS_STEP" = 0 -o -e {tmp_path}/mended ] && echo "$1|$2|$EMPRESS_RUN"'
    command = f"{program(tmp_path, 'show', body)} {{run}} t={{time}}"
    words = ["watch", str(path), "steps", "--timeout=0", "--name=n", "--exec", command]
    assert main(words) == 1
    (tmp_path / "mended").touch()
    assert main(words) == 0
    out, err = capfd.readouterr()
    assert out.splitlines() == [f"{ODD_NAME}|t={t}|{ODD_NAME}" for t in (0.0, 0.5, 1.0)]
    assert "status 1 for record 3" in err


def test_the_slurm_script_submits_each_match_once(path, tmp_path):
    with empress.create(path, "a") as run:
        write(run, range(4))
    program(tmp_path, "sbatch", "printf '%s|' \"$@\"; echo")
    program(tmp_path, "empress", f'exec "{sys.executable}" -m empress "$@"')
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    script = ROOT / "slurm" / "analyse-matches.sh"
    words = [script, path, "a", "steps where max > 1", "it's a job.sh", "--time=5"]
    outputs = [subprocess.check_output(words, env=environment, text=True, cwd=ROOT) for _ in "12"]
    jobs = [f"--job-name=analyse-{n}|--time=5|it's a job.sh|{path}|a|{n}|\n" for n in (2, 3)]
    assert outputs == ["".join(jobs), ""]


def test_a_watcher_that_is_killed_at_random_misses_nothing(path):
    chance, seen, kills = random.Random(8), [], 5
    words = [sys.executable, "-m", "empress", "watch", path, "chunks", "--run=a"]
    words += ["--name=n", "--format=json"]

    def steps_in(lines):
        return [json.loads(line)["step"] for line in lines if line.endswith("\n")]

    with empress.create(path, "a") as run:
        for first in range(0, 14 * kills, 14):
            write(run, range(first, first + 10))
            with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, cwd=ROOT) as watcher:
                try:
                    seen += steps_in(
                        [watcher.stdout.readline() for _ in range(chance.randint(1, 6))]
                    )
                    time.sleep(chance.uniform(0, 0.004))
                finally:
                    watcher.kill()
                seen += steps_in(watcher.stdout)
            write(run, range(first + 10, first + 14))
    seen += steps_in(subprocess.check_output(words, text=True, cwd=ROOT).splitlines(keepends=True))
    assert list(dict.fromkeys(seen)) == list(range(14 * kills))
    assert len(seen) <= 14 * kills + kills
