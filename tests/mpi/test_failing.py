"""Full disks, unknown outcomes, long waits and background commits."""

import contextlib
import errno
import logging
import os
import resource
import threading
import time

import numpy as np
import pytest

import empress
from empress.comm import parting
from empress.server import member
from empress.storage import disk
from tests.mpi.field import check_steps, write_steps


@contextlib.contextmanager
def full_disk(is_here, room_bytes=0):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    if is_here:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def broken(*arguments):
    raise OSError(errno.EIO, os.strerror(errno.EIO))


@pytest.mark.parametrize("full", [0, 2, 4], ids=["coordinator", "server", "leaf"])
@pytest.mark.parametrize("cells", [10, 200_000], ids=["packed", "large"])
def test_a_full_disk_on_one_rank_aborts_the_step_and_the_run_goes_on(comm, path, full, cells):
    with empress.create(path, servers=2, group_size=2) as run:
        write_steps(run, comm, [0])
        refused = pytest.raises(empress.EmpressError, match="File too large")
        with refused, full_disk(comm.rank == full), run.step(1):
            empress.write("big", np.ones(cells), start=(cells * comm.rank,))
        write_steps(run, comm, [1])
    check_steps(path, [0, 1])
    assert len(empress.verify(path)) == 0


def test_an_unknown_outcome_says_how_to_find_out(comm, path, monkeypatch):
    def link_then_break(*paths, link=disk.link):
        monkeypatch.setattr(os, "fsync", broken)
        return link(*paths)

    with empress.create(path) as run:
        write_steps(run, comm, [0])
        monkeypatch.setattr(disk, "link", link_then_break)
        with pytest.raises(empress.OutcomeUnknownError, match=r"resume .* run\.last_step"):
            write_steps(run, comm, [1])
        monkeypatch.undo()
    with empress.create(path, resume=True) as run:
        assert run.last_step == 1
    check_steps(path, [0, 1])


def test_without_a_timeout_a_long_wait_is_logged_with_the_rank_awaited(comm, path, monkeypatch):
    class Alarm(logging.Handler):
        def emit(self, record):
            if "for rank 3 to commit" in record.getMessage():
                path.with_name("logged").touch()

    monkeypatch.setattr(member, "LONG_WAIT_S", 0.05)
    monkeypatch.setattr(member.logger, "handlers", [Alarm()])
    with empress.create(path) as run:
        while comm.rank == 3 and not path.with_name("logged").exists():
            time.sleep(0.01)
        write_steps(run, comm, [0])
    check_steps(path, [0])


def test_a_rank_that_was_only_slow_is_waited_for_at_exit_again(comm, path):
    with empress.create(path, timeout=60) as run:
        parting.suspect(run._writer._carrier, "rank 3 did not answer", 60)
        write_steps(run, comm, [0])
        assert parting.patience_s() is None


def test_a_background_commit_overlaps_the_computation_after_it(comm, path, monkeypatch):
    computed = threading.Event()
    with empress.create(path, background=True, servers=2) as run:
        monkeypatch.setattr(os, "fsync", lambda file, sync=os.fsync: computed.wait() and sync(file))
        write_steps(run, comm, [0])
        assert comm.allreduce(empress.open(path)["run"].last_step is None) == comm.size
        computed.set()
        # It finishes with no further call on the run.
        while empress.open(path)["run"].last_step is None:
            time.sleep(0.01)
        run.wait()
    check_steps(path, [0])


@pytest.mark.parametrize("failing", [0, 4], ids=["coordinator", "leaf"])
@pytest.mark.parametrize("call", ["wait", "step", "close"])
def test_a_failed_background_commit_raises_at_the_next_call(comm, path, monkeypatch, failing, call):
    with empress.create(path, background=True, servers=2, ranks_per_file=1) as run:
        write_steps(run, comm, [0])
        run.wait()
        if comm.rank == failing:
            monkeypatch.setattr(os, "fsync", broken)
        with run.step(1):
            empress.write("x", [1.0], start=(comm.rank,))
        with pytest.raises(empress.AbortedError, match=r"step 1 .* Input/output error"):
            write_steps(run, comm, [2]) if call == "step" else getattr(run, call)()
        monkeypatch.undo()
    check_steps(path, [0])


def test_an_edit_raises_when_a_rank_has_left_the_run(comm, path):
    def simulate():
        with empress.create(path, group_size=2) as run:
            write_steps(run, comm, [0])
            if comm.rank == 2:
                raise ValueError("the mesh is tangled")
            run.hide(0)

    with pytest.raises(ValueError if comm.rank == 2 else empress.AbortedError, match="tangled"):
        simulate()
    check_steps(path, [0])


@pytest.mark.parametrize("leaver", [0, 2, 3])
def test_queries_raise_when_a_rank_has_left_the_run(comm, path, leaver):
    with contextlib.suppress(ValueError), empress.create(path, group_size=2, servers=2) as run:
        write_steps(run, comm, [0])
        assert len(run.chunks()) == comm.size
        if comm.rank == leaver:
            raise ValueError("the mesh is tangled")
        for call in (run.chunks, run.refresh, run.close):
            with pytest.raises(empress.AbortedError, match=f"rank {leaver} left .* tangled"):
                call()
    assert len(empress.open(path, comm=comm)["run"].chunks()) == comm.size


def test_a_query_inside_a_step_raises_when_a_rank_has_refused_it(comm, path):
    def query_in_a_step(run):
        with run.step(1):
            if comm.rank == 2:
                raise ValueError("the mesh is tangled")
            run.chunks()

    with empress.create(path, group_size=2) as run:
        write_steps(run, comm, [0])
        with pytest.raises(ValueError if comm.rank == 2 else empress.AbortedError, match="tangled"):
            query_in_a_step(run)
        assert len(run.chunks()) == comm.size
        write_steps(run, comm, [1])
    check_steps(path, [0, 1])


def test_a_query_gives_up_on_a_silent_rank(comm, path):
    with empress.create(path, timeout=3) as run:
        write_steps(run, comm, [0])
        if comm.rank == 0:
            comm.Barrier()
        with pytest.raises(empress.AbortedError, match="rank 0 did not answer"):
            run.chunks()
        if comm.rank != 0:
            comm.Barrier()
        write_steps(run, comm, [1])
        assert len(run.chunks()) == 2 * comm.size
