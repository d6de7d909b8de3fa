"""What a query had to look at, and what it could leave alone."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from empress.core.columns import Array
from empress.core.text import aligned, size_text
from empress.query.checking import cell_variables
from empress.query.per_step import chosen_commits
from empress.query.request import Query
from empress.query.scan import Finder, Scan


class Explanation(NamedTuple):
    """Considered: the chunks of the query's runs, variables and steps, whatever its box.

    Read: for cells, what the search read; for chunks, what reading the hits takes; else nothing.
    """

    chunks_considered: int
    chunks_read: int
    bytes_considered: int
    bytes_read: int

    @property
    def chunks_skipped(self) -> int:
        return self.chunks_considered - self.chunks_read

    @property
    def bytes_skipped(self) -> int:
        return self.bytes_considered - self.bytes_read

    def __repr__(self) -> str:
        chunks = self.chunks_considered, self.chunks_skipped, self.chunks_read
        sizes = map(size_text, (self.bytes_considered, self.bytes_skipped, self.bytes_read))
        rows = ["considered", "skipped", "read"]
        return "\n".join(aligned(("", "chunks", "bytes"), [rows, chunks, list(sizes)]))


class Tally:
    """The distinct chunks, and the bytes, that a search has read."""

    def __init__(self) -> None:
        self.chunks = 0
        self.size_bytes = 0
        self._step: Hashable = None
        self._rows: dict[str, set[int]] = {}

    def add(self, step: Hashable, var: str, rows: Array, size_bytes: int) -> None:
        if step != self._step:  # a search never returns to a step
            self._step, self._rows = step, {}
        seen = self._rows.setdefault(var, set())
        new = set(rows.tolist()) - seen
        seen |= new
        self.chunks += len(new)
        self.size_bytes += size_bytes


def explain(
    query: Query, finders: Sequence[Finder], chunks_read: int, bytes_read: int
) -> Explanation:
    """Counting what was skipped means looking at it, so that happens only now."""
    names: list[str | None] = [query.var]
    if query.subject == "cells":
        names = list({*cell_variables(query), *query.also})
    chunks = size_bytes = 0
    for finder in finders:
        for var in names:
            scan = Scan("chunks", None, var, chosen_commits(query, finder.snapshot))
            for count, cells, dtype in finder.snapshot.steadily(lambda: _sizes(finder, scan)):  # noqa: B023
                chunks, size_bytes = chunks + count, size_bytes + cells * np.dtype(dtype).itemsize
    return Explanation(chunks, chunks_read, size_bytes, bytes_read)


def _sizes(finder: Finder, scan: Scan) -> list[tuple[int, int, str]]:
    return [
        (part.count, int(part.stored("size").prod(axis=1).sum()), part.batch.series.type)
        for part in finder.scan(scan)
    ]
