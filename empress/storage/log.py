"""A run's log: numbered records, each published by one exclusive, atomic create.

New records are files of their own. Compaction folds older ones into *spans*, shards that are
named by the range of numbers they hold. A span always outranks a record file in its range.
"""

import bisect
import functools
import os
import re
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from empress.core import wire
from empress.core.errors import DamagedError, OutcomeUnknownError, StorageError
from empress.storage import disk, records
from empress.storage.layout import RunFolder, split_transaction, transaction_of
from empress.storage.records import Fence, Record, damaged
from empress.storage.shard import Shard
from empress.storage.state import RunState

T = TypeVar("T")

_ENTRY = re.compile(r"(\d{12})(?:\.json|-(\d{12})\.sqlite)")
_REMEMBERED_RECORDS = 256


class Span(NamedTuple):
    first: int
    last: int

    @property
    def name(self) -> str:
        return f"{self.first:012d}-{self.last:012d}.sqlite"


class Listing(NamedTuple):
    """The log's files at one moment. `stale` names those that a wider span has replaced."""

    spans: tuple[Span, ...]
    head: int
    stale: tuple[str, ...]
    missing: int | None

    @property
    def merged(self) -> int:
        """The last number that a span holds."""
        return self.spans[-1].last if self.spans else 0

    def ranges(self, head: int) -> list[tuple[int, int]]:
        """The first and last number in each file, up to `head`."""
        merged = [(first, min(last, head)) for first, last in self.spans if first <= head]
        return merged + [(number, number) for number in range(self.merged + 1, head + 1)]


def entries(names: list[str]) -> list[tuple[int, int, str]]:
    """The log's files as first number, last number (0 for a record) and name. Covers come first."""
    found = [(int(m[1]), int(m[2] or 0), m[0]) for m in map(_ENTRY.fullmatch, names) if m]
    return sorted(found, key=lambda entry: (entry[0], -entry[1]))


