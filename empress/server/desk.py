"""A server's half of a query: scan its share of the shards, and send back the rows."""

import os
from typing import Any

from msgspec import Struct

from empress.core.errors import DamagedError, Failure
from empress.query import rows
from empress.query.rows import Part
from empress.query.scan import Scan, Scanner
from empress.storage.batch import Batch
from empress.storage.layout import RunFolder
from empress.storage.log import Listing, Log, Span
from empress.storage.schema import TILE_COLUMNS, Series, stored_columns
from empress.storage.snapshot import Catalog, Share, Snapshot

DESK = "desk"
"""The channel on which servers take requests."""
ANSWERS = "answers"

_OPEN_RUNS = 64


class Shipment(Struct, array_like=True):
    """Rows of one series, as stored columns."""

    series: Series
    arrays: dict[str, Any]

    @classmethod
    def of(cls, part: Part, with_tiles: bool) -> "Shipment":
        series = part.batch.series
        arrays = {name: part.narrow(name) for name in stored_columns(series)}
        if with_tiles:
            positions = rows.tile_positions(part)[1]
            arrays |= {name: rows.tile_column(part, name, positions) for name in TILE_COLUMNS}
        return cls(series, arrays)

    def batch(self) -> Batch:
        return Batch.of(self.series, self.arrays)


class Ask(Struct, tag=True):
    """`tags` are those that the scan's condition needs, gathered beforehand from all servers."""

    folder: bytes
    run: str
    head: int
    share: Share
    scan: Scan
    tags: list[Shipment]


class Answer(Struct, tag=True):
    """Shares add up to the whole only among answers that saw the same compacted `spans`."""

    spans: tuple[Span, ...]
    shipments: list[Shipment]


class Desk:
    """Any server can serve any published shard, so it needs no more than the request says."""

    def __init__(self) -> None:
        self._snapshots: dict[bytes, tuple[object, Snapshot]] = {}

    def answer(self, ask: Ask) -> Answer | Failure:
        log = Log(RunFolder(os.fsdecode(ask.folder)))

        def scan(listing: Listing) -> Answer:
            snapshot = self._snapshot(ask, log, listing.spans)
            scanner = Scanner(snapshot, ask.share, Catalog(ready=map(Shipment.batch, ask.tags)))
            return Answer(
                listing.spans,
                [Shipment.of(part, ask.scan.cells is not None) for part in scanner.scan(ask.scan)],
            )

        try:
            return log.steadily(scan)
        except Exception as error:
            return Failure.of(error)

    def _snapshot(self, ask: Ask, log: Log, spans: tuple[Span, ...]) -> Snapshot:
        version = ask.run, ask.head, spans
        known, snapshot = self._snapshots.pop(ask.folder, (None, None))
        if snapshot is None or known != version:
            snapshot = Snapshot(log, log.load(ask.head))
            if snapshot.state.run != ask.run:
                raise DamagedError(
                    f"{log.folder.path} was deleted and made anew; open the store again"
                )
        self._snapshots[ask.folder] = version, snapshot
        if len(self._snapshots) > _OPEN_RUNS:
            del self._snapshots[next(iter(self._snapshots))]
        return snapshot
