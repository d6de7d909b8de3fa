"""The command `empress query` on a small store, from start to end."""

import compileall
import json
import os
from collections.abc import Iterator

import empress
from io_patterns.harness import child
from io_patterns.harness.bench import Bench
from io_patterns.harness.checks import same_rows
from io_patterns.harness.figures import EMPRESS, Figure, at_most
from io_patterns.sides import ours, reference
from io_patterns.sides.format import Job
from io_patterns.workload.fields import STEPS, Workload

_PEER = "import numpy"


def measure(bench: Bench) -> Iterator[Figure]:
    compileall.compile_dir(os.path.dirname(empress.__file__), quiet=1)  # as pip has for NumPy
    workload = Workload(8, 4096, bench.seed)
    with ours.writer(Job(bench.folder, workload, bench.comm)) as write:
        for step in STEPS:
            write(step, workload.blocks(step))
    var = workload.variables[0]
    maxima = [workload.maxima(step, var) for step in STEPS]
    bound = reference.bound_passed_by(0.25, maxima)
    query = "query", bench.folder, f"chunks where max > {bound!r}", "--var", var, "--format", "json"

    def check(side: str, output: str) -> None:
        if side == EMPRESS:
            found = [(row["step"], *row["start"], *row["stop"]) for row in json.loads(output)]
            same_rows(side, found, reference.chunks_above(workload, maxima, bound))

    sides = {
        EMPRESS: lambda: child.python("-m", "empress", *query),
        _PEER: lambda: child.python("-c", _PEER),
    }
    timings = bench.take_turns("empress query", sides, check, repeats=3 * bench.size.repeats)
    yield timings.slower(_PEER, at_most(2))
