"""Searches, edits and physical boxes give the same answers through any servers."""

import contextlib
import random

import numpy as np
import pytest

import empress
from tests.cell_model import check_find, write_fields
from tests.mpi.field import FIELD, check_same_rows, rows_of, write_share

QUERIES = [
    ("cells where T > 2.9 and P < 2", {}),
    ("cells where T > 99", {"also": "P"}),
    ("cells where not T < P order by T desc limit 9", {"time": (0.5, None)}),
    ("cells where T > 0", {"box": {"x": (1, 3)}, "steps": [0, 3], "also": "P"}),
    ("chunks where max > 4 order by max desc limit 4", {"var": "square"}),
    ("chunks where tag.owner > 1 or tag.hot", {"box": {"x": 5}}),
    ("tags", {}),
    ("steps order by tag.owner, mean desc", {"var": "T"}),
    ("steps where tag.hot", {}),
    ("variables where var glob '[TP]'", {}),
    ("tag_types where count > 1 order by count desc", {"time": (0, 1)}),
]


@pytest.fixture(params=["hosted", "dedicated"])
def serving(request, comm):
    """For a `with` block that gives the clients' communicator, or None, and `servers=`."""

    @contextlib.contextmanager
    def block():
        if request.param == "hosted":
            yield comm, 2
        else:
            with empress.dedicated_servers(comm, 2) as pool:
                yield pool.comm, pool

    return block


def simulate(run, comm):
    run.define("T", FIELD.shape, axes=("x", "y", "z"), spacing=0.5)
    rows = rows_of(comm)
    for n in range(4):
        with run.step(n, time=n / 2):
            empress.tag("owner", comm.rank, on=write_share(comm, n))
            empress.summarize("square", (FIELD[rows] + n) ** 2, (rows.start, 0, 0), FIELD.shape)
            for j in range(6)[comm.rank :: comm.size] if n < 3 else ():
                empress.write("P", np.full((23, 1, 4), float(j)), (0, j, 0), FIELD.shape)


def check_answers(path, comm, *runs):
    alone = empress.open(path)["run"]
    for run in runs:
        for text, filters in QUERIES:
            found, expected = run.query(text, **filters), alone.query(text, **filters)
            check_same_rows(found, expected)
            assert found.explain() == expected.explain()
    comm.Barrier()


def test_answers_agree_before_and_after_edits(path, serving):
    with serving() as (comm, servers):
        if comm is None:
            return
        with empress.create(path, comm=comm, servers=servers) as run:
            simulate(run, comm)
            run.tag("hot", True, on=run.find("T > 3.97"))
            reader = empress.open(path, comm=comm, servers=servers)["run"]
            check_answers(path, comm, run, reader)
            run.untag(run.tags("owner", "value = 1"))
            run.tag("owner", 7, on=run.chunks("T", "rank = 2", steps=3), replace=True)
            run.hide([1, 2])
            run.show(2)
            run.delete_steps([0])
            check_answers(path, comm, run, reader.refresh())
            assert reader.steps()["step"].tolist() == [2, 3]
            owners = [7 if rank == 2 else rank for rank in range(comm.size) if rank != 1]
            assert sorted(reader.tags("owner", steps=3)["value"]) == sorted(owners)
            run.delete_variable("T")
            assert (list(run.variables), len(run.tags())) == (["P", "square"], 0)


def test_searches_agree_with_numpy(path, serving):
    with serving() as (comm, servers):
        for seed in range(3) if comm else ():
            rng = random.Random(seed)
            with empress.create(path, f"run {seed}", comm=comm, servers=servers) as run:
                steps = write_fields(run, rng, comm.rank, comm.size)
                for _ in range(4):
                    check_find(run, steps, rng)


def test_dealt_searches_find_each_cell_once(path, serving):
    def places(tables):
        return [(cell.step, cell.index, cell.T) for table in tables for cell in table]

    with serving() as (comm, servers):
        if comm is None:
            return
        with empress.create(path, comm=comm, servers=servers) as run:
            simulate(run, comm)
            for where in ("T > 0.9", "T > 2.99 and P < 3", "T < 0"):
                everything = places([run.find(where)])
                mine = places([run.find(where, also="P", deal=True)])
                assert sorted(comm.allreduce(mine)) == everything
                assert sorted(places(run.find_batches(where, rows=50, deal=True))) == mine
            with pytest.raises(empress.UsageError, match="not both"):
                run.find("T > 0", limit=3, deal=True)
            with pytest.raises(empress.NotFoundError, match="did you mean"):
                run.find_batches("t > 0")
