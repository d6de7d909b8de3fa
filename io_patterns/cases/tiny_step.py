"""A tiny durable step on one process.

The bare operations write and fsync a data file, a shard and a record, link the record, and fsync
the three folders. A median leaves out the few steps that also compact the catalog.
"""

from collections.abc import Iterator

from io_patterns.harness.bench import Bench
from io_patterns.harness.figures import Figure, at_most
from io_patterns.harness.stepping import time_steps
from io_patterns.sides import ours, plain
from io_patterns.workload.fields import DTYPES, VARIABLES, Workload


def measure(bench: Bench) -> Iterator[Figure]:
    for dtype in DTYPES:
        workload = Workload(1, 4096, bench.seed, dtype, VARIABLES[:1])
        timings = time_steps(bench, workload, [ours.FORMAT, plain.BARE_COMMIT], bench.many)
        yield timings.slower(plain.BARE_COMMIT.name, at_most(2))
