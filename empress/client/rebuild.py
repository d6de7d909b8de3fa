"""Making a damaged catalog anew, from what is left of it and from the data files.

The result is one span that covers the whole log, so it takes effect at once or not at all.
"""

import collections
import contextlib
import math
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from msgspec.structs import replace

from empress.client import measuring
from empress.core import columns
from empress.core.columns import Array
from empress.core.errors import ConflictError, StorageError
from empress.query import read
from empress.query.read import Location
from empress.storage import compaction, disk, layout, salvage
from empress.storage.datareader import Source
from empress.storage.log import Log, entries, numbered
from empress.storage.records import Abort, Close, Commit, Fence, Record, Supersede
from empress.storage.salvage import Sealed
from empress.storage.schema import ON_RUN, TILE_COLUMNS, Series
from empress.storage.shard import SEGMENT_ROWS
from empress.storage.snapshot import shard_identity
from empress.storage.state import RunState

Rows = tuple[Series, dict[str, Array]]


def rebuild(log: Log, advance: Callable[[int], object]) -> list[str]:
    """Returns what was done and what is lost; nothing if the catalog was intact."""
    log.folder.create()
    with disk.failing_to("rebuild", log.folder.path):
        return _Rebuild(log, advance).run()


class _Rebuild:
    def __init__(self, log: Log, advance: Callable[[int], object]) -> None:
        self._log, self._folder = log, log.folder
        self._advance = advance
        self._notes: list[str] = []
        self._data = salvage.files_by_transaction(self._folder.data)
        self._records, self._head = salvage.readable_records(log)
        self._run = next((record.run for record in self._records.values()), "")
        self._sources: list[tuple[str, str, int | None]] = []
        self._harmed: set[int] = set()  # the commits whose rows may be incomplete
        self._remade: dict[int, Sealed] = {}
        self._tag_types: dict[str, Any] = {}

    def run(self) -> list[str]:
        records_are_lost = not self._head or len(self._records) < self._head
        if records_are_lost:
            self._recover_records()
        self._survey_shards()
        if not self._records or not (records_are_lost or self._harmed):
            return []
        state, history = self._replay()
        history += self._conclusion(state)
        kept_in = f"{self._folder.path}/before-rebuild-{state.head}"
        for folder in (self._folder.log, self._folder.shards):
            disk.make_folders(target := f"{kept_in}/{os.path.basename(folder)}")
            for name in os.listdir(folder):
                with contextlib.suppress(OSError):
                    os.link(f"{folder}/{name}", f"{target}/{name}")
        rows = _in_full_segments(self._rows())
        compaction.publish_span(self._log, state, history, rows, [], large=True)
        compaction.remove_stale(self._log)
        return [*self._notes, f"the old catalog is in {kept_in}, and can be deleted"]

    def _recover_records(self) -> None:
        """A step's files give the record that it followed, and the step committed before it."""
        found = [salvage.describe(self._folder, *entry) for entry in self._data.items()]
        found = [sealed for sealed in found if sealed.attributes]
        confirmed = {sealed.attributes.get("previous") for sealed in found}
        recorded = {record.tx for record in self._records.values()}
        # Of several attempts that follow one record, only the last can have committed.
        attempts = {s.attributes["follows"]: s for s in sorted(found, key=lambda s: s.tx)}
        for follows, sealed in sorted(attempts.items()):
            self._run = self._run or sealed.attributes["run"]
            number = self._place(follows, sealed.tx)
            if sealed.tx in recorded or number is None:
                continue
            if sealed.tx in confirmed or _looks_complete(sealed):
                self._records[number] = _commit_of(sealed, number)
                self._harmed.add(number)
                self._head = max(self._head, number)

    def _place(self, follows: int, tx: str) -> int | None:
        """The lost number that `tx` may have had: only analysts can have come between."""
        number = follows + 1
        while (record := self._records.get(number)) is not None:
            if layout.is_job(record.tx) and not (isinstance(record, Abort) and record.tx < tx):
                return None
            number += 1
        return number

    def _survey_shards(self) -> None:
        identity = RunState(run=self._run)
        with_rows: set[int] = set()
        covered = 0
        for first, last, name in entries(os.listdir(self._folder.log)):
            if last > covered:
                covered = last
                source = f"{self._folder.log}/{name}", shard_identity(identity, name), None
                with_rows |= self._survey(source, range(first, last + 1))
        shards = salvage.files_by_transaction(self._folder.shards)
        for number, record in self._records.items():
            if isinstance(record, Commit) and number not in with_rows:
                names = shards.get(record.tx, [])
                if len(names) < len(record.shards):
                    self._harmed.add(number)
                for name in names:
                    path = f"{self._folder.shards}/{name}"
                    self._survey(
                        (path, shard_identity(identity, name), number), range(number, number + 1)
                    )

    def _survey(self, source: tuple[str, str, int | None], commits: range) -> set[int]:
        self._sources.append(source)
        with_rows: set[int] = set()
        for found in salvage.readable_rows(*source):
            if found is None:
                self._harmed.update(commits)
                continue
            series, arrays = found
            with_rows.update(np.unique(arrays["commit"]).tolist())
            if series.kind == "tags":
                self._tag_types[series.name] = series.type
        return with_rows

    def _replay(self) -> tuple[RunState, list[Record]]:
        """Every number gets a record. A step that cannot be made whole is left out."""
        state, history = RunState(run=self._run), []
        lost, remade, left_out = [], [], {}
        summaries: set[str] = set()
        for number in range(1, self._head + 1):
            record = self._records.get(number)
            if record is None:
                lost.append(number)
                record = _filler(state, "this record was lost")
            elif isinstance(record, Commit) and number in self._harmed and record.files:
                sealed = salvage.describe(self._folder, record.tx, self._data.get(record.tx, []))
                if sealed.files == record.files:
                    stored = {var: v for var, v in record.variables.items() if not v.summary}
                    if lost_summaries := record.variables.keys() - stored.keys():
                        summaries |= lost_summaries
                        record = replace(record, variables=stored)
                    self._remade[number] = sealed
                    remade.append(record.step)
                else:
                    left_out[number] = record.step
                    record = replace(record, step=None, time=None, variables={}, files={})
            if isinstance(record, Commit) and (cut := record.rewind) is not None:
                left_out = {n: s for n, s in left_out.items() if n == number or (s or 0) < cut}
            if isinstance(record, Supersede):
                record = _about_known_steps(record, state)
            state.apply(record)
            history.append(record)
        if left_out:
            self._notes.append(
                f"the steps {_ranges([*left_out.values()])} are left out: they lack data files"
            )
        if summaries:
            self._notes.append(
                f"the recovered steps lack the summaries {', '.join(sorted(summaries))}"
            )
        if remade:
            self._notes.append(
                f"chunks were recovered from the data files for the steps {_ranges(remade)}"
            )
        if self._harmed:
            self._notes.append(f"tags may be lost from the commits {_ranges(sorted(self._harmed))}")
        if lost:
            self._notes.append(
                f"lost records, with any parameters and tags in them: {_ranges(lost)}"
            )
        return state, history

    def _conclusion(self, state: RunState) -> list[Record]:
        """Records up to the end of a span. Publishing them stops whoever is still writing."""
        job, added = layout.new_job("job"), []
        fence, commit, close = (layout.transaction_name(job, serial) for serial in range(3))
        waiting: list[Record] = [
            Fence(tx=fence, job=state.job),
            Commit(tx=commit, tag_types=self._tag_types, targets=(ON_RUN,)),
            Close(tx=close),
        ]
        while waiting or state.head % compaction.SMALLEST_SPAN:
            record = (
                numbered(state, waiting.pop(0))
                if waiting
                else _filler(state, "padding after a rebuild")
            )
            if not self._log.publish(record):
                raise ConflictError(
                    f'run "{self._folder.name}" is being written; rebuild it afterwards'
                )
            state.apply(record)
            added.append(record)
        return added

    def _rows(self) -> Iterator[Rows]:
        remade = list(self._remade)
        for source in self._sources:
            for series, arrays in filter(None, salvage.readable_rows(*source)):
                if series.kind == "tags" or not np.isin(arrays["commit"], remade).any():
                    yield series, arrays  # a shard's commits are remade all together, or none
        for number, sealed in self._remade.items():
            for var, found in sealed.rows.items():
                yield self._measured(number, sealed, var, np.concatenate(found))

    def _measured(self, number: int, sealed: Sealed, var: str, rows: Array) -> Rows:
        variable, tiles = sealed.variables[var], []
        for position, row in enumerate(rows):
            name = layout.data_name(sealed.tx, row["file"])
            known: dict[str, Any] = {
                "var": var,
                "step": sealed.attributes["step"],
                "source": Source(f"{self._folder.data}/{name}", sealed.files[row["file"]]).text(),
                "dtype": variable.dtype,
                "start": tuple(row["start"].tolist()),
                "size": tuple(row["size"].tolist()),
            }
            known |= {name: int(row[name]) for name in Location._fields if name not in known}
            chunk = Location(**known)
            try:
                values = read.read_chunk(chunk)
            except StorageError as error:
                self._notes.append(
                    f"{error}; it is given the widest range, so that no query misses it"
                )
                measuring.record_unknown(rows[position : position + 1])
                continue
            mask = np.ma.getmaskarray(values) if chunk.mask_offset else None
            tiles += measuring.record_block(rows[position : position + 1], np.asarray(values), mask)
            self._advance(values.nbytes)
        arrays = {name: rows[name] for name in rows.dtype.names or ()}
        arrays |= zip(TILE_COLUMNS, measuring.joined(tiles, rows.dtype), strict=True)
        series = Series("chunks", "", var, variable.dtype, variable.ndim)
        return series, {"commit": columns.repeated(number, len(rows)), **arrays}


