"""A durable step, with statistics and the ten tags.

Only Empress writes the tags. Every side ends its step with fsync; opening and closing are not
timed. Earlier steps are dropped from the page cache before each turn. A serial peer writes a file
for each rank, and so does h5py where that is faster.
"""

from collections.abc import Iterator
from dataclasses import replace

from io_patterns.harness.bench import Bench
from io_patterns.harness.figures import Figure, at_least, at_most
from io_patterns.harness.stepping import filling_a_step, time_steps
from io_patterns.sides import bp5, hdf5_blocks, hdf5_shared, ours, plain
from io_patterns.sides.format import Format
from io_patterns.workload.fields import DTYPES

SPREAD = True


_SMALL_KIB = 4


def measure(bench: Bench) -> Iterator[Figure]:
    large_kib = bench.size.large_kib
    for chunk_kib in sorted({_SMALL_KIB, min(256, large_kib), large_kib}):
        small, formats = chunk_kib == _SMALL_KIB, list(_formats(chunk_kib, bench.comm.size))
        for dtype in DTYPES:
            timings = time_steps(bench, filling_a_step(bench, chunk_kib, dtype), formats)
            yield timings.slower(plain.FORMAT.name, None if small else at_most(1.15))
            yield timings.faster(bp5.NAME, target=at_least(1.2) if small else None)
            yield timings.faster(hdf5_shared.NAME, target=at_least(8) if small else None)


def _formats(chunk_kib: int, ranks: int) -> Iterator[Format]:
    """Every way of writing that could be a peer's fastest."""
    yield from (ours.FORMAT, plain.FORMAT)
    if chunk_kib == _SMALL_KIB:  # these need the chunk cache, which parallel HDF5 turns off
        yield replace(hdf5_shared.CHUNKED, is_parallel=False)
    else:
        yield hdf5_blocks.FORMAT
        if hdf5_shared.IS_PARALLEL and ranks > 1:
            yield hdf5_shared.CONTIGUOUS
    if bp5.IS_PRESENT:
        yield bp5.FORMAT
        if _SMALL_KIB < chunk_kib < bp5.COPIES_BELOW_BYTES // 1024:
            yield bp5.ZERO_COPY
