"""Large bytes are written on another thread, which the caller must never notice."""

import errno
import os
import subprocess
import sys
import time

import numpy as np
import pytest

import empress
from empress.storage import threads

SIZES = pytest.mark.parametrize("cells", [2**14, 2**21], ids=["packed", "large"])
TOTAL = 2**22


@pytest.fixture(autouse=True)
def free_cores(monkeypatch):
    monkeypatch.setattr(threads, "count", lambda: 3)


def write(run, step, cells):
    with run.step(step):
        block = np.empty(cells)
        for first in range(0, TOTAL, cells):
            block[:] = np.arange(first, first + cells)
            empress.write("x", block, start=(first,), shape=(TOTAL,))
        block[:] = -1


@SIZES
def test_a_block_can_be_changed_at_once_however_slow_the_disk(path, monkeypatch, cells):
    monkeypatch.setattr(os, "pwrite", lambda *a, real=os.pwrite: time.sleep(0.005) or real(*a))
    with empress.create(path) as run:
        write(run, 0, cells)
        assert np.array_equal(run.read("x"), np.arange(TOTAL))


@SIZES
@pytest.mark.parametrize("full_at", [2**22, 8 * TOTAL - 2**16], ids=["early", "at the end"])
def test_a_full_disk_aborts_the_step_and_spares_the_next(path, monkeypatch, cells, full_at):
    def pwrite(descriptor, data, offset, real=os.pwrite):
        if offset <= full_at < offset + len(data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real(descriptor, data, offset)

    with empress.create(path) as run:
        with monkeypatch.context() as patch:
            patch.setattr(os, "pwrite", pwrite)
            with pytest.raises(empress.EmpressError, match="No space left"):
                write(run, 0, cells)
        write(run, 1, cells)
        assert run.steps().values("step") == [1]
        assert np.array_equal(run.read("x"), np.arange(TOTAL))


NO_THREADS = """
import atexit, threading
import h5py, numpy as np, empress

with empress.create("out") as run:
    threading.stack_size(2**46)  # no thread can start, as at a limit on processes
    with run.step(0):
        empress.write("v", np.full(2**21, 1.0))
    threading.stack_size(0)
    with open("notes", "w"), open("more notes", "w"), run.step(1):
        empress.write("v", np.full(2**21, 2.0))
with h5py.File("x.h5", "w") as file:
    file["x"] = np.ones(2**20)
atexit.register(empress.index, "indexed", ["x.h5"])
"""


def test_work_is_done_once_where_no_thread_can_start(tmp_path):
    environment = os.environ | {"EMPRESS_THREADS": "3"}
    subprocess.run([sys.executable, "-c", NO_THREADS], cwd=tmp_path, env=environment, check=True)
    run = empress.open(tmp_path / "out")["run"]
    assert [np.unique(run.read("v", step)).tolist() for step in (0, 1)] == [[1.0], [2.0]]
    assert [path.stat().st_size for path in tmp_path.glob("*notes")] == [0, 0]
    assert empress.open(tmp_path / "indexed")["run"].read("x").sum() == 2**20
