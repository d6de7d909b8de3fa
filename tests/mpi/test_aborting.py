import numpy as np
import pytest

import empress
from empress.server.intake import Intake
from tests.mpi.field import FIELD, check_steps, files, write_share, write_steps


def write_large_rows(comm):
    """Rows of half a megabyte, which MPI sends only with help from both ends."""
    cells = np.arange(20_000)
    empress.write("line", cells, start=(20_000 * comm.rank,), shape=(20_000 * comm.size,))
    empress.tag_boxes("cell", cells / 2, var="line", start=cells, stop=cells + 1)


def fail_a_step(run, comm, n, culprits):
    with pytest.raises((ZeroDivisionError, empress.AbortedError)) as caught, run.step(n):  # noqa: PT012
        write_share(comm, -1)
        write_large_rows(comm)
        if comm.rank in culprits:
            raise ZeroDivisionError("bad cell")
    if comm.rank not in culprits:
        (rank,) = caught.value.ranks
        assert rank in culprits
        assert f"rank {rank} raised ZeroDivisionError: bad cell" in str(caught.value)


def fail_on_every_role(run, comm):
    """Returns the steps that commit in between."""
    choices = [{rank} for rank in range(comm.size)] + [{0, comm.size - 1}, set(range(comm.size))]
    for n, culprits in enumerate(choices * 2):
        fail_a_step(run, comm, n, culprits)
        fail_a_step(run, comm, n, choices[n * 3 % len(choices)])
        write_steps(run, comm, [n])
    return range(2 * len(choices))


@pytest.mark.parametrize(("servers", "group_size"), [(1, 256), (2, 2), (5, 3)])
def test_any_rank_can_raise_and_the_next_step_commits(comm, path, servers, group_size):
    with empress.create(path, servers=servers, group_size=group_size) as run:
        steps = fail_on_every_role(run, comm)
    assert list(check_steps(path, steps).variables) == ["T"]
    assert len(files(path, "data")) == servers * len(steps)


def test_dedicated_servers_outlast_aborts(comm, path):
    with empress.dedicated_servers(comm, 2) as pool:
        if pool.comm is not None:
            with empress.create(path, servers=pool, group_size=2) as run:
                steps = fail_on_every_role(run, pool.comm)
            check_steps(path, steps)


@pytest.mark.parametrize("stage", ["prepare", "seal"])
@pytest.mark.parametrize("dedicated", [False, True])
def test_a_server_that_fails_aborts_one_step(comm, path, monkeypatch, dedicated, stage):
    original, calls = getattr(Intake, stage), []

    def fail_once(*arguments):
        calls.append(None)
        if len(calls) == 2:
            raise MemoryError("no room for rows")
        return original(*arguments)

    def simulate(clients, servers):
        with empress.create(path, comm=clients, servers=servers, group_size=2) as run:
            write_steps(run, clients, [0])
            with pytest.raises(empress.AbortedError, match="no room for rows"):
                write_steps(run, clients, [1])
            write_steps(run, clients, [2])

    if comm.rank == (4 if dedicated else 2):
        monkeypatch.setattr(Intake, stage, fail_once)
    if dedicated:
        with empress.dedicated_servers(comm, 2) as pool:
            if pool.comm is not None:
                simulate(pool.comm, pool)
    else:
        simulate(comm, 2)
    check_steps(path, [0, 2])
    assert len(files(path, "data")) == len(files(path, "shards")) == 4


def block(start, shape=(8,), dtype="f8"):
    return lambda: empress.write("x", np.ones(4, dtype), start=(start,), shape=shape)


CONFLICTS = {
    "overlap": (block(0), block(3), ["overlap", "0:4", "3:7"]),
    "shape": (block(0), block(4, shape=(9,)), ["shape", "(8,)", "(9,)"]),
    "dtype": (block(0), block(4, dtype="f4"), ["dtype", "float64", "float32"]),
    "scalar": (lambda: empress.write("x", 1), lambda: empress.write("x", 2), ["overlap"]),
    "tag type": (lambda: empress.tag("t", 1), lambda: empress.tag("t", "one"), ['tag "t"']),
}


