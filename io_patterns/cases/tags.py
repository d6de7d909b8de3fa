"""Tag and box queries on an open run, and the reads that they narrow down.

A pattern's query asks for the boxes at one step, a variable at a time. SQLite's rows stay Python
tuples. The HDF5 scan learns boxes from dataset names, and looks only at attributes within the box.
A narrowed read opens the files and reads the hits of all six patterns.
"""

import functools
from collections.abc import Callable, Iterator
from typing import TypeAlias

from io_patterns.harness.bench import Bench
from io_patterns.harness.checks import Answer, rows, same_arrays, same_rows
from io_patterns.harness.figures import EMPRESS, Figure, at_least
from io_patterns.harness.files import evict
from io_patterns.sides import hdf5_blocks, ours, reference, sqlite_rows
from io_patterns.sides.format import Catalog, Job
from io_patterns.sides.hdf5_blocks import ATTRIBUTES
from io_patterns.sides.logical import LogicalJob
from io_patterns.workload.fields import STEPS, Workload
from io_patterns.workload.grid import Array
from io_patterns.workload.patterns import Pattern, patterns
from io_patterns.workload.tags import BLOBS

LOGICAL = True

Question: TypeAlias = Callable[[Catalog], list[Answer]]

_STEP = 1
_ROWS = sqlite_rows.NAME
_ROWS_AND_H5PY, _EVERYTHING = f"{_ROWS} and h5py", "Empress, reading the whole boxes"


def measure(bench: Bench) -> Iterator[Figure]:
    workload = Workload(bench.size.tag_ranks, 2048, bench.seed)
    _write(bench, workload)
    with (
        sqlite_rows.opened(bench.folder / _ROWS) as table,
        hdf5_blocks.opened(bench.folder / ATTRIBUTES) as attributes,
    ):
        catalogs: dict[str, Catalog] = {
            EMPRESS: ours.Catalog(bench.folder / EMPRESS),
            _ROWS: table,
            ATTRIBUTES: attributes,
        }
        for text, ask in _questions(workload).items():
            yield from _query(bench, text, ask, catalogs, ask(reference.Catalog(workload)))
    for tag in BLOBS:
        yield from _narrowed(bench, workload, tag)


def _write(bench: Bench, workload: Workload) -> None:
    folder, messages = bench.folder, []
    job = LogicalJob(folder / EMPRESS, workload, bench.servers_for(len(workload.grid)))
    with hdf5_blocks.writer(
        Job(folder / ATTRIBUTES, workload, bench.comm), with_tags=True
    ) as write:
        for step in STEPS:
            bench.say(f"writing step {step}")
            blocks = workload.blocks(step)
            job.step(step, blocks)
            write(step, blocks)
            messages.append(sqlite_rows.message(step, blocks))
    job.close()
    sqlite_rows.take_in(folder / _ROWS, messages)
    sqlite_rows.index_maxima(folder / _ROWS)


def _questions(workload: Workload) -> dict[str, Question]:
    def within(pattern: Pattern, tag: str) -> Question:
        return lambda c: [c.boxes(tag, _STEP, var, pattern.box) for var in pattern.variables]

    var = workload.variables[0]
    bound = min(float(workload.maxima(step, var).max()) for step in STEPS)
    return {f"{tag} in {p}": within(p, tag) for tag in BLOBS for p in patterns(workload)} | {
        "steps with blob_rare": lambda c: [c.steps_with("blob_rare", var)],
        "steps whose max passes a bound": lambda c: [c.steps_above(var, bound)],
        'note_frequent on "press" variables': lambda c: [c.notes("note_frequent", "press")],
    }


def _query(
    bench: Bench, text: str, ask: Question, catalogs: dict[str, Catalog], answers: list[Answer]
) -> Iterator[Figure]:
    expected = [rows(answer) for answer in answers]
    hits = sum(map(len, expected))

    def check(side: str, found: list[Answer]) -> None:
        for got, wanted in zip(found, expected, strict=True):
            same_rows(side, got, wanted)

    for peer, repeats, target in (
        (_ROWS, bench.many, at_least(5) if hits >= 1000 else at_least(1, or_under_s=100e-6)),
        (ATTRIBUTES, bench.size.repeats, at_least(1300)),
    ):
        sides = {side: functools.partial(ask, catalogs[side]) for side in (EMPRESS, peer)}
        timings = bench.take_turns(f"{text} ({hits:,} hits)", sides, check, repeats=repeats)
        yield timings.faster(peer, target=target)


def _narrowed(bench: Bench, workload: Workload, tag: str) -> Iterator[Figure]:
    folder = bench.folder
    places = [(var, p.box) for p in patterns(workload) for var in p.variables]

    def read_hits(catalog: ours.Catalog | reference.Catalog) -> list[Array]:
        return [hit for var, box in places for hit in catalog.read_hits(tag, _STEP, var, box)]

    def through_rows() -> list[Array]:
        with (
            sqlite_rows.opened(folder / _ROWS) as table,
            hdf5_blocks.opened(folder / ATTRIBUTES) as file,
        ):
            found = [(var, table.boxes(tag, _STEP, var, box)) for var, box in places]
            return [
                hit for var, boxes in found for hit in file.read(_STEP, var, boxes, workload.dtype)
            ]

    def everything() -> list[Array]:
        run = ours.open_run(folder / EMPRESS)
        return [run.read(var, _STEP, box) for var, box in places]

    hits = read_hits(reference.Catalog(workload))
    boxes = [workload.cells(_STEP, var, box) for var, box in places]
    sides = {
        EMPRESS: lambda: read_hits(ours.Catalog(folder / EMPRESS)),
        _ROWS_AND_H5PY: through_rows,
        _EVERYTHING: everything,
    }
    for cache, before in (("warm", None), ("cold", lambda side: evict(folder))):
        timings = bench.take_turns(
            f"reading the hits of {tag}, {cache}",
            sides,
            lambda side, found: same_arrays(side, found, boxes if side == _EVERYTHING else hits),
            before=before,
        )
        yield timings.faster(_ROWS_AND_H5PY)
        yield timings.faster(_EVERYTHING)
