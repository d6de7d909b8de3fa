import numpy as np
import pytest

import empress


def stitched(path, **options):
    run = empress.create(path, **options)
    run.define("s", dtype="i8", stitch=True, fill=-1)
    return run


@pytest.mark.parametrize("background", [False, True])
def test_a_rank_restores_cells_that_another_wrote_in_between(comm, path, background):
    with stitched(path, servers=2, background=background) as run:
        for step, (rank, values) in enumerate([(1, [1, 2]), (3, [1, 9]), (1, [1, 2]), (4, [1, 2])]):
            with run.step(step):
                if comm.rank == rank:
                    empress.write("s", values, start=-1)
        assert [run.read("s", n).tolist() for n in range(4)] == [[1, 2], [1, 9], [1, 2], [1, 2]]
        assert run.chunks("s")["cells"].tolist() == [2, 1, 1]


def test_ranks_write_at_once_and_later_jobs_on_fewer(comm, path):
    random, field, states = np.random.default_rng(0), np.full((40, 15), -1), []
    for ranks in (5, 3):
        part = comm.Split(comm.rank < ranks)
        rows = slice(15 * part.rank // ranks, 15 * (part.rank + 1) // ranks)
        steps = range(len(states), len(states) + 10)
        for n in steps:
            window = field[n : n + 20]
            window[random.random(window.shape) < 0.1] = n
            states.append(field.copy())
        if comm.rank < ranks:
            with stitched(path, comm=part, resume=True) as run:
                for n in steps:
                    with run.step(n):
                        empress.write("s", states[n][n : n + 20, rows], (n, rows.start))
                        part.Barrier()  # no rank's write waits for another's step to end
        part.Free()
        comm.Barrier()
    run = empress.open(path, comm=comm, servers=2)["run"]
    for n in (comm.rank, 15 + comm.rank):
        state = states[n][: n + 20]
        np.testing.assert_array_equal(run.read("s", n, collective=True), state)
        np.testing.assert_array_equal(run.find("s < 2", steps=n).index, np.argwhere(state < 2))
    assert comm.allreduce(len(run.find("s > 3", steps=19, deal=True))) == (field > 3).sum()


def test_overlap_is_judged_by_what_was_handed_over(comm, path):
    with stitched(path, servers=2) as run:
        with pytest.raises(empress.AbortedError, match=r"overlap.*rank 0.*rank 4"), run.step(0):
            empress.write("s", [-1], start=comm.rank % 4)
        assert run.last_step is None


def test_a_rank_that_writes_must_know_the_definition(comm, path):
    with empress.create(path) as run:
        if comm.rank != 2:
            run.define("s", dtype="i8", stitch=True)
        with pytest.raises(empress.AbortedError, match="rank 2 wrote it without"), run.step(0):
            empress.write("s", [1], start=comm.rank)
