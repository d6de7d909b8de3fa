"""Opening a long run and querying one step, against the same in a short run."""

import functools
from collections.abc import Iterator

from io_patterns.harness.bench import Bench
from io_patterns.harness.checks import Columns, same_rows
from io_patterns.harness.figures import EMPRESS, Figure, at_most
from io_patterns.sides import ours
from io_patterns.sides.format import Job
from io_patterns.workload.fields import VARIABLES, Workload


def measure(bench: Bench) -> Iterator[Figure]:
    var = VARIABLES[0]
    workload = Workload(4, 512, bench.seed, variables=(var,))
    long, short = bench.size.steps, max(1, bench.size.steps // 100)
    lengths = {EMPRESS: long, (peer := f"{short:,} steps"): short}
    for side, length in lengths.items():
        bench.say(f"writing {length:,} steps")
        with ours.writer(Job(bench.folder / side, workload, bench.comm)) as write:
            for step in range(length):
                write(step, workload.blocks(step))

    def ask(side: str) -> Columns:
        hits = ours.open_run(bench.folder / side).chunks(var, steps=lengths[side] // 2)
        return ours.fetch(hits, "start", "stop", "max")

    def check(side: str, found: Columns) -> None:
        maxima = workload.maxima(lengths[side] // 2, var)
        same_rows(side, found, Columns([workload.grid.start, workload.grid.stop, maxima]))

    sides = {side: functools.partial(ask, side) for side in lengths}
    timings = bench.take_turns(f"{long:,} steps", sides, check, repeats=bench.many)
    yield timings.slower(peer, at_most(2))
