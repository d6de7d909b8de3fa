"""Continuous queries: adding one, keeping up with 400, and the delay of an event.

Another process commits steps of 2 variables in 32 chunks each, at up to 50 a second, while a
watcher answers 400 distinct queries: thresholds, boxes, tags and steps, of which a sixth match
any one step. The delay runs from the record's date, set before it is synced, to the reader. The
rate is that of the same queries over the finished log, with no wait. Calder took 65 ms to add a
query, after 3 s of set-up, and kept up with 40.
"""

import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np

import empress
from empress.live import Subscription, Watcher
from io_patterns.harness import child
from io_patterns.harness.figures import Figure, at_least, at_most

if TYPE_CHECKING:
    from io_patterns.harness.bench import Bench

_Query = tuple[str, dict[str, Any]]

_QUERIES, _RATE, _CHUNKS, _RUN = 400, 50, 32, "watched"


def measure(bench: "Bench") -> Iterator[Figure]:
    from mpi4py import MPI

    path, steps = bench.folder / "watched.empress", min(bench.size.steps, 10 * _RATE)
    empress.create(path, _RUN, comm=MPI.COMM_SELF).close()
    with Watcher(path, _RUN) as watcher, ThreadPoolExecutor(1) as pool:
        adding_s = []
        for text, filters in _queries():
            began_s = time.perf_counter()
            watcher.add(text, **filters)
            adding_s.append(time.perf_counter() - began_s)
        every_step = watcher.add("steps")
        bench.say(f"committing {steps} steps")
        writing = pool.submit(child.python, "-m", __name__, path, steps)
        delays_s: list[float] = []
        while len(delays_s) < steps:
            events = every_step.new(timeout=1)
            delays_s += [time.time() - event.date for event in events]
            if not events and writing.done():
                writing.result()
    yield Figure("a new query is live", 1e3 * statistics.median(adding_s), "ms", at_most(10))
    work = f"from commit to event, beside {_QUERIES} queries"
    yield Figure(work, 1e3 * statistics.median(delays_s), "ms", at_most(50))

    eager: list[_Query] = [(f"chunks where max > {n / _QUERIES}", {}) for n in range(_QUERIES)]
    for work, queries in ("filter queries", list(_queries())), ("that all match", eager):
        watcher = Watcher(path, _RUN, since=0)
        buffers = [watcher.add(text, **filters) for text, filters in queries]
        began_s = time.perf_counter()
        watcher.poll()
        rate = steps / (time.perf_counter() - began_s)
        _check(empress.open(path)[_RUN], queries, buffers)
        yield Figure(f"{_QUERIES} {work}", rate, "commits/s", at_least(_RATE))


def _queries() -> Iterator[_Query]:
    for n in range(_QUERIES):
        x, low = 500 + 500 * n / _QUERIES, 8 * (n % 29)
        shapes: list[_Query] = [
            (f"chunks where max > {x}", {"var": "temperature"}),
            (f"chunks where max > {x} and min < {x}", {"box": np.s_[low : low + 32]}),
            (f"chunks where tag.blob and mean > {x / 2}", {"var": "temperature"}),
            (f"tags where value > {x}", {"tag": "peak"}),
            (f"steps where max > {x}", {"var": "temperature"}),
        ]
        yield shapes[n % len(shapes)]


def _check(run: Any, queries: list[_Query], buffers: list[Subscription]) -> None:
    for (text, filters), buffer in zip(queries, buffers, strict=True):
        expected = run.query(text, **{"name" if k == "tag" else k: v for k, v in filters.items()})
        found = [step for event in buffer.new() for step in event.rows.values("step")]
        if found != expected.values("step"):
            raise AssertionError(f'the events of "{text}" are not the rows of that query')


def _commit(path: str, steps: int) -> None:
    chance = np.random.default_rng(0)
    with empress.create(path, _RUN, resume=True) as run:
        began_s = time.perf_counter()
        for step in range(steps):
            time.sleep(max(0.0, began_s + step / _RATE - time.perf_counter()))
            peak = chance.uniform(0, 1000)
            with run.step(step, time=step / _RATE):
                for var in ("pressure", "temperature"):
                    for n in range(_CHUNKS):
                        block = chance.uniform(0, peak * (n + 1) / _CHUNKS, (8, 8))
                        chunk = empress.write(var, block, start=(8 * n, 0), shape=(8 * _CHUNKS, 8))
                empress.tag("blob", True, on=chunk)
                empress.tag("peak", peak)


if __name__ == "__main__":
    _commit(sys.argv[1], int(sys.argv[2]))