def _commit_of(sealed: Sealed, number: int) -> Commit:
    known = sealed.attributes
    return Commit(
        tx=sealed.tx,
        number=number,
        run=known["run"],
        step=known["step"],
        time=known.get("time"),
        rewind=known.get("rewind"),
        variables=sealed.variables,
        definitions=sealed.definitions,
        files=sealed.files,
    )


def _about_known_steps(record: Supersede, state: RunState) -> Supersede:
    return replace(
        record, hidden={n: step for n, step in record.hidden.items() if state.is_live(n)}
    )


def _looks_complete(sealed: Sealed) -> bool:
    """For a job's last step, which no later one vouches for: its variables have every cell."""
    return sealed.is_whole and all(
        variable.shape is not None
        and sum(int(rows["size"].prod(axis=1).sum()) for rows in sealed.rows[var])
        == math.prod(variable.shape)
        for var, variable in sealed.variables.items()
    )


def _filler(state: RunState, reason: str) -> Record:
    return numbered(
        state, Abort(tx=layout.transaction_name(_NOBODY, state.head + 1), reason=reason)
    )


_NOBODY = "a" + "0" * 12


def _in_full_segments(found: Iterator[Rows]) -> Iterator[Rows]:
    waiting: dict[Series, list[dict[str, Array]]] = collections.defaultdict(list)
    counts: collections.Counter[Series] = collections.Counter()

    def joined(series: Series) -> Rows:
        pieces, counts[series] = waiting.pop(series), 0
        return series, {name: columns.concatenate([p[name] for p in pieces]) for name in pieces[0]}

    for series, arrays in found:
        waiting[series].append(arrays)
        counts[series] += len(arrays["commit"])
        if counts[series] >= SEGMENT_ROWS:
            yield joined(series)
    yield from map(joined, list(waiting))


def _ranges(numbers: list[Any]) -> str:
    """Such as `1-4, 7`."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][1] + 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
