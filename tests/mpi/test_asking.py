"""Collective queries give what one process reading the files gives."""

import numpy as np
import pytest

import empress
from empress.storage.shard import Shard
from tests.mpi.field import FIELD, check_same_rows, write_share, write_steps

QUERIES = [
    ("chunks", {}),
    ("chunks where max > 3.99", {"var": "T"}),
    ("chunks where max > 1000", {"var": "T"}),
    ("chunks where tag.front", {}),
    ("chunks where not tag.front and tag.owner > 1", {"var": "T"}),
    ("chunks where tag.front > 2 or tag.energy < 2", {"box": np.s_[:10], "var": "T"}),
    ("chunks where tag.reviewed and tag.converged", {}),
    ("chunks where nans > 0 or min > 5 order by max desc limit 7", {"steps": range(2, 30, 2)}),
    ("tags", {}),
    ("tags where value > 2", {"name": "front", "box": np.s_[20:]}),
    ("tags", {"name": "label", "steps": [1, 3]}),
    ("steps where tag.energy > 3 or max < 2", {"var": "T"}),
    ("steps where tag.front", {"var": "T", "box": np.s_[:2]}),
    ("runs where tag.converged", {}),
    ("variables", {}),
    ("tag_types", {}),
]


def simulate(run, comm, steps):
    for n in range(steps):
        with run.step(n, time=n / 2):
            empress.tag("owner", comm.rank, on=write_share(comm, n))
            counts = np.ma.masked_equal([n, comm.rank, 2**62 + 1], 3)
            empress.write("counts", counts, start=(3 * comm.rank,), shape=(3 * comm.size,))
            if comm.rank == n % comm.size:  # often on the chunks of another server
                empress.tag("front", n if n % 2 else n + 0.5, var="T", box=np.s_[(22 - 4 * n) % 23])
                empress.tag("label", f"step {n}")
                empress.tag("energy", n)
    run.tag("reviewed", None, step=1, var="T", box=np.s_[8:10])
    run.tag("converged", True)


@pytest.mark.parametrize(("servers", "steps"), [(1, 4), (2, 40), (5, 6)])
def test_servers_answer_row_for_row_as_the_files_do(comm, path, servers, steps):
    with empress.create(path, servers=servers) as writer:
        simulate(writer, comm, steps)
        alone = empress.open(path)["run"]
        for run in (writer, empress.open(path, comm=comm, servers=3)["run"]):
            for text, filters in QUERIES:
                check_same_rows(run.query(text, **filters), alone.query(text, **filters))
            for n in range(0, len(QUERIES), 4):  # a different query on each rank
                text, filters = QUERIES[(n + comm.rank) % len(QUERIES)]
                check_same_rows(run.query(text, **filters), alone.query(text, **filters))


@pytest.mark.parametrize("limit", [None, 3])
def test_hits_are_dealt_evenly_and_each_once(comm, path, limit):
    with empress.create(path, servers=2) as run:
        write_steps(run, comm, range(3))
        everything = run.chunks("T", "tag.owner != 1", limit=limit)
        mine = run.chunks("T", "tag.owner != 1", limit=limit, deal=True)
    shares = comm.allgather([(chunk.step, chunk.start) for chunk in mine])
    assert [hit for share in shares for hit in share] == [(c.step, c.start) for c in everything]
    assert max(map(len, shares)) - min(map(len, shares)) <= 1
    for chunk, values in zip(mine, mine.read(), strict=True):
        np.testing.assert_array_equal(values, FIELD[chunk.start[0] : chunk.stop[0]] + chunk.step)


def test_only_servers_open_shards(comm, path, monkeypatch):
    with empress.create(path, servers=2) as run:
        write_steps(run, comm, range(4))
    opened, original = [], Shard.__init__

    def note(shard, *arguments):
        opened.append(arguments)
        original(shard, *arguments)

    monkeypatch.setattr(Shard, "__init__", note)
    run = empress.open(path, comm=comm, servers=2)["run"]
    assert all(chunk.read().max() > 2 for chunk in run.chunks("T", "max > 2 and tag.owner > 0"))
    box = np.s_[comm.rank :: 1, comm.rank]
    np.testing.assert_array_equal(run.read("T", 2, box, collective=True), FIELD[box] + 2)
    assert comm.allgather(bool(opened)) == [True, False, True, False, False]


def test_a_reader_keeps_its_snapshot_through_compaction(comm, path):
    with empress.create(path) as writer:
        write_steps(writer, comm, range(4))
        alone = empress.open(path)["run"]
        run = empress.open(path, comm=comm, servers=2)["run"]
        check_same_rows(run.chunks(steps=[0, 1]), alone.chunks(steps=[0, 1]))
        write_steps(writer, comm, range(4, 40))
        # The first server has its share of this in memory. The second finds its files gone.
        check_same_rows(run.chunks(steps=[0, 1, 2]), alone.chunks(steps=[0, 1, 2]))
        check_same_rows(run.chunks(), alone.chunks())
        assert len(run.refresh().chunks()) == 40 * comm.size


def test_a_damaged_shard_raises_on_every_rank(comm, path):
    with empress.create(path, servers=2) as run:
        write_steps(run, comm, range(2))
    if comm.rank == 0:
        max(path.glob("runs/run/shards/*")).unlink()
    run = empress.open(path, comm=comm, servers=2)["run"]
    with pytest.raises(empress.DamagedError, match=r"s1\.sqlite"):
        run.chunks()
    assert len(run.chunks(steps=0)) == comm.size
