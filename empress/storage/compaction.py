"""Folding records and small shards into spans, so that a run's files grow like log(steps).

Spans are aligned: each covers 16 × 4^k numbers and ends on a multiple of that. Two spans are
therefore nested or apart, whoever made them and whenever, and no coordination is needed.
A span is durable before anything that it replaces is removed.
"""

import os

from empress.core import wire
from empress.storage import disk, records
from empress.storage.log import Listing, Log, Span
from empress.storage.records import Commit, Record
from empress.storage.schema import TILE_COLUMNS, stored_columns
from empress.storage.shard import ShardWriter
from empress.storage.snapshot import ShardRef, Snapshot, shard_identity, shard_refs

SMALLEST_SPAN = 16
_FAN_IN = 4
_MAX_MERGED_BYTES = 64 * 2**20  # bounds the pause that one commit can see
_KEEP_BYTES = 2**20  # copying a step's shards gains nothing once they are this large
_LARGE_PAGES_BYTES = 2**20


def compact(log: Log) -> None:
    """Make every span that is due."""
    while (span := _due(log, log.listing())) is not None:
        snapshot = Snapshot(log, log.load(span.last))
        snapshot.steadily(lambda: _merge(snapshot, span))  # noqa: B023


def _due(log: Log, listing: Listing) -> Span | None:
    last, width = listing.merged + SMALLEST_SPAN, SMALLEST_SPAN
    if last > listing.head:
        return None
    while last % (wider := width * _FAN_IN) == 0:
        inner = [span for span in listing.spans if span.first > last - wider]
        with disk.failing_to("merge", log.folder.log):
            size_bytes = sum(os.path.getsize(f"{log.folder.log}/{span.name}") for span in inner)
        if size_bytes > _MAX_MERGED_BYTES:
            break
        width = wider
    return Span(last - width + 1, last)


def _stays(record: Record) -> bool:
    if not isinstance(record, Commit) or record.step is None:
        return False
    return sum(record.shards.values()) > _KEEP_BYTES * len(record.shards)


def _merge(snapshot: Snapshot, span: Span) -> None:
    log, folder = snapshot.log, snapshot.log.folder
    files = snapshot.files(span.first, span.last)
    if any(isinstance(file, Span) and file.last >= span.last for file in files):
        return  # somebody else was faster
    merged = log.records(span.first, span.last)
    kept = shard_refs(filter(_stays, merged))
    absorbed = [
        file
        for file in files
        if isinstance(file, Span) or not _stays(merged[file.commit - span.first])
    ]
    catalog = snapshot.catalog_of(absorbed)
    large = sum(snapshot.shard(file).size_bytes for file in absorbed) > _LARGE_PAGES_BYTES
    temporary = disk.temporary_path(folder.log)
    try:
        with ShardWriter(temporary, shard_identity(snapshot.state, span.name), large=large) as out:
            for series in catalog.series("chunks") + catalog.series("tags"):
                names = stored_columns(series) + (TILE_COLUMNS if series.kind == "chunks" else ())
                for batch in catalog.batches(series):
                    out.add(series, {name: batch.uncached(name) for name in names})
            out.attach("state", wire.encode(snapshot.state))
            out.attach("kept", wire.encode(kept))
            out.database.execute("create table records (number integer primary key, record text)")
            rows = ((record.number, records.encode(record).decode()) for record in merged)
            out.database.executemany("insert into records values (?, ?)", rows)
        with disk.failing_to("publish", f"{folder.log}/{span.name}"):
            disk.link(temporary, f"{folder.log}/{span.name}")
            disk.sync(folder.log)
    finally:
        disk.discard(temporary)
    for file in absorbed:
        if isinstance(file, ShardRef):
            disk.discard(f"{folder.shards}/{file.name}")
    remove_stale(log)


def remove_stale(log: Log) -> None:
    """Remove the records and spans that a wider span holds."""
    stale = log.listing().stale
    with disk.failing_to("sync", log.folder.log):
        disk.sync(log.folder.log)  # that span may be another process's, and not yet durable
    for name in stale:
        disk.discard(f"{log.folder.log}/{name}")
