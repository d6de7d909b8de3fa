"""A small field that any number of ranks write, and checks on what they leave behind."""

import numpy as np

import empress

FIELD = np.random.default_rng(0).random((23, 6, 4))


def rows_of(comm):
    return slice(*(len(FIELD) * rank // comm.size for rank in (comm.rank, comm.rank + 1)))


def write_share(comm, offset=0):
    rows = rows_of(comm)
    return empress.write("T", FIELD[rows] + offset, start=(rows.start, 0, 0), shape=FIELD.shape)


def write_steps(run, comm, steps, offset=0):
    for n in steps:
        with run.step(n, time=n / 2):
            empress.tag("owner", comm.rank, on=write_share(comm, n + offset))


def check_steps(path, steps, run="run"):
    """These steps and no others are there, each as `write_steps` wrote it."""
    stored = empress.open(path)[run]
    assert stored.steps()["step"].tolist() == list(steps)
    for n in steps:
        np.testing.assert_array_equal(stored.read("T", step=n), FIELD + n)
    return stored


def files(path, kind):
    """The first run's files of "data" or "shards"."""
    return sorted((path / "runs/run" / kind).iterdir())


def check_same_rows(found, expected):
    assert type(found) is type(expected)
    assert repr(found) == repr(expected)
    mine, theirs = found.arrays(), expected.arrays()
    assert list(mine) == list(theirs)
    for name in mine:
        np.testing.assert_equal(mine[name].tolist(), theirs[name].tolist(), name)