@pytest.mark.parametrize("servers", [1, 2])
@pytest.mark.parametrize("conflict", CONFLICTS)
def test_a_conflict_aborts_everywhere_and_names_the_ranks(comm, path, servers, conflict):
    first, second, words = CONFLICTS[conflict]
    with empress.create(path, servers=servers) as run:
        with pytest.raises(empress.AbortedError) as caught, run.step(0):
            {1: first, 4: second}.get(comm.rank, lambda: None)()
        for word in [*words, "rank 1", "rank 4"]:
            assert word in str(caught.value)
        write_steps(run, comm, [0])
    check_steps(path, [0])


def test_a_tag_outside_another_ranks_variable_aborts(comm, path):
    with empress.create(path, servers=2) as run:
        with pytest.raises(empress.AbortedError, match="outside"), run.step(0):  # noqa: PT012
            if comm.rank == 0:
                empress.write("T", FIELD)
            if comm.rank == 4:
                empress.tag_boxes("far", 1, var="T", start=[(0, 0, 0)], stop=[(99, 1, 1)])
        write_steps(run, comm, [0])


def test_a_failed_subtransaction_aborts_although_it_is_caught(comm, path):
    with empress.create(path, servers=2) as run:
        expected = pytest.raises(empress.AbortedError, match=r'rank 3 failed in .*"mesh"')
        with expected, run.step(0) as step:
            if comm.rank == 3:
                with pytest.raises(KeyError), step.subtransaction("mesh"):
                    raise KeyError
        write_steps(run, comm, [1])
    check_steps(path, [1])


def test_a_subtransaction_for_everyone_needs_everyone(comm, path):
    with empress.create(path, servers=2) as run:
        expected = pytest.raises(empress.AbortedError, match=r'rank 3 did not complete .*"fields"')
        with expected, run.step(0) as step:
            if comm.rank != 3:
                with step.subtransaction("fields", everyone=True):
                    write_share(comm)
        with run.step(1) as step:
            with step.subtransaction("fields", everyone=True):
                write_share(comm, 1)
            if comm.rank == 2:
                with step.subtransaction("diagnostics"):
                    step.tag("energy", 1.5)
    assert len(check_steps(path, [1]).tags("energy")) == 1


@pytest.mark.parametrize("then", ["step", "close"])
@pytest.mark.parametrize("leaver", [0, 2, 3])
def test_all_ranks_learn_that_one_has_left_the_run(comm, path, leaver, then):
    run = empress.create(path, servers=2, group_size=2)
    write_steps(run, comm, [0])
    if comm.rank == leaver:
        with pytest.raises(KeyError), run:
            raise KeyError("mesh")
    else:
        with pytest.raises(empress.AbortedError, match=f"rank {leaver} left the run"):
            write_steps(run, comm, [1]) if then == "step" else run.close()
        run.close()
    with empress.create(path, resume=True) as run:
        write_steps(run, comm, [1])
    check_steps(path, [0, 1])


def test_a_background_failure_surfaces_later_and_ends_the_jobs_commits(comm, path):
    with empress.create(path, servers=2, background=True) as run:
        write_steps(run, comm, [0])
        with pytest.raises((KeyError, empress.AbortedError)):  # noqa: PT012
            with run.step(1):
                if comm.rank == 3:
                    raise KeyError
            run.wait()
        with pytest.raises(empress.AbortedError, match="no more commits"):
            write_steps(run, comm, [2])
    check_steps(path, [0])


def test_a_server_whose_file_is_removed_reports_the_true_cause(comm, path, monkeypatch):
    """Rank 0 raises, and rank 3 removes the file that its server, rank 2, is about to seal."""
    original = Intake.seal

    def seal_late(*arguments):
        monkeypatch.undo()
        comm.send(None, dest=0)
        comm.recv(source=3)
        return original(*arguments)

    if comm.rank == 2:
        monkeypatch.setattr(Intake, "seal", seal_late)
    with empress.create(path, servers=2) as run:
        expected = pytest.raises((KeyError, empress.AbortedError), match="mesh")
        with expected, run.step(0):
            write_share(comm)
            if comm.rank == 0:
                comm.recv(source=2)
                raise KeyError("mesh")
        if comm.rank == 3:
            comm.send(None, dest=2)
    assert not files(path, "data")
    assert not files(path, "shards")
