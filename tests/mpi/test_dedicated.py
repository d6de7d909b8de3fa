import contextlib

import numpy as np
import pytest

import empress
from tests.mpi.field import FIELD, check_same_rows, check_steps, write_steps


@pytest.mark.parametrize("count", [1, 2, 4])
def test_a_pool_serves_several_runs_and_their_queries(comm, path, count):
    with empress.dedicated_servers(comm, count) as pool:
        assert (pool.comm is None) == (comm.rank >= comm.size - count)
        if pool.comm is not None:
            with empress.create(path, "a", servers=pool, group_size=2) as a:
                write_steps(a, pool.comm, [0])
                with empress.create(path, "b", servers=pool, background=True) as b:
                    for n in range(1, 4):
                        write_steps(a, pool.comm, [n])
                        write_steps(b, pool.comm, [n])
                assert len(a.chunks(where="tag.owner = 0")) == 4
            store, text = empress.open(path, servers=pool), "chunks where tag.owner < 2"
            check_same_rows(store.query(text), empress.open(path).query(text))
            np.testing.assert_array_equal(store["b"].read("T", collective=True), FIELD + 3)
    check_steps(path, range(4), "a")
    check_steps(path, range(1, 4), "b")


def test_parts_of_a_job_share_a_pool(comm, path):
    with empress.dedicated_servers(comm, 2) as pool:
        if pool.comm is not None:
            part = pool.comm.Split(comm.rank % 2, -comm.rank)
            with empress.create(path, f"part {comm.rank % 2}", comm=part, servers=pool) as run:
                write_steps(run, part, range(5))
                assert len(run.chunks()) == 5 * part.size
            part.Free()
    check_steps(path, range(5), "part 0")
    check_steps(path, range(5), "part 1")


def test_a_pool_refuses_use_outside_its_terms(comm, path):
    with empress.dedicated_servers(comm, 1) as pool:
        with pytest.raises(empress.UsageError, match=r"pool\.comm"):
            empress.create(path, comm=comm, servers=pool)
        if pool.comm is not None:
            empress.create(path, servers=pool).close()
            store = empress.open(path, servers=pool)
    with pytest.raises(empress.UsageError, match="inside its `with` block"):
        empress.create(path, "late", servers=pool)
    if pool.comm is not None:
        with pytest.raises(empress.UsageError, match="have stopped"):
            store.runs()


def test_a_run_that_outlives_its_pool_raises(comm, path):
    with empress.dedicated_servers(comm, 1) as pool:
        if pool.comm is not None:
            run = empress.create(path, servers=pool)
            write_steps(run, pool.comm, [0])
    if pool.comm is not None:
        with pytest.raises(empress.UsageError, match="have stopped"):
            write_steps(run, pool.comm, [1])
        with pytest.raises(empress.UsageError, match="have stopped"):
            run.close()
    check_steps(path, [0])


def test_servers_stop_when_the_others_leave_with_an_error(comm, path):
    try:
        with empress.dedicated_servers(comm, 2) as pool:
            if pool.comm is not None:
                with empress.create(path, servers=pool) as run, run.step(0):
                    if comm.rank == 1:
                        raise KeyError
    except (KeyError, empress.AbortedError):
        assert comm.rank < 3
    check_steps(path, [])


def test_a_server_that_raises_before_serving_holds_up_nobody(comm, path):
    empress.create(path, "earlier").close()
    told = pytest.raises(empress.EmpressError, match="server on rank 4 raised KeyError")
    with contextlib.suppress(KeyError), empress.dedicated_servers(comm, 2) as pool:
        if comm.rank == 4:
            raise KeyError
        if pool.comm is not None:
            with told:
                empress.open(path, servers=pool)["earlier"].chunks()
            with told, empress.create(path, servers=pool) as run:
                write_steps(run, pool.comm, [0])
    with empress.dedicated_servers(comm, 2) as pool:
        if pool.comm is not None:
            with empress.create(path, servers=pool, resume=True) as run:
                write_steps(run, pool.comm, [1])
                assert len(run.chunks()) == 3
    check_steps(path, [1])
