"""Large bytes are written on another thread, which the caller must never notice."""

import errno
import os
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
