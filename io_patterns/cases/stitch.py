"""A stitched variable, against the design of the original Stitch.

A 64×64×32 int32 window moves 2 cells a step. The peer stores each window as one SQLite blob, and
lays all that overlap a box over each other in order. Both sides are durable, and both read the
final state. An open handle keeps the plan of a box that it has read, though not the values; "open
and read" starts from nothing. Writing is the time of all steps together, compaction included.
"""

import contextlib
import functools
import time
from collections.abc import Iterator
from pathlib import Path

import empress
from io_patterns.harness import files
from io_patterns.harness.bench import Bench
from io_patterns.harness.checks import same_arrays
from io_patterns.harness.figures import EMPRESS, Figure, Timings, at_least, at_most
from io_patterns.sides.stitch_blobs import NAME, Blobs
from io_patterns.workload.grid import Array
from io_patterns.workload.window import FILL, MovingWindow, box_at

_VAR = "spin"


def measure(bench: Bench) -> Iterator[Figure]:
    steps = max(2, bench.size.steps // 10)
    for all_change, kind in ((True, "all changes"), (False, "a tenth changes")):
        ours, theirs = bench.folder / kind, bench.folder / f"{kind}.st"
        window = MovingWindow(steps, bench.seed, all_change=all_change)
        with contextlib.closing(Blobs(theirs)) as blobs:
            took_s = _write(bench, window, steps, ours, blobs)
            timings = Timings(f"write {steps:,} steps, {kind}", took_s)
            yield timings.slower(NAME, None if all_change else at_most(1))
            if not all_change:
                ratio = _size_bytes(theirs) / _size_bytes(ours)
                yield Figure(f"size, {kind}", ratio, "× smaller", at_least(4), NAME)
            boxes = {
                "the whole domain": window.bounds,
                "the last window": box_at(steps - 1),
                "a middle window": box_at(steps // 2),
            }
            for what, box in boxes.items():
                yield from _reads(bench, f"read {what}, {kind}", ours, blobs, window, box)
    yield from _history(bench)


def _write(
    bench: Bench, window: MovingWindow, steps: int, path: Path, blobs: Blobs | None = None
) -> dict[str, list[float]]:
    """The sides take turns at each step. Returns their total times."""
    bench.say(f"writing {steps:,} steps")
    took_s = {EMPRESS: [0.0], NAME: [0.0]}
    with empress.create(path, comm=bench.comm) as run:
        run.define(_VAR, dtype="i4", stitch=True, fill=FILL)
        for step in range(steps):
            values, box = window.advance(step), box_at(step)
            began_s = time.perf_counter()
            with run.step(step):
                empress.write(_VAR, values, box.start)
            between_s = time.perf_counter()
            if blobs:
                blobs.write(step, box, values)
            took_s[NAME][0] += time.perf_counter() - between_s
            took_s[EMPRESS][0] += between_s - began_s
    return took_s


def _reads(
    bench: Bench, work: str, path: Path, blobs: Blobs, window: MovingWindow, box: empress.Box
) -> Iterator[Figure]:
    def check(side: str, found: Array) -> None:
        same_arrays(side, [found], [window.domain[box.slices]])

    peer = functools.partial(blobs.read, box, FILL)
    with empress.open(path)["run"] as run:
        sides = {EMPRESS: functools.partial(run.read, _VAR, box=box), NAME: peer}
        yield bench.take_turns(work, sides, check).faster(NAME, target=at_least(5))
    sides = {EMPRESS: functools.partial(_open_and_read, path, box), NAME: peer}
    yield bench.take_turns(f"open and {work}", sides, check).faster(NAME)


def _history(bench: Bench) -> Iterator[Figure]:
    long, short = bench.size.steps, max(1, bench.size.steps // 100)
    lengths = {EMPRESS: long, (peer := f"{short:,} steps"): short}
    paths = {side: bench.folder / f"history {side}" for side in lengths}
    boxes = {side: box_at(steps - 1) for side, steps in lengths.items()}
    expected = {}
    for side, steps in lengths.items():
        window = MovingWindow(steps, bench.seed, all_change=False)
        _write(bench, window, steps, paths[side])
        expected[side] = window.domain[boxes[side].slices].copy()

    def check(side: str, found: Array) -> None:
        same_arrays(side, [found], [expected[side]])

    runs = {side: empress.open(paths[side])["run"] for side in lengths}
    ways = {
        "read": {s: functools.partial(runs[s].read, _VAR, box=boxes[s]) for s in lengths},
        "open and read": {
            s: functools.partial(_open_and_read, paths[s], boxes[s]) for s in lengths
        },
    }
    for way, sides in ways.items():
        timings = bench.take_turns(
            f"{way} a window at {long:,} steps", sides, check, repeats=bench.many
        )
        yield timings.slower(peer, at_most(2))


def _open_and_read(path: Path, box: empress.Box) -> Array:
    with empress.open(path)["run"] as run:
        return run.read(_VAR, box=box)


def _size_bytes(path: Path) -> int:
    return sum(file.stat().st_size for file in files.files_in(path))