class Log:
    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self._remembered: dict[int, Record] = {}
        self._span_shard = functools.lru_cache(maxsize=16)(
            lambda span: Shard(f"{folder.log}/{span.name}", span.name)
        )

    def record_path(self, number: int) -> str:
        return f"{self.folder.log}/{number:012d}.json"

    def listing(self) -> Listing:
        with disk.failing_to("list", self.folder.log):
            try:
                names = os.listdir(self.folder.log)
            except FileNotFoundError:
                if not os.path.isdir(self.folder.data):
                    raise
                names = []
        spans, stale, head, missing = [], [], 0, None
        for first, last, name in entries(names):
            if first <= head:
                stale.append(name)
                continue
            if first > head + 1:
                missing = missing or head + 1
            head = last or first
            if last:
                spans.append(Span(first, last))
        if not head and self._has_lost_all():
            head = missing = 1
        return Listing(tuple(spans), head, tuple(stale), missing)

    def _has_lost_all(self) -> bool:
        """Data files and shards come after a first record, so the log is looked at again."""
        folders = (self.folder.data, self.folder.shards, self.folder.log)
        data, shards, log = map(disk.names_in, folders)
        return any(map(transaction_of, data + shards)) and not entries(log)

    def steadily(self, read: Callable[[Listing], T]) -> T:
        """Run `read` until no compaction has come between its start and its end."""
        listing = self.listing()
        while True:
            try:
                if listing.missing:
                    raise damaged(self.record_path(listing.missing), "it is missing")
                result = read(listing)
            except StorageError:
                before, listing = listing, self.listing()
                if (listing.spans, listing.missing) == (before.spans, before.missing):
                    raise
            else:
                before, listing = listing, self.listing()
                if listing.spans == before.spans:
                    return result

    def load(self, head: int | None = None) -> RunState:
        """The run as of record `head`, or as of now."""

        def read(listing: Listing) -> tuple[RunState, list[Record]]:
            last = listing.head if head is None else head
            state = RunState()
            if spans := [span for span in listing.spans if span.last <= last]:
                state = wire.decode(self._span_shard(spans[-1]).attachment("state"), RunState)
            return state, self._read(listing, state.head + 1, last)

        state, rest = self.steadily(read)
        self._apply(state, rest)
        return state

    def records(self, first: int, last: int | None = None) -> list[Record]:
        """The records from `first` to `last`, both included; without `last`, to the newest."""
        if last is not None and all(n in self._remembered for n in range(first, last + 1)):
            return [self._remembered[n] for n in range(first, last + 1)]
        found = self.steadily(
            lambda now: self._read(now, first, now.head if last is None else last)
        )
        self._remember(found)
        return found

    def catch_up(self, state: RunState) -> list[Record]:
        """Bring `state` up to date, and return what was new to it."""
        return self._apply(state, self.records(state.head + 1))

    def begin(self, state: RunState, fence: Fence) -> bool:
        """Begin a run, or a deleted one anew. Of all who try, exactly one is told True."""
        if state.head and not state.is_deleted:
            return False
        first = numbered(state, fence)
        return self.publish(first) and bool(self._apply(state, [first]))

    def append(self, state: RunState, record: Record) -> list[Record]:
        """Publish `record` under the next free number, unless its transaction has a record.

        `state` advances, and the records that it gained are returned: the one for the
        transaction is among them, and is durable. An OutcomeUnknownError means that the
        record may be in the log; after any other error it is not.
        """
        gained: list[Record] = []
        while True:
            state.check(record, self.folder.name)
            if self.publish(candidate := numbered(state, record)):
                return gained + self._apply(state, [candidate])
            news = self.catch_up(state)
            if not news:
                raise StorageError(
                    f"{self.record_path(candidate.number)} exists, but is not listed"
                )
            gained += news
            if any(other.tx == record.tx for other in news):
                with disk.failing_to("sync", self.folder.log):
                    disk.sync(self.folder.log)  # its author may have died before doing so
                return gained

    def publish(self, record: Record) -> bool:
        """Make a numbered record durable. False if its number is taken."""
        path = self.record_path(record.number)
        with (
            disk.failing_to("write", path),
            disk.staged(self.folder.log, records.encode(record)) as new,
        ):
            try:
                if not disk.link(new, path):
                    return False
                # The name was also free if compaction had removed its first owner.
                merged = self.listing().merged >= record.number
                if merged and self.records(record.number, record.number) != [record]:
                    disk.discard(path)
                    return False
                disk.discard(new)
                disk.sync(self.folder.log)
            except (OSError, StorageError) as error:
                raise OutcomeUnknownError(f"cannot publish {path}: {error}") from error
        return True

    def _read(self, listing: Listing, first: int, last: int) -> list[Record]:
        found = []
        for span in listing.spans[bisect.bisect_left(listing.spans, first, key=lambda s: s.last) :]:
            if span.first > last:
                break
            shard = self._span_shard(span)
            numbers = range(max(first, span.first), min(last, span.last) + 1)
            query = "select record from records where number >= ? and number < ? order by number"
            rows = shard.select(query, (numbers.start, numbers.stop))
            if len(rows) != len(numbers):
                raise damaged(shard.path, "some of its records are missing")
            for number, (text,) in zip(numbers, rows, strict=True):
                found.append(records.decode(str(text).encode(), number, shard.path))
        for number in range(max(first, listing.merged + 1), last + 1):
            found.append(self._remembered.get(number) or self._read_file(number))
        return found

    def _read_file(self, number: int) -> Record:
        path = self.record_path(number)
        with disk.failing_to("read", path):
            try:
                with open(path, "rb", buffering=0) as file:
                    return records.decode(file.readall(), number, path)
            except FileNotFoundError:
                raise damaged(path, "it is missing") from None

    def _apply(self, state: RunState, found: list[Record]) -> list[Record]:
        for record in found:
            if state.run not in ("", record.run):
                raise DamagedError(
                    f"{self.record_path(record.number)} belongs to another run than the records "
                    "before it; if the run was deleted and made anew, open the store again"
                )
            state.apply(record)
        self._remember(found)
        return found

    def _remember(self, found: list[Record]) -> None:
        if len(self._remembered) > _REMEMBERED_RECORDS:
            self._remembered = {}
        self._remembered.update((r.number, r) for r in found[-_REMEMBERED_RECORDS:])


def numbered(state: RunState, record: Record) -> Record:
    return replace(
        record,
        number=state.head + 1,
        run=state.run or split_transaction(record.tx)[0],
        epoch=state.head + 1 if isinstance(record, Fence) else state.epoch,
        date=time.time(),
    )
