"""Checking every checksum of a run, and carrying on past each fault."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from empress.core.box import Index
from empress.core.columns import Array
from empress.core.errors import FormatError, StorageError
from empress.query import read
from empress.query.read import Location
from empress.storage import layout, purged, salvage
from empress.storage.batch import Batch
from empress.storage.datareader import DataFile, Source, open_source
from empress.storage.foreign import Links
from empress.storage.layout import RunFolder
from empress.storage.log import Listing, Log, Span
from empress.storage.records import Commit, damaged
from empress.storage.schema import NOT_STORED, all_columns
from empress.storage.snapshot import Snapshot
from empress.storage.state import RunState

_PLACE = ("rank", "dataset", "codec", "order", "offset", "mask_offset", "checksum")


class Damage(NamedTuple):
    """A fault, with its chunk if it has one."""

    problem: str
    step: int | None = None
    var: str | None = None
    start: Index | None = None
    stop: Index | None = None


def data_bytes(log: Log) -> int:
    """About how much `verify` will read; 0 if the log is too damaged to tell."""
    try:
        state = log.load()
        commits = (r for r in log.records(1, state.head) if isinstance(r, Commit))
        return sum(_size_bytes(commit) for commit in commits if state.needs_data(commit))
    except (StorageError, FormatError):
        return 0


def _size_bytes(commit: Commit) -> int:
    if commit.indexed:
        return commit.indexed.files[0].size_bytes // commit.indexed.parts
    return sum(commit.files.values())


def verify(log: Log, advance: Callable[[int], object]) -> list[Damage]:
    """`advance` is told of the bytes of the data files as they are checked."""
    checker = _Checker(log, advance)
    try:
        checker.check_run()
    except (StorageError, FormatError) as error:
        checker.found.append(Damage(str(error)))
    return list(dict.fromkeys(checker.found))


def locations(
    folder: RunFolder,
    commit: Commit,
    var: str,
    dtype: str,
    rows: Any,
    links: Links | None = None,
) -> Iterator[Location]:
    """Where some chunks of one commit lie. `rows` gives their columns by name."""
    assert commit.step is not None
    sources = {
        writer: Source(f"{folder.data}/{layout.data_name(commit.tx, writer)}", size_bytes).text()
        for writer, size_bytes in commit.files.items()
    }
    indexed = commit.indexed
    foreign = indexed.source(var, folder.path, links or {}).text() if indexed else None
    values = (rows[name].tolist() for name in ("file", "start", "size", *_PLACE))
    for writer, start, size, *place in zip(*values, strict=True):
        yield Location(
            var=var,
            step=commit.step,
            start=tuple(start),
            size=tuple(size),
            source=foreign or sources[writer],
            dtype=dtype,
            **dict(zip(_PLACE, place, strict=True)),
        )


class _Checker:
    def __init__(self, log: Log, advance: Callable[[int], object]) -> None:
        self.found: list[Damage] = []
        self._log, self._folder = log, log.folder
        self._advance = advance
        self._unreported_bytes: dict[str, int] = {}  # of each data file that has been opened
        self._bad_indexes: set[str] = set()
        self._links: Links = {}

    def check_run(self) -> None:
        data = salvage.files_by_transaction(self._folder.data)
        try:
            state = self._log.load()
            history = self._log.records(1, state.head)
        except StorageError as error:
            self._check_without_log(data, error)
            return
        self._links = state.links
        commits = {r.number: r for r in history if isinstance(r, Commit) and state.needs_data(r)}
        self._check_catalog(state, commits)
        self._forgive_superseded(commits.values())
        for sealed in salvage.forgotten(self._folder, data.keys() - {r.tx for r in history}):
            error_text = str(damaged(self._folder.log, f"the commit of {sealed.tx} is missing"))
            self.found.append(Damage(error_text, sealed.attributes.get("step")))

    def _check_without_log(self, data: dict[str, list[str]], error: StorageError) -> None:
        """Nobody can tell which steps are live now, so check all the files that records name."""
        remains = salvage.remains_of_log(self._folder)
        self.found += map(Damage, remains.faults or [str(error)])
        for record in remains.records.values():
            if isinstance(record, Commit) and record.step is not None and record.tx in data:
                self._check_by_own_index(record)

    def _check_catalog(self, state: RunState, commits: dict[int, Commit]) -> None:
        """File by file, so that a compaction costs a second look at one of them only."""
        first = 1
        while first <= state.head:
            listing = self._log.listing()
            last = next((end for _, end in listing.ranges(state.head) if end >= first), first)
            wanted = {n: commits[n] for n in range(first, last + 1) if n in commits}
            faults = list(self._check_shards(state, listing, first, last, wanted))
            if faults and self._log.listing().spans != listing.spans:
                continue
            self.found += (Damage(str(fault)) for fault in faults)
            for commit in wanted.values() if faults else ():
                self._check_by_own_index(commit)
            first = last + 1

    def _check_shards(
        self, state: RunState, listing: Listing, first: int, last: int, wanted: dict[int, Commit]
    ) -> Iterator[StorageError]:
        """Checks the chunks that the shards list too, and yields the shards' own faults."""
        snapshot = Snapshot(self._log, state)
        try:
            files = snapshot.files(first, last)
        except StorageError as error:
            yield error
            return
        for file in files:
            awaits_merge = not isinstance(file, Span) and file.commit > listing.merged
            if not awaits_merge and not snapshot.shows(file, hidden=True):
                continue
            try:
                snapshot.shard(file).check_attachments()
                catalog = snapshot.catalog_of([file])
                for series in catalog.series("chunks") + catalog.series("tags"):
                    for batch in catalog.batches(series):
                        self._check_batch(batch, wanted, state.floor(series.var))
            except StorageError as error:
                yield error

    def _check_batch(self, batch: Batch, wanted: dict[int, Commit], floor: int) -> None:
        series = batch.series
        arrays = {name: batch.uncached(name) for name in all_columns(series)}
        if series.kind != "chunks":
            return
        for number in np.unique(arrays["commit"]).tolist():
            if number in wanted and number >= floor:
                own = (arrays["commit"] == number) & (arrays["codec"] != NOT_STORED)
                rows = {name: arrays[name][own] for name in ("file", "start", "size", *_PLACE)}
                self._check_chunks(wanted[number], series.var, series.type, rows)

    def _check_by_own_index(self, commit: Commit) -> None:
        """Where the catalog cannot list a step's chunks, its files can."""
        names = [layout.data_name(commit.tx, writer) for writer in commit.files]
        names = [name for name in names if not purged.is_purged(f"{self._folder.data}/{name}")]
        sealed = salvage.describe(self._folder, commit.tx, names)
        self.found += (Damage(fault, commit.step) for fault in sealed.faults)
        for var, found in sealed.rows.items():
            self._check_chunks(commit, var, sealed.variables[var].dtype, np.concatenate(found))

    def _check_chunks(
        self, commit: Commit, var: str, dtype: str, rows: Array | dict[str, Array]
    ) -> None:
        by_source: dict[str, list[Location]] = {}
        for chunk in locations(self._folder, commit, var, dtype, rows, self._links):
            by_source.setdefault(chunk.source, []).append(chunk)
        for text, chunks in by_source.items():
            if not commit.indexed and purged.is_purged(Source.parse(text).path):
                continue  # away on purpose; its copy is checked when it is recalled
            try:
                with open_source(text) as file:
                    if file.path not in self._unreported_bytes:
                        self._unreported_bytes[file.path] = (
                            os.path.getsize(file.path)
                            if commit.indexed
                            else Source.parse(text).size_bytes
                        )
                        if not commit.indexed:
                            self._check_index(file, commit)
                    for chunk in chunks:
                        self._check_chunk(file, chunk)
            except purged.PurgedError:
                pass  # purged since we looked
            except StorageError as error:
                self.found += (_in_chunk(error, chunk) for chunk in chunks)

    def _check_index(self, file: DataFile, commit: Commit) -> None:
        try:
            file.check_index()
        except StorageError as error:
            self._bad_indexes.add(file.path)
            self.found.append(Damage(str(error), commit.step))

    def _check_chunk(self, file: DataFile, chunk: Location) -> None:
        values = _sink(chunk, chunk.dtype)
        try:
            if chunk.codec and file.path in self._bad_indexes:  # HDF5 might crash on it
                raise file.damaged("compressed chunks cannot be found without its HDF5 index")
            read.fill_whole(file, chunk, values, _sink(chunk, "?"))
        except StorageError as error:
            self.found.append(_in_chunk(error, chunk))
        except OSError as error:  # a bad sector harms one chunk
            problem = StorageError(f"cannot read {file.path}: {error.strerror or error}")
            self.found.append(_in_chunk(problem, chunk))
        done_bytes = min(values.nbytes, self._unreported_bytes[file.path])  # it may be compressed
        self._unreported_bytes[file.path] -= done_bytes
        self._advance(done_bytes)

    def _forgive_superseded(self, commits: Iterable[Commit]) -> None:
        """A step may have been deleted, and its files collected, while we were checking."""
        if self.found:
            now = self._log.load()
            gone = {commit.step for commit in commits if not now.needs_data(commit)}
            self.found = [damage for damage in self.found if damage.step not in gone]


def _sink(chunk: Location, dtype: str) -> np.ndarray:
    """An array of the chunk's shape in which all cells are the same one: it takes no memory."""
    return np.ndarray(chunk.size, dtype, bytearray(16), strides=(0,) * len(chunk.size))


def _in_chunk(error: Exception, chunk: Location) -> Damage:
    stop = tuple(map(int.__add__, chunk.start, chunk.size))
    return Damage(str(error), chunk.step, chunk.var, chunk.start, stop)
