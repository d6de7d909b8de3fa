"""A durable step, with statistics and the ten tags.

Only Empress writes the tags. Every side ends its step with fsync; opening and closing are not
timed. A peer that is not parallel writes a file for each rank.
"""

from collections.abc import Iterator

from io_patterns.harness.bench import Bench
from io_patterns.harness.figures import Figure, at_least, at_most
from io_patterns.harness.stepping import filling_a_step, time_steps
from io_patterns.sides import bp5, hdf5_blocks, hdf5_shared, ours, plain
from io_patterns.workload.fields import DTYPES

SPREAD = True


def measure(bench: Bench) -> Iterator[Figure]:
    for chunk_kib in sorted({4, min(256, bench.size.large_kib), bench.size.large_kib}):
        small = chunk_kib == 4
        formats = [ours.FORMAT, plain.FORMAT, hdf5_blocks.FORMAT]
        if bp5.IS_PRESENT:
            formats.append(bp5.FORMAT)
        if hdf5_shared.IS_PARALLEL and bench.comm.size > 1 and not small:
            formats.append(hdf5_shared.CHUNKED)
        for dtype in DTYPES:
            timings = time_steps(bench, filling_a_step(bench, chunk_kib, dtype), formats)
            yield timings.slower(plain.FORMAT.name, None if small else at_most(1.15))
            yield timings.faster(bp5.NAME, target=at_least(1.2) if small else None)
            yield timings.faster(hdf5_shared.NAME, target=at_least(8) if small else None)
