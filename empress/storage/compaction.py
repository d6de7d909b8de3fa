"""Folding records and small shards into spans, so that a run's files grow like log(steps).

Spans are aligned: each covers 16 × 4^k numbers and ends on a multiple of that. Two spans are
therefore nested or apart, whoever made them and whenever, and no coordination is needed.
A job with many servers also folds its last records, into a span that the next full one will cover.
A span is durable before anything that it replaces is removed.
"""

import os
from collections.abc import Iterable, Mapping, Sequence

from empress.core import wire
from empress.core.columns import Array
from empress.core.errors import EmpressError
from empress.storage import disk, records
from empress.storage.log import Listing, Log, Span
from empress.storage.records import Commit, Record
from empress.storage.schema import Series, all_columns
from empress.storage.shard import ShardWriter
from empress.storage.snapshot import ShardRef, Snapshot, shard_identity
from empress.storage.state import RunState

SMALLEST_SPAN = 16
_FAN_IN = 4
_MAX_MERGED_BYTES = 64 * 2**20  # bounds the pause that one commit can see
_KEEP_BYTES = 2**20  # copying a step's shards gains nothing once they are this large
_KEEP_STEP_BYTES = 16 * 2**20  # with hundreds of servers, copying would pause the job for minutes
_LARGE_PAGES_BYTES = 2**20


def compact(log: Log, *, tail: bool = False) -> None:
    """Make every span that is due; with `tail`, one for the newest records too."""
    while (span := _due(log, log.listing(), tail)) is not None:
        snapshot = Snapshot(log, log.load(span.last))
        snapshot.steadily(lambda: _merge(snapshot, span))  # noqa: B023


def compact_if_possible(log: Log, *, tail: bool = False) -> None:
    """For callers whose own work stands whatever happens here."""
    try:
        compact(log, tail=tail)
    except EmpressError as error:
        import logging

        logging.getLogger("empress").warning("the catalog will be compacted later: %s", error)


def _due(log: Log, listing: Listing, tail: bool) -> Span | None:
    last, width = (listing.merged // SMALLEST_SPAN + 1) * SMALLEST_SPAN, SMALLEST_SPAN
    if last > listing.head:
        return (
            Span(last - width + 1, listing.head) if tail and listing.head > listing.merged else None
        )
    while last % (wider := width * _FAN_IN) == 0:
        inner = [span for span in listing.spans if span.last > last - wider]
        if inner and inner[0].first <= last - wider:
            break  # `rebuild` made that span, and did not align it
        with disk.failing_to("merge", log.folder.log):
            size_bytes = sum(os.path.getsize(f"{log.folder.log}/{span.name}") for span in inner)
        if size_bytes > _MAX_MERGED_BYTES:
            break
        width = wider
    return Span(last - width + 1, last)


def stays(record: Record) -> bool:
    """Whether a record's shards stay files of their own, outside its span."""
    if not isinstance(record, Commit) or record.step is None:
        return False
    return sum(record.shards.values()) > min(_KEEP_BYTES * len(record.shards), _KEEP_STEP_BYTES)


def _merge(snapshot: Snapshot, span: Span) -> None:
    log = snapshot.log
    files = snapshot.files(span.first, span.last)
    if any(isinstance(file, Span) and file.last >= span.last for file in files):
        return  # somebody else was faster
    merged = log.records(span.first, span.last)
    staying = {record.number for record in merged if stays(record)}
    kept = [file for file in files if isinstance(file, ShardRef) and file.commit in staying]
    absorbed = [file for file in files if isinstance(file, Span) or file.commit not in staying]
    catalog = snapshot.catalog_of(absorbed)
    large = sum(snapshot.shard(file).size_bytes for file in absorbed) > _LARGE_PAGES_BYTES
    rows = (
        (series, {name: batch.uncached(name) for name in all_columns(series)})
        for series in catalog.series("chunks") + catalog.series("tags")
        for batch in catalog.batches(series)
    )
    publish_span(log, snapshot.state, merged, rows, kept, large=large)
    for file in absorbed:
        if isinstance(file, ShardRef):
            disk.discard(f"{log.folder.shards}/{file.name}")
    remove_stale(log)


def publish_span(
    log: Log,
    state: RunState,
    merged: Sequence[Record],
    rows: Iterable[tuple[Series, Mapping[str, Array]]],
    kept: Sequence[ShardRef],
    *,
    large: bool,
) -> None:
    """Make a span durable under its name. `state` is the run as of the last record."""
    name = Span(merged[0].number, merged[-1].number).name
    temporary = disk.temporary_path(log.folder.log)
    try:
        with ShardWriter(temporary, shard_identity(state, name), large=large) as out:
            for series, arrays in rows:
                out.add(series, arrays)
            out.attach("state", wire.encode(state))
            out.attach("kept", wire.encode(kept))
            out.database.execute("create table records (number integer primary key, record text)")
            texts = ((record.number, records.encode(record).decode()) for record in merged)
            out.database.executemany("insert into records values (?, ?)", texts)
        with disk.failing_to("publish", f"{log.folder.log}/{name}"):
            disk.link(temporary, f"{log.folder.log}/{name}")
            disk.sync(log.folder.log)
    finally:
        disk.discard(temporary)


def remove_stale(log: Log) -> None:
    """Remove the records and spans that a wider span holds."""
    stale = log.listing().stale
    with disk.failing_to("sync", log.folder.log):
        disk.sync(log.folder.log)  # that span may be another process's, and not yet durable
    for name in stale:
        disk.discard(f"{log.folder.log}/{name}")
