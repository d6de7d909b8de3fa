"""Peak memory.

Each figure is the growth of the resident set in a fresh process, so it includes any pages of
files that are mapped. The query's result is included too.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from io_patterns.harness import footprint
from io_patterns.harness.bench import Bench
from io_patterns.harness.checks import same_rows
from io_patterns.harness.figures import EMPRESS, Figure, at_most
from io_patterns.harness.stepping import describe, filling_a_step
from io_patterns.sides import ours, reference
from io_patterns.sides.format import Job
from io_patterns.workload.fields import VARIABLES, Workload

_VAR, _STEPS = VARIABLES[0], 100


def measure(bench: Bench) -> Iterator[Figure]:
    for chunk_kib in (4, bench.size.large_kib):
        workload = filling_a_step(bench, chunk_kib, "float64")
        yield _writing(bench, workload)
        yield _reading(bench, replace(workload, chunks=workload.chunks * len(VARIABLES)))
    yield _querying(bench, Workload(bench.size.step_chunks, 64, bench.seed))


def _writing(bench: Bench, workload: Workload) -> Figure:
    bench.say(work := f"a writer beyond its arrays, {describe(workload)}")
    path = bench.folder / f"written-{workload.chunk_bytes}"
    mib, _ = footprint.measure(
        footprint.writing, path, workload.chunks, workload.chunk_bytes, workload.seed
    )
    found = ours.fetch(ours.open_run(path).chunks(), "var", "start", "stop", "max")
    same_rows(EMPRESS, found, reference.chunks(workload, 0))
    return Figure(work, mib, "MiB", at_most(64))


def _reading(bench: Bench, workload: Workload) -> Figure:
    bench.say(work := f"a read beyond its result, {describe(workload)}")
    mib, total = footprint.measure(footprint.reading, _one_variable(bench, workload, 1), _VAR)
    same_rows(EMPRESS, [(total,)], [(workload.cells(0, _VAR, workload.grid.whole).sum(),)])
    return Figure(work, mib, "MiB", at_most(64))


def _querying(bench: Bench, workload: Workload) -> Figure:
    bench.say(work := f"a query for 0.1% of {_STEPS * len(workload.grid):,} chunks")
    path, maxima = _one_variable(bench, workload, _STEPS), [workload.maxima(0, _VAR)]
    bound = reference.bound_passed_by(0.001, maxima)
    mib, total = footprint.measure(footprint.querying, path, _VAR, bound)
    expected = reference.chunks_above(workload, maxima * _STEPS, bound)
    same_rows(EMPRESS, [(total,)], [(sum(column.sum() for column in expected),)])
    return Figure(work, mib, "MiB", at_most(256))


def _one_variable(bench: Bench, workload: Workload, steps: int) -> Path:
    """A run whose steps all hold the same blocks."""
    path = bench.folder / f"input-{workload.chunk_bytes}"
    blocks = replace(workload, variables=(_VAR,), tags=()).blocks(0)
    with ours.writer(Job(path, workload, bench.comm)) as write:
        for step in range(steps):
            write(step, blocks)
    return path
