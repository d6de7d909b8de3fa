"""What the tests of watches and of relays share."""

import concurrent.futures
import time

import numpy as np

import empress


def write_step(run, number):
    with run.step(number, time=0.5 * number) as step:
        for i in range(8):
            value = (7 * number + 13 * i) % 100 + 0.1
            step.write("t", np.full(4, value, "f4"), start=(4 * i,), shape=(32,))
        step.write("p", np.full(4, np.nan if number % 5 == 0 else number + 0.1))
        step.tag("energy", float(number))


def finished_store(path):
    with empress.create(path, run="blast") as run:
        for number in range(10):
            write_step(run, number)
        run.rewind(8)
        write_step(run, 8)
    return path


def plain(events):
    """All that a user sees of each event, types included. As text, NaN equals itself."""
    return [
        (
            (e.seq, e.run, e.kind, e.step, e.time, e.date, e.steps, e.detail, e.more),
            [(n, str(e.rows[n].dtype), repr(e.rows.values(n))) for n in e.rows.columns],
        )
        for e in events
    ]


def in_background(work, *arguments):
    pool = concurrent.futures.ThreadPoolExecutor(1)
    try:
        return pool.submit(work, *arguments)
    finally:
        pool.shutdown(wait=False)


def eventually(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)
