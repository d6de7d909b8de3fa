"""Writing with all ten tags, against writing with none.

Each side writes a durable step five times. Both keep their statistics.
"""

from collections.abc import Iterator

from io_patterns.harness.bench import Bench
from io_patterns.harness.figures import Figure
from io_patterns.harness.stepping import filling_a_step, time_steps
from io_patterns.sides import ours

SPREAD = True


def measure(bench: Bench) -> Iterator[Figure]:
    for chunk_kib in (4, bench.size.large_kib):
        workload = filling_a_step(bench, chunk_kib, "float64")
        timings = time_steps(bench, workload, [ours.FORMAT, ours.UNTAGGED], repeats=5)
        yield timings.slower(ours.UNTAGGED.name)
