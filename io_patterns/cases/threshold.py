"""Opening a run and finding the chunks where max > x.

One process wrote ten steps of one variable. The hits are scattered, and each side gives their
step and box.
"""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from io_patterns.harness.bench import Bench
from io_patterns.harness.checks import same_rows
from io_patterns.harness.figures import EMPRESS, Figure, at_least
from io_patterns.harness.files import scratch_folder
from io_patterns.sides import bp5, ours, reference
from io_patterns.sides.format import Job
from io_patterns.workload.fields import DTYPES, VARIABLES, Workload
from io_patterns.workload.grid import Array

_VAR, _STEPS = VARIABLES[0], range(10)


def measure(bench: Bench) -> Iterator[Figure]:
    for dtype in DTYPES:
        bench.say(f"writing {dtype}")
        workload = Workload(bench.size.step_chunks, 128, bench.seed, dtype, (_VAR,), tags=())
        with scratch_folder(bench.folder, bench.comm) as folder:
            _write(bench, folder, workload)
            maxima = [workload.maxima(step, _VAR) for step in _STEPS]
            for share in (0.001, 0.1):
                yield _ask(bench, folder, workload, maxima, share)


def _write(bench: Bench, folder: Path, workload: Workload) -> None:
    with contextlib.ExitStack() as stack:
        writers = [
            stack.enter_context(form.writer(Job(folder / form.name, workload, bench.comm)))
            for form in ([ours.FORMAT, bp5.FORMAT] if bp5.IS_PRESENT else [ours.FORMAT])
        ]
        for step in _STEPS:
            blocks = workload.blocks(step)
            for write in writers:
                write(step, blocks)


def _ask(
    bench: Bench, folder: Path, workload: Workload, maxima: list[Array], share: float
) -> Figure:
    bound = reference.bound_passed_by(share, maxima)
    expected = reference.chunks_above(workload, maxima, bound)
    sides: dict[str, Callable[[], Any]] = {
        EMPRESS: lambda: ours.chunks_above(folder / EMPRESS, _VAR, bound)
    }
    if bp5.IS_PRESENT:
        bp5.save_query(query := folder / "query.xml", _VAR, bound)
        sides[bp5.NAME] = lambda: bp5.chunks_above(folder / bp5.NAME, query)

    def check(side: str, found: Any) -> None:
        same_rows(side, found if side == EMPRESS else bp5.as_rows(found), expected)

    work = f"{share:.1%} of {len(_STEPS) * len(workload.grid):,} chunks, {workload.dtype}"
    return bench.take_turns(work, sides, check).faster(bp5.NAME, target=at_least(10))
