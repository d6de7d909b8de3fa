"""Small runs whose every value is known."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

import empress
from empress.storage.layout import run_folder
from empress.storage.log import Log


def field(step):
    return np.arange(48.0).reshape(6, 8) + 100 * step


def write_step(run, step):
    with run.step(step, time=step / 2):
        for row in (0, 3):
            chunk = empress.write("u", field(step)[row : row + 3], start=(row, 0), shape=(6, 8))
            empress.tag("row", row, on=chunk)
        empress.tag("energy", step * 1.5)


def write_steps(path, steps, **options):
    with empress.create(path, "r", **options) as run:
        for step in steps:
            write_step(run, step)


def check_steps(run, steps):
    """The run shows these steps, each whole, and nothing else."""
    steps = list(steps)
    assert run.steps()["step"].tolist() == steps
    if steps:
        assert run.chunks()["max"].tolist() == [field(n)[r, -1] for n in steps for r in (2, 5)]
        assert run.tags("energy")["value"].tolist() == [n * 1.5 for n in steps]
        assert run.tags("row")["value"].tolist() == [0, 3] * len(steps)
    for step in steps:
        np.testing.assert_array_equal(run.read("u", step), field(step))


def log_of(path):
    return Log(run_folder(str(path), "r"))


def data_file(path, step):
    """The first data file of the newest commit of a step."""
    commit = [r for r in log_of(path).records(1) if getattr(r, "step", None) == step][-1]
    return path / f"runs/r/data/{commit.tx}-w{min(commit.files)}.h5"


def flip(file, offset):
    data = bytearray(file.read_bytes())
    data[offset] ^= 0x10
    file.write_bytes(data)


def python(code, *arguments, launcher=()):
    """Run code in a process of its own, with these helpers at hand."""
    prelude = "import os, sys, numpy as np, empress\nfrom tests.storage.runs import *\n"
    command = [*launcher, sys.executable, "-c", prelude + textwrap.dedent(code), *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
