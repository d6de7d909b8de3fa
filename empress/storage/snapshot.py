"""A run as of one record: its state, and the rows that its shards hold."""

import collections
import functools
import json
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from empress.core import wire
from empress.core.errors import StorageError
from empress.core.variable import Variable
from empress.storage.batch import Batch, Placed, batches
from empress.storage.layout import shard_name
from empress.storage.log import Listing, Log, Span
from empress.storage.records import Commit, Record
from empress.storage.schema import Series
from empress.storage.shard import Segment, Shard
from empress.storage.state import RunState

T = TypeVar("T")

_MAX_CATALOGS = 256


class ShardRef(NamedTuple):
    """The shard that one server wrote for one commit."""

    commit: int
    name: str
    size_bytes: int


class Share(NamedTuple):
    """One server's part of a query's shards. The parts, in order, are the shards in order."""

    server: int
    servers: int

    def of(self, files: list[T]) -> tuple[T, ...]:
        first, last = (len(files) * end // self.servers for end in (self.server, self.server + 1))
        return tuple(files[first:last])


EVERYTHING = Share(0, 1)


def shard_refs(records: Iterable[Record]) -> list[ShardRef]:
    return [
        ShardRef(record.number, shard_name(record.tx, server), size_bytes)
        for record in records
        if isinstance(record, Commit)
        for server, size_bytes in record.shards.items()
    ]


class Catalog:
    """Rows by series, in the order of their commits."""

    def __init__(
        self, shards: Iterable[tuple[Shard, int | None]] = (), ready: Iterable[Batch] = ()
    ) -> None:
        """Each shard comes with its commit, unless it is a span."""
        self._placed: dict[tuple[Any, ...], list[Any]] = collections.defaultdict(list)
        self._batches: dict[Series, list[Batch]] = {}
        for source in shards:
            for row in source[0].segments:
                self._placed[row[:5]].append((row, source))
        for batch in ready:
            self._batches.setdefault(batch.series, []).append(batch)
        self._by_var: dict[tuple[str, str], list[tuple[Any, ...]]] = collections.defaultdict(list)
        for key in {*self._placed, *self._batches}:
            self._by_var[key[0], key[2]].append(key)
        self._found: dict[tuple[str, str | None, str | None], list[Series]] = {}

    def series(self, kind: str, name: str | None = None, var: str | None = None) -> list[Series]:
        """In order. None matches any name or variable."""
        if (found := self._found.get((kind, name, var))) is None:
            groups = self._by_var.values() if var is None else [self._by_var.get((kind, var), [])]
            keys = (
                key
                for group in groups
                for key in group
                if key[0] == kind and name in (None, key[1])
            )
            found = self._found[kind, name, var] = sorted(map(Series._make, keys))
        return found

    def batches(self, series: Series) -> list[Batch]:
        if series not in self._batches:
            placed = [Placed(Segment.of(row), *source) for row, source in self._placed[series]]
            self._batches[series] = list(batches(placed))
        return self._batches[series]


class Snapshot:
    """Nothing is opened until it is needed, and only the files that it is needed from."""

    def __init__(self, log: Log, state: RunState) -> None:
        self.log = log
        self.state = state
        self.name = log.folder.name
        self._lock = threading.RLock()
        self.generation = 0
        """Rises when compaction has moved rows, and batches from before can no longer load."""
        self._forget_files()

    def _forget_files(self) -> None:
        self._listing: Listing | None = None
        self._loose: list[ShardRef] = []
        self._shards: dict[Span | ShardRef, Shard] = {}
        self._catalogs: dict[tuple[str, int, int, Share], Catalog] = {}
        self._catalogs_by_files: dict[tuple[Span | ShardRef, ...], Catalog] = {}

    @functools.cached_property
    def params(self) -> dict[str, Any]:
        return json.loads(self.state.job.params)

    def commit(self, number: int) -> Commit:
        """A commit, without the variables that have been deleted since."""
        (record,) = self.log.records(number, number)
        assert isinstance(record, Commit)
        if self.state.variable_floors:
            left = {k: v for k, v in record.variables.items() if self.state.floor(k) <= number}
            return replace(record, variables=left)
        return record

    @functools.cached_property
    def variables(self) -> dict[str, Variable]:
        """The variables of live steps, each with its newest shape."""
        state = self.state
        found = {v: state.variables[v] for v, at in state.written.items() if state.is_live(at)}
        superseded = state.variables.keys() - found.keys()
        for number in state.commits[::-1].tolist() if superseded else ():
            older = self.commit(number).variables
            found.update({var: older[var] for var in superseded & older.keys()})
            if not (superseded := superseded - older.keys()):
                break
        return dict(sorted(found.items()))

    def steadily(self, read: Callable[..., T], *arguments: Any) -> T:
        """Run `read`, again if a file that it needed has been merged away meanwhile."""
        with self._lock:  # no other thread may forget the files under `read`
            while True:
                try:
                    return read(*arguments)
                except StorageError:
                    if self._listing is None or self._listing.spans == self.log.listing().spans:
                        raise
                    self._forget_files()
                    self.generation += 1

    def catalog(self, kind: str, first: int, last: int, share: Share = EVERYTHING) -> Catalog:
        """The rows of one kind that belong to the steps of commits `first` to `last`, and more."""
        key = (kind, first, last, share)
        if (catalog := self._catalogs.get(key)) is None:
            if len(self._catalogs) > _MAX_CATALOGS:
                self._catalogs, self._catalogs_by_files = {}, {}
            every = self.files(first, last, later_tags=kind == "tags")
            files = share.of([file for file in every if self.shows(file)])
            catalog = self._catalogs_by_files.get(files) or self.catalog_of(files)
            self._catalogs[key] = self._catalogs_by_files[files] = catalog
        return catalog

    def shows(self, file: Span | ShardRef, *, hidden: bool = False) -> bool:
        """A superseded step's own shard is never opened, so `gc` may remove it."""
        if isinstance(file, Span) or self.state.is_live(file.commit):
            return True
        if self.state.underlies(file.commit):
            return True
        return file.commit in self.state.tagging or (hidden and file.commit in self.state.hidden)

    def catalog_of(self, files: Iterable[Span | ShardRef]) -> Catalog:
        return Catalog(
            (self.shard(f), f.commit if isinstance(f, ShardRef) else None) for f in files
        )

    def files(self, first: int, last: int, *, later_tags: bool = False) -> list[Span | ShardRef]:
        """The shards of commits `first` to `last`, and on request of those that tag afterwards."""
        if self._listing is None:
            listing = self.log.steadily(lambda listing: listing)
            self._loose = shard_refs(self.log.records(listing.merged + 1, self.state.head))
            self._listing = listing
        tagging = self.state.tagging if later_tags else self.state.tagging[:0]

        def wanted(low: int, high: int) -> bool:
            if low <= min(last, self.state.head) and high >= first:
                return True
            return len(tagging) > 0 and tagging.searchsorted(low) < tagging.searchsorted(high + 1)

        files: list[Span | ShardRef] = []
        for span in self._listing.spans:
            if wanted(*span):
                files += [ref for ref in self.kept(span) if wanted(ref.commit, ref.commit)]
                files.append(span)
        return files + [ref for ref in self._loose if wanted(ref.commit, ref.commit)]

    @property
    def merged(self) -> int:
        """The last record that `files` has found in a span."""
        return self._listing.merged if self._listing else 0

    def kept(self, span: Span) -> list[ShardRef]:
        """The shards in a span's range that were large enough to stay as they are."""
        return wire.decode(self.shard(span).attachment("kept"), list[ShardRef])

    def shard(self, file: Span | ShardRef) -> Shard:
        if file not in self._shards:
            identity = shard_identity(self.state, file.name)
            if isinstance(file, Span):
                shard = Shard(f"{self.log.folder.log}/{file.name}", identity)
            else:
                shard = Shard(f"{self.log.folder.shards}/{file.name}", identity, file.size_bytes)
            self._shards[file] = shard
        return self._shards[file]


def shard_identity(state: RunState, name: str) -> str:
    return f"{state.run}/{name}"
