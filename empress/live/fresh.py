"""The rows of one new step, read once and held in memory for all queries."""

import functools
import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

import numpy as np

from empress.core import columns
from empress.core.columns import Array
from empress.core.table import Table
from empress.live.follow import Entry
from empress.query import hits
from empress.query.rows import Part, owner_column
from empress.query.scan import Scan, Scanner
from empress.storage.batch import Batch
from empress.storage.schema import ON_RUN, TILE_COLUMNS, all_columns
from empress.storage.snapshot import EVERYTHING, Catalog, Share, Snapshot

T = TypeVar("T", bound=Table)

_SHARED_ROWS = 1024  # how many rows that are not its own an event may keep alive, to share them


class Shelf:
    """What is worth keeping from one record of a run to the next."""

    def __init__(self) -> None:
        self._files: Any = None
        self._catalog = Catalog()
        self._tagged: Any = None
        self._on_run: list[Batch] = []

    def of_step(self, snapshot: Snapshot, kind: str) -> list[Batch]:
        """The rows of the step that the snapshot's newest record commits."""
        return snapshot.steadily(lambda: list(self._of_step(snapshot, kind)))

    def _of_step(self, snapshot: Snapshot, kind: str) -> Iterator[Batch]:
        number = snapshot.state.head
        files = snapshot.files(number, number)
        if (snapshot.state.run, files) != self._files:  # a replay decodes each span once
            self._catalog, self._files = snapshot.catalog_of(files), (snapshot.state.run, files)
        for series in self._catalog.series(kind):
            for batch in self._catalog.batches(series):
                first, last = batch.commits or (0, number + 1)
                if first == last == number and batch.stored("commit").max() == number:
                    yield _held(Part(batch), number)
                elif first <= number <= last:
                    own = batch.stored("commit") == number
                    if len(
                        rows := (own & (batch.stored(owner_column(batch)) == number)).nonzero()[0]
                    ):
                        yield _held(Part(batch, rows), number)

    def on_run(self, snapshot: Snapshot) -> list[Batch]:
        """The tags on the run, which apply to every step."""
        if (tagged := (snapshot.state.run, len(snapshot.state.tagging))) != self._tagged:
            scan = Scan("tags", owners=np.array([ON_RUN]))
            self._on_run = snapshot.steadily(
                lambda: [_held(part, ON_RUN) for part in Scanner(snapshot).scan(scan)]
            )
            self._tagged = tagged
        # New batches, since a batch remembers what it matched in one snapshot.
        return [_held(Part(batch), ON_RUN) for batch in self._on_run]


def _held(part: Part, owner: int) -> Batch:
    series = part.batch.series
    names = (name for name in all_columns(series) if name not in TILE_COLUMNS)
    batch = Batch.of(series, {name: part.narrow(name) for name in names})
    batch.commits = owner, owner
    return batch


class _OneStep(Snapshot):
    """A snapshot whose catalog holds only its newest step, and the tags on the run."""

    def __init__(self, whole: Snapshot, shelf: Shelf) -> None:
        super().__init__(whole.log, whole.state)
        self._whole = whole
        self._shelf = shelf
        self._by_kind: dict[str, Catalog] = {}

    def catalog(self, kind: str, first: int, last: int, share: Share = EVERYTHING) -> Catalog:
        if kind not in self._by_kind:
            on_run = self._shelf.on_run(self._whole) if kind == "tags" else []
            self._by_kind[kind] = Catalog(ready=on_run + self._shelf.of_step(self._whole, kind))
        return self._by_kind[kind]


class Fresh:
    """One record, with all that queries can share about it. Nothing is read until it is needed."""

    def __init__(self, entry: Entry, shelf: Shelf) -> None:
        self.entry = entry
        self.now = Scanner(entry.snapshot)
        self.step = Scanner(_OneStep(entry.snapshot, shelf))
        self.owners = np.array([entry.record.number])
        self._shared: dict[Hashable, Any] = {}

    @functools.cached_property
    def before(self) -> Scanner:
        return Scanner(Snapshot(self.entry.snapshot.log, self.entry.before))

    def shared(self, key: Hashable, compute: Callable[..., Any], *arguments: Any) -> Any:
        if key not in self._shared:
            self._shared[key] = compute(*arguments)
        return self._shared[key]

    def table(self, parts: list[Part]) -> Table:
        """Rows that `step` found, as a table that needs no file."""
        pieces, count, kept = [], 0, 0
        for part in parts:
            pieces.append((self.shared(part.batch, self._whole, part.batch), part.rows))
            count, kept = count + part.count, kept + part.batch.rows
        first = pieces[0][0]
        table = type(first)(first.columns, count, functools.partial(_joined, pieces), first.hidden)
        return table if kept - count <= _SHARED_ROWS else detached(table)

    def _whole(self, batch: Batch) -> Table:
        return detached(hits.table_of(self.step, Scan(batch.series.kind), [Part(batch)]))

    def extremes(self, kind: str, name: str | None, var: str | None, column: str) -> Any:
        """Bounds on a column of numbers in this step: infinite if unsure, NaN if there is none."""
        low = high = math.nan
        for part in self.step.scan(Scan(kind, name, var)):
            values = part.stored(column)
            if values.dtype.kind not in "iuf" or np.isinf(values).any():
                return -math.inf, math.inf
            low, high = (
                np.fmin(low, float(np.fmin.reduce(values))),
                np.fmax(high, float(np.fmax.reduce(values))),
            )
        return float(low), float(high)


def _joined(pieces: list[tuple[Table, Array | None]], name: str) -> Array:
    found = [table[name] if rows is None else table[name][rows] for table, rows in pieces]
    return columns.concatenate(found, keep_kinds=name == "value")


def detached(table: T) -> T:
    """With its columns loaded: an event must outlast compaction, and keep no snapshot alive."""
    return type(table)(table.columns, len(table), table.arrays().__getitem__, table.hidden)
