"""Finding the cells of a dozen small features.

Opening is timed. Each side gives the cells' indices and values. ADIOS2 asks its `Query` for the
blocks, and reads and scans those.
"""

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from io_patterns.harness.bench import Bench
from io_patterns.harness.checks import Columns, same_rows
from io_patterns.harness.figures import EMPRESS, Figure, at_least
from io_patterns.harness.files import evict, scratch_folder
from io_patterns.sides import bp5, ours, reference
from io_patterns.sides.format import Job
from io_patterns.workload.fields import DTYPES, VARIABLES, Block, Workload

_VAR, _FEATURES, _EDGE = VARIABLES[0], 12, 4


def measure(bench: Bench) -> Iterator[Figure]:
    chunks = bench.size.read_chunks
    for dtype in DTYPES:
        bench.say(f"writing {dtype}")
        chunk_bytes = bench.size.find_mib * 2**20 // chunks
        workload = Workload(chunks, chunk_bytes, bench.seed, dtype, (_VAR,), tags=())
        blocks, bound = _with_features(workload)
        with scratch_folder(bench.folder, bench.comm) as folder:
            for form in [ours.FORMAT, bp5.FORMAT] if bp5.IS_PRESENT else [ours.FORMAT]:
                with form.writer(Job(folder / form.name, workload, bench.comm)) as write:
                    write(0, blocks)
            yield from _search(bench, folder, blocks, bound)


def _with_features(workload: Workload) -> tuple[list[Block], float]:
    """The workload's blocks, some with a cube of cells that pass the bound."""
    rng = np.random.default_rng(workload.seed)
    blocks = [block._replace(values=block.values.copy()) for block in workload.blocks(0)]
    bound = float(np.ceil(max(block.values.max() for block in blocks)))
    for number in rng.integers(len(blocks), size=_FEATURES):
        values = blocks[number].values
        corner = rng.integers(np.array(values.shape) - _EDGE + 1)
        values[*map(slice, corner, corner + _EDGE)] = bound + 1 + rng.random((_EDGE,) * 3)
    return blocks, bound


def _search(bench: Bench, folder: Path, blocks: list[Block], bound: float) -> Iterator[Figure]:
    expected = reference.cells_above([(block.start, block.values) for block in blocks], bound)
    find = functools.partial(ours.cells_above, folder / EMPRESS, _VAR, bound)
    sides = {EMPRESS: lambda: ours.fetch(find(), "index", _VAR)}
    if bp5.IS_PRESENT:
        bp5.save_query(query := folder / "query.xml", _VAR, bound)
        sides[bp5.NAME] = lambda: bp5.cells_above(folder / bp5.NAME, query, _VAR, bound)
    read = find().explain()
    size = f"{read.bytes_considered / 2**20:,.0f} MiB"
    work = f"{len(expected[0])} cells in {size}, {blocks[0].values.dtype}"

    def check(side: str, found: Columns) -> None:
        same_rows(side, found, expected)

    yield bench.take_turns(work, sides, check).faster(bp5.NAME, target=at_least(10))
    cold = bench.take_turns(f"{work}, cold", sides, check, before=lambda side: evict(folder))
    yield cold.faster(bp5.NAME)
    yield Figure(
        work, read.bytes_considered / read.bytes_read, "× fewer bytes", at_least(300), "a full scan"
    )
