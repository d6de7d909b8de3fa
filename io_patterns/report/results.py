"""The figures so far, and the files that hold them."""

import collections
import datetime
import importlib.util
import json
import shlex
import sys
import time
from collections.abc import Iterable
from dataclasses import asdict, replace

from mpi4py import MPI

from io_patterns.cases import Case
from io_patterns.harness.figures import Figure
from io_patterns.options import SIZES, Options
from io_patterns.report import machine, table


class Results:
    def __init__(self, options: Options, comm: MPI.Intracomm) -> None:
        """Collective."""
        self._out = options.out
        self._is_full = options.size == replace(SIZES["full"], repeats=options.size.repeats)
        self._command = shlex.join(["python", "-m", "io_patterns", *sys.argv[1:]])
        self._facts: dict[str, dict[str, object]] = {
            "settings": {
                "date": datetime.date.today().isoformat(),
                "size": options.size_name,
                "seed": options.seed,
                "ratio": options.ratio,
                "readers": options.readers,
                **asdict(options.size),
            },
            "hardware": {**machine.hardware(options.scratch, comm)},
            "versions": {**machine.versions()},
        }
        self._figures: dict[Case, list[Figure]] = {}
        self._took_s: dict[Case, float] = {}

    def add(self, case: Case, figures: Iterable[Figure]) -> None:
        began_s = time.monotonic()
        self._figures[case] = list(figures)
        self._took_s[case] = time.monotonic() - began_s

    def save(self) -> None:
        """Write the JSON and the table."""
        cases = {
            case.name: {
                "title": case.title,
                "logical_ranks": case.is_logical,
                "on_all_ranks": case.is_spread,
                "took_s": self._took_s[case],
                "figures": [asdict(figure) | {"verdict": figure.verdict} for figure in figures],
            }
            for case, figures in self._figures.items()
        }
        record = {"command": self._command, **self._facts, "cases": cases}
        self._out.mkdir(parents=True, exist_ok=True)
        (self._out / "results.json").write_text(json.dumps(record, indent=1) + "\n")
        (self._out / "results.md").write_text(self.markdown(), encoding="utf-8")

    def draw(self) -> None:
        """Write a plot for each case."""
        if importlib.util.find_spec("matplotlib") is None:
            print("matplotlib is absent, so there are no plots", file=sys.stderr)
            return
        from io_patterns.report import plots

        for case, figures in self._figures.items():
            plots.draw(case, figures, self._out / f"{case.name}.png")

    def markdown(self) -> str:
        verdicts = collections.Counter(f.verdict for each in self._figures.values() for f in each)
        summary = ", ".join(f"{verdicts[word]} {word}" for word in ("met", "missed", "absent"))
        caveat = (
            "" if self._is_full else " The targets are set for the full size, and this differs."
        )
        spread = ", ".join(case.name for case in self._figures if case.is_spread) or "none"
        parts = [
            "# Benchmark results",
            f"`{self._command}`: {summary}.{caveat} Times are medians. "
            f"Cases that ran on all ranks: {spread}; any others ran on one process.",
            *(table.facts(title.capitalize(), known) for title, known in self._facts.items()),
            *(table.section(case, figures) for case, figures in self._figures.items()),
        ]
        return "\n\n".join(parts) + "\n"
