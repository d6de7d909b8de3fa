"""What indexing tells its user: progress meanwhile, and afterwards what was done and left out."""

import contextlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from empress.core.table import Table
from empress.core.text import size_text


@dataclass(repr=False)
class Report:
    """The work of one call. What was indexed before it does not count."""

    run: str
    steps: list[int] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    size_bytes: int = 0
    notes: list[str] = field(default_factory=list)
    _skipped: dict[tuple[str, str], str] = field(default_factory=dict)

    @property
    def skipped(self) -> Table:
        """What cannot be indexed, and why; each once, with the first file that has it."""
        rows = [(file, *entry) for entry, file in self._skipped.items()]
        return Table.of_rows(("file", "dataset", "reason"), rows)

    def add(self, path: str, step: int, size_bytes: int) -> None:
        if self.steps and step <= self.steps[-1]:  # they are being indexed again
            self.steps = [earlier for earlier in self.steps if earlier < step]
        self.steps.append(step)
        self.size_bytes += size_bytes
        if self.files[-1:] != [path] and path not in self.files:
            self.files.append(path)

    def skip(self, path: str, entries: Iterable[tuple[str, str]]) -> None:
        for entry in entries:
            self._skipped.setdefault(entry, path)

    def note(self, subject: str, text: str) -> None:
        if (line := f"{subject}: {text}") not in self.notes:
            self.notes.append(line)

    def __repr__(self) -> str:
        done = f"indexed {_count(self.steps, 'step')} of {_count(self.files, 'file')}"
        summary = f"{done}, {size_text(self.size_bytes)}" if self.steps else "nothing new to index"
        skipped = [f"skipped {dataset}: {reason}" for dataset, reason in self._skipped]
        return "\n".join([f'run "{self.run}": {summary}', *skipped, *self.notes])


def _count(items: list[Any], noun: str) -> str:
    return f"{len(items)} {noun}{'s' * (len(items) != 1)}"


class Progress:
    """A bar on standard error, in bytes of the files."""

    def __init__(self, shown: bool) -> None:
        self._bar: Any = None
        if shown:
            from tqdm import tqdm

            self._bar = tqdm(desc="indexing", unit="B", unit_scale=True, unit_divisor=1024)

    def expect(self, paths: Iterable[str]) -> None:
        if self._bar is not None:
            with contextlib.suppress(OSError):
                self._bar.total = self._bar.n + sum(map(os.path.getsize, paths))
            self._bar.refresh()

    def advance(self, size_bytes: float) -> None:
        if self._bar is not None:
            self._bar.update(max(0, min(size_bytes, (self._bar.total or 0) - self._bar.n)))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
