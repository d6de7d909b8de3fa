"""A job that resumes a run, and steps and rewinds until it is killed.

Its commits are numbered across restarts, and all that they hold follows from that number.
"""

import itertools
import os
import sys

import numpy as np

import empress

CELLS = 1200


def step_of(commit):
    """Every seventh commit rewinds by two steps."""
    return commit - 2 * (commit // 7)


def visible_after(last):
    """The commit behind each step."""
    steps = {}
    for commit in range(last + 1):
        steps = {n: c for n, c in steps.items() if n < step_of(commit)} | {step_of(commit): commit}
    return steps


def field(commit):
    return commit * CELLS + np.arange(CELLS, dtype=float)


def simulate(comm, servers, background):
    first, stop = (CELLS * rank // comm.size for rank in (comm.rank, comm.rank + 1))
    notes = os.open("acknowledged", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    options = {"servers": servers, "background": background, "group_size": 2}
    with empress.create("out.empress", comm=comm, resume=True, **options) as run:
        begin = 0 if run.last_step is None else int(run.read("x")[0]) // CELLS + 1
        for commit in itertools.count(begin):
            if commit % 7 == 0:
                run.rewind(step_of(commit))
            with run.step(step_of(commit)):
                if background and commit > begin:  # entering a step acknowledges the one before
                    os.write(notes, b"%d\n" % (commit - 1))
                chunk = empress.write("x", field(commit)[first:stop], (first,), (CELLS,))
                empress.tag("commit", commit, on=chunk)
            if not background:
                os.write(notes, b"%d\n" % commit)


def main(servers, background):
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    assert empress.create  # loads the writer, so that no kill is spent on imports
    pids = world.gather(os.getpid())
    if world.rank == 0:
        print(*pids, flush=True)
    if servers != "dedicated":
        return simulate(world, int(servers), background == "True")
    with empress.dedicated_servers(world, 1) as pool:
        return pool.comm and simulate(pool.comm, pool, background == "True")


if __name__ == "__main__":
    main(*sys.argv[1:])
