"""A server taking in chunk and tag rows.

Each side decodes a message from every client, stores the rows in a new file, and fsyncs it.
Sealing the data files is not part of this; the scaling case includes it.
"""

import itertools
from collections.abc import Iterator

from io_patterns.harness.bench import Bench
from io_patterns.harness.checks import same_rows
from io_patterns.harness.figures import EMPRESS, Figure, at_least
from io_patterns.sides import reference, sqlite_rows
from io_patterns.sides.logical import LogicalJob, by_rank
from io_patterns.workload.fields import Workload

LOGICAL = True


def measure(bench: Bench) -> Iterator[Figure]:
    for clients in sorted({bench.options.ratio, bench.size.writers}):
        yield _serve(bench, Workload(clients, 512, bench.seed))


def _serve(bench: Bench, workload: Workload) -> Figure:
    clients, blocks = len(workload.grid), workload.blocks(0)
    job = LogicalJob(bench.folder / str(workload.chunks), workload, servers=1)
    database = bench.folder / "rows.sqlite"
    messages = [sqlite_rows.message(0, held) for held in by_rank(blocks).values()]
    steps = itertools.count()

    def before(side: str) -> None:
        if side == EMPRESS:
            job.send(next(steps), blocks)

    def check(side: str, _: None) -> None:
        if side == EMPRESS:
            job.commit()  # its rows are read back at the end
            return
        with sqlite_rows.opened(database) as catalog:
            same_rows(side, catalog.chunks(), reference.chunks(workload, 0))
            same_rows(side, catalog.tags(), reference.tags(workload, 0))
        database.unlink()

    sides = {
        EMPRESS: job.take_in,
        sqlite_rows.NAME: lambda: sqlite_rows.take_in(database, messages),
    }
    timings = bench.take_turns(f"{clients:,} clients", sides, check, before=before)
    job.check(range(next(steps)))
    return timings.faster(sqlite_rows.NAME, target=at_least(10))
