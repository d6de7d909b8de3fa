"""The six read patterns.

All ranks write three steps (a peer that is not parallel is written by one), and fewer read the
middle step, each its slab, into new arrays. Opening is not timed. A cold read follows a fresh open
and `posix_fadvise`. h5py counts at the better of a contiguous and a chunked dataset for each read,
and keeps its chunk cache between warm turns. Empress keeps the route of a box that it has read, so
sweeps through planes that are new in each turn are timed too. It loads its catalog at the first
read, which a cold read therefore includes; ADIOS2 loads its own on opening.
"""

import collections
import contextlib
import functools
import itertools
import statistics
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from io_patterns.harness import ranks
from io_patterns.harness.bench import Bench
from io_patterns.harness.checks import same_arrays
from io_patterns.harness.figures import FASTER, Figure, Timings, at_least
from io_patterns.harness.files import evict, scratch_folder
from io_patterns.sides import bp5, hdf5_shared, ours
from io_patterns.sides.format import Format, Job, Read, Reader
from io_patterns.workload.fields import DTYPES, STEPS, VARIABLES, Workload
from io_patterns.workload.grid import Array, Box, shape_of
from io_patterns.workload.patterns import Pattern, patterns

SPREAD = True

_STEP = 1
_SWEPT_PLANES = 16
_PEERS = bp5.NAME, hdf5_shared.NAME
_READERS: dict[Format, Reader] = {
    ours.FORMAT: ours.reader,
    hdf5_shared.CONTIGUOUS: hdf5_shared.reader,
    hdf5_shared.CHUNKED: hdf5_shared.reader,
    **({bp5.FORMAT: bp5.reader} if bp5.IS_PRESENT else {}),
}


def measure(bench: Bench) -> Iterator[Figure]:
    chunks = max(bench.size.read_chunks, bench.comm.size)
    chunk_bytes = bench.size.read_mib * 2**20 // (chunks * len(VARIABLES))
    for dtype in DTYPES:
        workload = Workload(chunks, chunk_bytes, bench.seed, dtype)
        with scratch_folder(bench.folder, bench.comm) as folder:
            for form in _READERS:
                _write(bench, form, _path(folder, form), workload)
            with ranks.first(bench.options.readers, bench.comm) as readers:
                if readers is not None:
                    yield from _read_all(replace(bench, comm=readers, folder=folder), workload)


def _path(folder: Path, form: Format) -> Path:
    return folder / form.name.replace(":", "")  # MPI-IO takes what precedes a colon for a driver


def _write(bench: Bench, form: Format, path: Path, workload: Workload) -> None:
    bench.say(f"writing {workload.dtype} with {form.name}")
    with ranks.first(bench.comm.size if form.is_parallel else 1, bench.comm) as team:
        if team is not None:
            with form.writer(Job(path, workload, team, bench.servers_for(team.size))) as write:
                for step in STEPS:
                    write(step, workload.blocks(step, ranks.share(len(workload.grid), team)))


def _read_all(bench: Bench, workload: Workload) -> Iterator[Figure]:
    def timed(cache: str) -> list[tuple[int, Timings]]:
        return [(p.number, _read(bench, workload, p, cache)) for p in patterns(workload)]

    warm = timed("warm")
    sweeps = [_sweep(bench, workload, axis) for axis in range(len(workload.grid.shape))]
    cold = timed("cold")
    for peer in _PEERS:
        work = f"geometric mean, warm, {workload.dtype}"
        yield Figure(work, _mean_speedup(warm, peer), FASTER, at_least(2), peer)
    for _, timings in warm + cold:
        yield timings.faster(*_PEERS, target=at_least(0.8))
    for timings in sweeps:
        yield timings.faster(*_PEERS)


def _sweep(bench: Bench, workload: Workload, axis: int) -> Timings:
    whole, var = workload.grid.whole, workload.variables[0]
    positions = {form.name: itertools.cycle(range(whole[axis].stop)) for form in _READERS}
    boxes: list[Box] = []

    def before(side: str) -> None:
        planes = (slice(at, at + 1) for at in itertools.islice(positions[side], _SWEPT_PLANES))
        own = (ranks.slab((*whole[:axis], at, *whole[axis + 1 :]), bench.comm) for at in planes)
        boxes[:] = filter(None, own)

    def sweep(read: Read) -> list[Array]:
        return [read(_STEP, [var], box)[0] for box in boxes]

    def check(side: str, found: list[Array]) -> None:
        same_arrays(side, found, (workload.cells(_STEP, var, box) for box in boxes))

    with contextlib.ExitStack() as stack:
        sides = {
            form.name: functools.partial(
                sweep, stack.enter_context(opened(_path(bench.folder, form)))
            )
            for form, opened in _READERS.items()
        }
        work = f"{_SWEPT_PLANES} new planes across {'xyz'[axis]}, warm, {workload.dtype}"
        return bench.take_turns(work, sides, check, before=before)


def _read(bench: Bench, workload: Workload, pattern: Pattern, cache: str) -> Timings:
    box = ranks.slab(pattern.box, bench.comm)
    expected = [workload.cells(_STEP, var, box) for var in pattern.variables] if box else []
    formats = {form.name: form for form in _READERS}
    handles: dict[str, Read] = {}

    def before(side: str) -> None:
        path = _path(bench.folder, formats[side])
        if cache == "cold":
            stack.close()
        if cache == "cold" or side not in handles:
            handles[side] = stack.enter_context(_READERS[formats[side]](path))
        if cache == "cold":
            bench.comm.Barrier()  # no rank is still opening
            evict(path)

    def read(side: str) -> list[Array]:
        return handles[side](_STEP, pattern.variables, box) if box else []

    with contextlib.ExitStack() as stack:
        return bench.take_turns(
            f"{pattern}, {cache}, {workload.dtype}",
            {side: functools.partial(read, side) for side in formats},
            lambda side, found: same_arrays(side, found, expected),
            before=before,
            repeats=bench.many if cache == "warm" and 1 in shape_of(pattern.box) else None,
        )


def _mean_speedup(parts: list[tuple[int, Timings]], peer: str) -> float | None:
    """Over the six patterns, where three planes add up to one pattern."""
    seconds = collections.defaultdict(list)
    for number, timings in parts:
        if (pair := timings.faster(peer).seconds) is None:
            return None
        seconds[number].append(pair)
    totals = (np.sum(pairs, axis=0) for pairs in seconds.values())
    return statistics.geometric_mean(theirs_s / ours_s for ours_s, theirs_s in totals)
