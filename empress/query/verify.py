"""Checking every checksum of a run, and carrying on past each fault."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from empress.core.box import Index
from empress.core.errors import DamagedError, StorageError
from empress.query import read
from empress.query.hits import Chunks
from empress.query.read import Location
from empress.query.rows import Part, column
from empress.storage.batch import Batch
from empress.storage.datareader import DataFile, Source
from empress.storage.log import Log
from empress.storage.records import Commit
from empress.storage.schema import NOT_STORED, all_columns
from empress.storage.snapshot import Snapshot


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
        return sum(sum(c.files.values()) for c in commits if state.is_live(c.number))
    except StorageError:
        return 0


def verify(log: Log, advance: Callable[[int], object]) -> list[Damage]:
    """`advance` is told of the bytes of each chunk as it is checked."""
    try:
        snapshot = Snapshot(log, log.load())
        while True:
            generation, spans = snapshot.generation, log.listing().spans
            found = list(dict.fromkeys(_verify(snapshot, advance)))
            if not found or (generation, spans) == (snapshot.generation, log.listing().spans):
                return found
            snapshot = Snapshot(log, snapshot.state)  # perhaps they were only merged away
    except StorageError as error:
        return [Damage(str(error))]


def _verify(snapshot: Snapshot, advance: Callable[[int], object]) -> Iterator[Damage]:
    indexes_checked: set[str] = set()
    for first, last in snapshot.log.listing().ranges(snapshot.state.head):
        try:
            snapshot.log.records(first, last)
            files = [
                file for file in snapshot.files(first, last) if snapshot.shows(file, hidden=True)
            ]
        except StorageError as error:
            yield Damage(str(error))
            continue
        for file in files:
            try:
                snapshot.shard(file).check_attachments()
                catalog = snapshot.catalog_of([file])
                for series in catalog.series("chunks") + catalog.series("tags"):
                    for batch in catalog.batches(series):
                        for name in all_columns(series):
                            batch.uncached(name)
                        if series.kind == "chunks":
                            yield from _verify_chunks(snapshot, batch, indexes_checked, advance)
            except StorageError as error:
                yield Damage(str(error))


def _verify_chunks(
    snapshot: Snapshot, batch: Batch, indexes_checked: set[str], advance: Callable[[int], object]
) -> Iterator[Damage]:
    state = snapshot.state
    commits = [
        n for n in (*state.commits.tolist(), *state.hidden) if n >= state.floor(batch.series.var)
    ]
    stored = np.isin(batch.stored("commit"), commits) & (batch.stored("codec") != NOT_STORED)
    part = Part(batch, np.flatnonzero(stored))
    chunks = Chunks(Location._fields, part.count, lambda name: column(snapshot, part, name))
    by_source: dict[str, list[Location]] = {}
    for chunk in map(Location, *map(chunks.values, Location._fields)):
        by_source.setdefault(chunk.source, []).append(chunk)
    for source, own in by_source.items():
        try:
            with DataFile(Source.parse(source)) as file:
                for chunk in own:
                    try:
                        read.fill_whole(file, chunk, _sink(chunk, chunk.dtype), _sink(chunk, "?"))
                    except DamagedError as error:
                        yield _in_chunk(error, chunk)
                    advance(_sink(chunk, chunk.dtype).nbytes)
                if source not in indexes_checked:
                    indexes_checked.add(source)
                    try:
                        file.check_index()
                    except DamagedError as error:
                        yield Damage(str(error), own[0].step)
        except StorageError as error:
            yield from (_in_chunk(error, chunk) for chunk in own)


def _sink(chunk: Location, dtype: str) -> np.ndarray:
    """An array of the chunk's shape in which all cells are the same one: it takes no memory."""
    return np.ndarray(chunk.size, dtype, bytearray(16), strides=(0,) * len(chunk.size))


def _in_chunk(error: Exception, chunk: Location) -> Damage:
    stop = tuple(map(int.__add__, chunk.start, chunk.size))
    return Damage(str(error), chunk.step, chunk.var, chunk.start, stop)
