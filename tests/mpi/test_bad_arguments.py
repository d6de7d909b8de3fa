"""One rank passes something bad to a collective call. Nobody hangs, and the job goes on."""

import contextlib

import numpy as np
import pytest

import empress
from tests.mpi.field import FIELD, check_steps, write_steps


@pytest.fixture(params=[0, 3], ids=["coordinator", "leaf"])
def is_bad(request, comm):
    return comm.rank == request.param


def test_create_raises_everywhere(path, is_bad):
    for bad in [
        {"path": 7},
        {"path": f"{path}-other"},
        {"run": ""},
        {"run": "other"},
        {"resume": True},
        {"servers": 0},
        {"servers": 2},
        {"servers": "two"},
        {"timeout": -1},
        {"background": True},
        {"group_size": 1},
        {"ranks_per_file": 0.5},
    ]:
        with pytest.raises(empress.UsageError):
            empress.create(**{"path": path} | (bad if is_bad else {}))
    with pytest.raises(empress.UsageError, match="params"):
        empress.create(path, params={"f": print})
    assert not path.exists()


def test_open_raises_everywhere(comm, path, is_bad):
    with pytest.raises(empress.NotFoundError):
        empress.open(path, comm=comm)
    empress.create(path).close()
    for bad in [{"path": None}, {"path": path.parent}, {"servers": -1}, {"servers": 3}]:
        with pytest.raises(empress.UsageError):
            empress.open(**{"path": path, "comm": comm} | (bad if is_bad else {}))


def test_dedicated_servers_raises_everywhere(comm, is_bad):
    for bad in [0, 2, 5, "1", None]:
        pool = empress.dedicated_servers(comm, bad if is_bad else 1)
        with pytest.raises(empress.UsageError), pool:
            pass


def test_a_pool_on_only_some_ranks_raises_everywhere(comm, path, is_bad):
    empress.create(path, "first").close()
    with empress.dedicated_servers(comm, np.int64(1)) as pool:
        for call in (empress.create, empress.open) if pool.comm else ():
            with pytest.raises(empress.UsageError, match="servers"):
                call(path, comm=pool.comm, servers=1 if is_bad else pool)


class Unreadable:
    def __index__(self):
        raise RuntimeError("not a number yet")


def test_a_step_aborts_everywhere(comm, path, is_bad):
    with empress.create(path, servers=2, group_size=2) as run:
        write_steps(run, comm, [0])
        for bad in [("1", 1), (0, 1), (2, 1), (1, np.nan), (1, -1), (1, None), (Unreadable(), 1)]:
            step = run.step(*(bad if is_bad else (1, 1)))
            with pytest.raises((empress.EmpressError, RuntimeError)), step:
                pass
        write_steps(run, comm, [1])
    check_steps(path, [0, 1])


def test_a_tag_on_the_run_aborts_everywhere(comm, path, is_bad):
    with empress.create(path, servers=2) as run:
        write_steps(run, comm, [0])
        for bad in [{"name": 3}, {"value": {}}, {"step": 9}, {"step": 0, "var": "t"}]:
            with pytest.raises(empress.EmpressError):
                run.tag(**{"name": "good", "value": 1} | (bad if is_bad else {}))
        run.tag("good", 1)
        assert len(run.tags("good")) == 1


def test_nothing_commits_until_all_ranks_rewind_alike(comm, path, is_bad):
    with empress.create(path, servers=2) as run:
        write_steps(run, comm, range(3))
        with pytest.raises(empress.UsageError) if is_bad else contextlib.nullcontext():
            run.rewind("one" if is_bad else 1)
        with pytest.raises(empress.AbortedError, match="rewind"):
            write_steps(run, comm, [3])
        run.rewind(1)
        write_steps(run, comm, [3])
    check_steps(path, [0, 3])


def test_closing_while_the_others_step_raises_everywhere(comm, path, is_bad):
    run = empress.create(path, servers=2)
    with pytest.raises(empress.AbortedError, match="closing"):
        run.close() if is_bad else write_steps(run, comm, [0])
    with contextlib.nullcontext() if is_bad else pytest.raises(empress.AbortedError):
        run.close()
    check_steps(path, [])


def test_a_bad_query_raises_only_where_it_was_asked(comm, path, is_bad):
    with empress.create(path, servers=2) as run:
        write_steps(run, comm, [0])
        for bad in [{"var": "t"}, {"where": "max >"}, {"where": "tag.no"}, {"box": "x"}]:
            with pytest.raises(empress.EmpressError) if is_bad else contextlib.nullcontext():
                assert len(run.chunks(**bad if is_bad else {})) == comm.size
        for bad in [{"step": 4}, {"box": np.s_[0, 0, 0, 0]}, {"out": np.empty(2)}]:
            with pytest.raises(empress.EmpressError) if is_bad else contextlib.nullcontext():
                assert (run.read("T", collective=True, **bad if is_bad else {}) == FIELD).all()
