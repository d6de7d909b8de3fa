"""Handles among threads, forks and each other."""

import multiprocessing
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import empress
from tests.storage.runs import field, write_step, write_steps


def test_a_forked_child_cannot_add_to_its_parents_step(path):
    def child(chunk):
        for call in (lambda: empress.write("b", np.ones(2**17)), lambda: chunk.tag("t", 1.0)):
            with pytest.raises(empress.UsageError):
                call()

    with empress.create(path) as run, run.step(0), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about forking beside threads
        chunk = empress.write("a", np.zeros(2**17))
        chunk.tag("t", 0.0)
        process = multiprocessing.get_context("fork").Process(target=child, args=[chunk])
        process.start()
        process.join()
    assert process.exitcode == 0
    assert list(run.variables) == ["a"]
    assert not run.read("a").any()


def test_threads_share_a_handle_whose_shards_are_merged_away(path):
    with empress.create(path, "r") as writer:
        for step in range(13):
            write_step(writer, step)
        handles = [empress.open(path)["r"] for _ in range(20)]
        for handle in handles:
            handle.chunks(steps=0)
        for step in range(13, 17):
            write_step(writer, step)
    with ThreadPoolExecutor(4) as pool:
        for handle in handles:
            found = list(pool.map(handle.read, ["u"] * 12, range(1, 13)))
            np.testing.assert_array_equal(found, [field(step) for step in range(1, 13)])


def test_many_handles_keep_few_files_open(path):
    write_steps(path, range(4))
    before, handles = len(os.listdir("/dev/fd")), [empress.open(path)["r"] for _ in range(20)]
    for handle in handles:
        for step in range(4):
            handle.read("u", step, np.s_[1:2])
    assert len(os.listdir("/dev/fd")) - before <= 36


def test_a_large_read_works_while_python_exits(path):
    with empress.create(path) as run, run.step(0):
        for row in range(8):
            empress.write("v", np.ones((1, 2**16)), start=(row, 0), shape=(8, 2**16))
    code = "import atexit, sys, empress; run = empress.open(sys.argv[1])['run']"
    code += "; atexit.register(lambda: print(run.read('v').sum()))"
    environment = os.environ | {"EMPRESS_THREADS": "2"}
    done = subprocess.run([sys.executable, "-c", code, path], env=environment, capture_output=True)
    assert float(done.stdout) == 2**19
