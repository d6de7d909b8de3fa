"""The size of the catalog.

This is every file but the data files, after one step. Chunks of one tile show the cost of a chunk,
and adding "max" and "min" that of a numeric tag. With large chunks, all of it is charged to tiles.
"""

from collections.abc import Iterator
from dataclasses import replace

from io_patterns.harness.bench import Bench
from io_patterns.harness.figures import Figure, at_most
from io_patterns.harness.files import files_in, scratch_folder
from io_patterns.sides.logical import LogicalJob
from io_patterns.workload.fields import DTYPES, Workload

LOGICAL = True


def measure(bench: Bench) -> Iterator[Figure]:
    for dtype in DTYPES:
        bench.say(dtype)
        bare = Workload(bench.size.tag_ranks, 512, bench.seed, dtype, tags=())
        chunks, bare_bytes = _chunks(bare), _catalog_bytes(bench, bare)
        yield Figure(f"a chunk, {dtype}", bare_bytes / chunks, "bytes", at_most(64))

        tag_bytes = _catalog_bytes(bench, replace(bare, tags=("max", "min"))) - bare_bytes
        yield Figure(f"a numeric tag, {dtype}", tag_bytes / (2 * chunks), "bytes", at_most(40))

        tiled = replace(bare, chunks=2, chunk_bytes=bench.size.large_kib * 1024)
        share = _catalog_bytes(bench, tiled) / (_chunks(tiled) * tiled.chunk_bytes)
        yield Figure(f"tile statistics, {dtype}", 100 * share, "% of the data", at_most(0.2))


def _chunks(workload: Workload) -> int:
    return len(workload.grid) * len(workload.variables)


def _catalog_bytes(bench: Bench, workload: Workload) -> int:
    with scratch_folder(bench.folder, bench.comm) as folder:
        job = LogicalJob(folder, workload, bench.servers_for(len(workload.grid)))
        job.step(0, workload.blocks(0))
        job.check(range(1))
        return sum(file.stat().st_size for file in files_in(folder) if file.suffix != ".h5")
