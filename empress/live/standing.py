"""Standing queries of either language, and the events that a record gives each of them."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from msgspec.structs import replace

from empress.core.errors import StorageError, UsageError
from empress.core.table import Table
from empress.live.events import Event, event_of, notices
from empress.live.filters import Filter
from empress.live.follow import Entry, Follower
from empress.live.fresh import Fresh, Shelf
from empress.query import request
from empress.storage.records import Commit
from empress.storage.snapshot import Snapshot

_SQL = re.compile(r"\s*(--|/\*|\(|(select|with|from|pivot|unpivot|summarize)\b)", re.I)


class Standing(Protocol):
    """Queries with equal keys have equal events."""

    key: bytes
    query: request.Query
    uses_tags: bool

    def matches(self, fresh: Fresh, schema: object) -> Table | None: ...

    def commits_read(self, entry: Entry) -> list[int]: ...

    def check_names(self, snapshot: Snapshot) -> None: ...


def is_sql(text: Any) -> bool:
    return isinstance(text, str) and _SQL.match(text) is not None


def standing(
    text: str,
    params: Mapping[str, Any] | None,
    *,
    one_run: bool,
    tag: str | None = None,
    window: int | None = None,
    only_new: bool = False,
    **filters: Any,
) -> Standing:
    if "name" in filters:
        raise UsageError("to choose tags by their name, give tag=")
    if is_sql(text):
        from empress.live.windows import Window  # DuckDB is slow to import

        scope = request.build("tags", None, name=tag, **filters)
        return Window(text, params, scope, 1 if window is None else window, only_new)
    query = request.parse(text, None, params, name=tag, **filters)
    if window is not None:
        raise UsageError("window= is for SQL; any other query looks at each step once")
    return Filter(query, strict=one_run)


class Matcher:
    """Turns entries into events, and keeps what one record of a run can pass on to the next."""

    def __init__(self) -> None:
        self._shelves: dict[str, Shelf] = {}
        self._schemas: dict[str, tuple[Any, ...]] = {}

    def read(self, entry: Entry) -> "Reading":
        state = entry.snapshot.state
        types = {
            v: (k.dtype, k.ndim, k.shape is None, k.summary) for v, k in state.variables.items()
        }
        schema = state.run, state.epoch, types, state.tag_types, state.definitions
        if schema != self._schemas.get(entry.run):
            self._schemas[entry.run] = schema
        if entry.run not in self._shelves:
            self._shelves[entry.run] = Shelf()
        shelf = self._shelves[entry.run]
        if state.writer is None:  # a store may have thousands of finished runs
            del self._shelves[entry.run]
        return Reading(Fresh(entry, shelf), self._schemas[entry.run])


class Reading:
    """One record, as all queries share it."""

    def __init__(self, fresh: Fresh, schema: object) -> None:
        self._fresh = fresh
        self._schema = schema
        self._notices = notices(fresh.entry)

    def events(self, query: Standing) -> list[Event]:
        entry = self._fresh.entry
        try:
            rows = query.matches(self._fresh, self._schema)
        except StorageError:
            if not self._is_collected(query):
                raise
            detail = "its step was superseded later, and gc has removed the files"
            found = [
                event_of(entry, "collected", getattr(entry.record, "step", None), detail=detail)
            ]
        else:
            found = [self._match(rows)] if rows else []
        if not self._notices:
            return found
        found = [e for e in self._notices if query.uses_tags or e.kind != "untag"] + found
        return [replace(event, more=True) for event in found[:-1]] + found[-1:]

    def _is_collected(self, query: Standing) -> bool:
        entry = self._fresh.entry
        now = self._fresh.shared("latest", entry.snapshot.log.load)
        read = query.commits_read(entry)
        return not all(map(now.holds, read)) or entry.is_superseded()

    def _match(self, rows: Table) -> Event:
        entry, record = self._fresh.entry, self._fresh.entry.record
        step, time = None, None
        if isinstance(record, Commit) and record.step is not None:
            step, time = record.step, record.time
        elif isinstance(record, Commit):
            state = entry.snapshot.state
            tagged = [n for n in record.targets if state.is_live(n)]
            steps = set(state.steps[state.commits.searchsorted(tagged)].tolist())
            steps = set(rows.values("step")) if "step" in rows else steps
            if len(steps) == 1 and (only := steps.pop()) in state.steps.tolist():
                step, time = int(only), float(state.times[state.steps.searchsorted(only)])
                time = None if math.isnan(time) else time
        return Event(record.number, entry.run, "match", step, time, rows, record.date)


def replay(path: str, query: Standing, run: str, since: int, last: int) -> Iterator[Event]:
    """The events of the records after `since`, up to `last`, made anew from the log."""
    matcher = Matcher()
    for entry in Follower(path, run, since).poll():
        if entry.record.number > last:
            return
        yield from matcher.read(entry).events(query)
