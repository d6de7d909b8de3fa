import h5py
import numpy as np
import pytest

import empress
from empress.comm.post import Post
from tests.mpi.field import FIELD, check_steps, files, rows_of, write_share, write_steps


@pytest.mark.parametrize("group_size", [2, 3, 256])
@pytest.mark.parametrize("servers", [1, 2, 5])
def test_every_layout_of_servers_and_groups_commits(comm, path, servers, group_size):
    with empress.create(path, servers=servers, group_size=group_size) as run:
        for n in range(3):
            write_steps(run, comm, [n])
            assert empress.open(path)["run"].last_step == n
    stored = check_steps(path, range(3))
    assert stored.tags("owner", steps=1)["value"].tolist() == [0, 1, 2, 3, 4]
    assert len(files(path, "shards")) == 3 * servers


@pytest.mark.parametrize(("ranks_per_file", "count"), [(1, 5), (2, 3), (None, 1)])
def test_shared_files_open_in_h5py(comm, path, ranks_per_file, count):
    large = np.arange(5 * 200_000.0).reshape(5, 200_000)
    with empress.create(path, ranks_per_file=ranks_per_file) as run:
        run.define("zipped", large.shape, compression="gzip")
        with run.step(0):
            write_share(comm)
            for var in ("large", "zipped"):
                empress.write(var, large[comm.rank][None], (comm.rank, 0), large.shape)
    assert len(files(path, "data")) == count
    seen = 0
    for name in files(path, "data"):
        with h5py.File(name, locking=False) as file:
            if str(comm.rank) in file["T"]:
                seen += 1
                mine = {var: file[f"{var}/{comm.rank}/0"][...].ravel() for var in file}
    assert seen == 1
    np.testing.assert_array_equal(mine["T"], FIELD[rows_of(comm)].ravel())
    np.testing.assert_array_equal(mine["large"], large[comm.rank])
    np.testing.assert_array_equal(mine["zipped"], large[comm.rank])


@pytest.mark.parametrize("servers", [1, 2, 5])
def test_ranks_may_write_nothing_and_still_tag(comm, path, servers):
    with empress.create(path, servers=servers) as run:
        with run.step(0):
            if comm.rank == 2:
                empress.write("T", np.empty((0, 6, 4), int), start=(0, 0, 0), shape=FIELD.shape)
            if comm.rank == 3:
                empress.write("T", FIELD[:10], start=(0, 0, 0), shape=FIELD.shape)
            if comm.rank == 4:
                empress.write("T", FIELD[10:], start=(10, 0, 0), shape=FIELD.shape)
            if comm.rank == 1:
                empress.tag("front", 0.5, var="T", box=np.s_[12:, 3])
                empress.tag("energy", 2)
        with run.step(1):
            pass
        assert run.chunks("T", where="tag.front")["rank"].tolist() == [4]
        assert run.chunks("T", where="not tag.front")["rank"].tolist() == [3]
        assert run.steps(where="tag.energy = 2")["step"].tolist() == [0]
    (front,) = run.tags("front")
    assert (front.start, front.stop) == ((12, 3, 0), (23, 4, 4))
    np.testing.assert_array_equal(run.read("T", step=0), FIELD)


def test_a_gap_is_named_and_the_rest_reads(comm, path):
    with empress.create(path, servers=2) as run, run.step(0):
        if comm.rank != 2:
            write_share(comm)
    with pytest.raises(empress.UnwrittenError, match="9:13"):
        run.read("T")
    np.testing.assert_array_equal(run.read("T", box=np.s_[13:]), FIELD[13:])
    assert (run.read("T", fill=-1)[9:13] == -1).all()


def test_no_rank_hears_from_every_other(comm, path, monkeypatch):
    senders, deliver = set(), Post._deliver

    def listen(post, sender, data):
        senders.add(sender)
        deliver(post, sender, data)

    with empress.create(path, servers=2, group_size=3) as run:
        write_steps(run, comm, [0])
        monkeypatch.setattr(Post, "_deliver", listen)
        write_steps(run, comm, [1, 2])
    assert 0 < len(senders - {comm.rank}) < comm.size - 1


def test_two_runs_can_be_inside_a_step_at_once(comm, path):
    with empress.create(path, "a") as a, empress.create(path, "b", servers=2) as b:
        for n in range(3):
            with a.step(n):
                write_share(comm, n)
                write_steps(b, comm, [n])
    check_steps(path, range(3), "a")
    check_steps(path, range(3), "b")


def test_background_commits_overlap_the_applications_own_messages(comm, path):
    with empress.create(path, servers=2, group_size=2, background=True) as run:
        for n in range(20):
            write_steps(run, comm, [n])
            assert comm.allreduce(1) == comm.size
            if n % 7 == 0:
                assert len(run.chunks("T")) == comm.size * (n + 1)
        run.tag("done", True)
    assert len(check_steps(path, range(20)).tags("done")) == 1


def test_a_second_start_is_refused_and_changes_nothing(comm, path):
    def contents():
        return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}

    with empress.create(path) as run:
        write_steps(run, comm, range(2))
    comm.Barrier()
    before = contents()
    with pytest.raises(empress.RunExistsError, match="resume=True"):
        empress.create(path)
    assert contents() == before


def test_a_restart_on_fewer_ranks_rewinds(comm, path):
    with empress.create(path, servers=2) as run:
        write_steps(run, comm, range(5))
        write_steps(run, comm, range(5, 10), offset=100)
    fewer = comm.Split(comm.rank < 3)
    if comm.rank < 3:
        with empress.create(path, comm=fewer, resume=True, servers=3) as run:
            assert run.last_step == 9
            run.rewind(5)
            write_steps(run, fewer, range(5, 8))
            assert len(run.chunks("T", where="max > 100")) == 0
    fewer.Free()
    comm.Barrier()
    stored = check_steps(path, range(8))
    assert stored.tags("owner", where="value > 2")["step"].max() == 4


def test_a_resumed_job_shuts_the_old_one_out(comm, path):
    with empress.create(path, servers=2) as old:
        write_steps(old, comm, [0])
        with empress.create(path, resume=True) as new:
            write_steps(new, comm, [1])
            with pytest.raises(empress.AbortedError):
                write_steps(old, comm, [2])
    check_steps(path, [0, 1])
