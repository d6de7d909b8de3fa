"""Many standing queries on one reading of the log, each with a buffer of its own."""

import math
import threading
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

from empress.core.errors import EmpressError, UsageError
from empress.live.events import Event, event_of
from empress.live.follow import Cursor, Entry, Follower, Since, wait_until
from empress.live.ring import Clock, Ring
from empress.live.standing import Matcher, Standing, replay, standing
from empress.live.watching import seconds
from empress.query.request import time_value


class _Shared(NamedTuple):
    query: Standing
    rings: tuple[Ring, ...]


class Watcher:
    """Follows a store or one run, from now unless `since` says otherwise.

    Inside `with`, a thread does the work; outside, `poll` does. Any thread may add and remove
    queries, and ask their buffers.
    """

    def __init__(self, path: Any, run: str | None = None, *, since: Since = None) -> None:
        self._follower = Follower(path, run, since)
        self._matcher = Matcher()
        self._cursor = self._follower.cursor
        self._queries: dict[bytes, _Shared] = {}
        self._changed = threading.Condition()  # held briefly: never while a query is answered
        self._polling = threading.Lock()
        self._thread: threading.Thread | None = None
        self._is_closed = False
        self._failure: BaseException | None = None

    @property
    def cursor(self) -> Cursor:
        """The records whose events are in the buffers."""
        with self._changed:
            return dict(self._cursor)

    def __len__(self) -> int:
        """The number of distinct queries."""
        return len(self._queries)

    def add(
        self,
        text: str,
        params: Mapping[str, Any] | None = None,
        *,
        capacity: int = 1024,
        max_rows: int = 1_000_000,
        **options: Any,
    ) -> "Subscription":
        """Answer a query for every record from the cursor on. It takes the options of `watch`."""
        ring = Ring(capacity, max_rows)
        query = standing(text, params, one_run=self._follower.run is not None, **options)
        with self._changed:
            if self._is_closed:
                raise UsageError("this watcher is closed; make another")
            query, rings = self._queries.get(query.key, (query, ()))
            self._queries[query.key] = _Shared(query, (*rings, ring))
        return Subscription(self, query, ring)

    def remove(self, subscription: "Subscription") -> None:
        """Its buffer can still be read."""
        with self._changed:
            if shared := self._queries.get(key := subscription._query.key):
                if rings := tuple(r for r in shared.rings if r is not subscription._ring):
                    self._queries[key] = shared._replace(rings=rings)
                else:
                    del self._queries[key]
            self._changed.notify_all()

    def poll(self) -> int:
        """Take in the records that are new by now, and count them."""
        count = 0
        with self._polling:
            try:
                for entry in () if self._is_closed else self._follower.poll():
                    self._take(entry)
                    count += 1
                    if self._is_closed:
                        break
            except BaseException:  # the record in hand must come again
                self._follower = Follower(self._follower.path, self._follower.run, self.cursor)
                raise
        return count

    def _take(self, entry: Entry) -> None:
        reading = self._matcher.read(entry)
        answers: dict[bytes, list[Event]] = {}
        while True:
            with self._changed:
                # A query that was added meanwhile is owed this record: the cursor is before it.
                waiting = [s.query for key, s in self._queries.items() if key not in answers]
                if not waiting:
                    self._deliver(entry, answers)
                    return
            for query in waiting:
                try:
                    answers[query.key] = reading.events(query)
                except EmpressError as error:  # one query's trouble must not stop the others
                    answers[query.key] = [event_of(entry, "error", detail=str(error))]

    def _deliver(self, entry: Entry, answers: dict[bytes, list[Event]]) -> None:
        for key, shared in self._queries.items():
            for ring in shared.rings if answers[key] else ():
                ring.add(answers[key])
        self._cursor[entry.run] = entry.record.number
        self._changed.notify_all()

    def start(self) -> Self:
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="empress-watcher", daemon=True)
            self._thread.start()
        return self

    def _run(self) -> None:
        try:
            while not self._is_closed:
                self.poll()
                wait_until(lambda: self._is_closed or self._follower.is_behind())
        except Exception as error:
            with self._changed:
                self._failure = error
                self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        if self._thread is not None:
            self._thread.join()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self.close()


class Subscription:
    """One user's buffer of a query's events."""

    def __init__(self, watcher: Watcher, query: Standing, ring: Ring) -> None:
        self._watcher = watcher
        self._query = query
        self._ring = ring

    def new(self, timeout: float | None = 0) -> list[Event]:
        """The events since the last call. Waits up to `timeout` seconds for one; None is for ever.

        Once they are all read, it raises the error that stopped the watcher's thread, if one did.
        """
        watcher, timeout_s = self._watcher, seconds(timeout)
        if watcher._thread is None and timeout_s:

            def has_news() -> bool:
                watcher.poll()
                return self._is_ready()

            wait_until(has_news, timeout_s)
            timeout_s = 0
        with watcher._changed:
            watcher._changed.wait_for(self._is_ready, None if math.isinf(timeout_s) else timeout_s)
            if watcher._failure is not None and not self._ring.unread:
                raise watcher._failure
            return self._ring.new()

    def _is_ready(self) -> bool:
        watcher = self._watcher
        shared = watcher._queries.get(self._query.key)
        is_removed = shared is None or self._ring not in shared.rings
        return bool(self._ring.unread or watcher._is_closed or watcher._failure or is_removed)

    def at(self, time: float, *, clock: Clock = "time", run: str | None = None) -> Event | None:
        """The latest match at or before a time, or a gap if that may have left the buffer."""
        with self._watcher._changed:
            return self._ring.at(time_value(time), clock, run)

    def between(
        self,
        first: float | None,
        last: float | None,
        *,
        clock: Clock = "time",
        run: str | None = None,
    ) -> list[Event]:
        """The matches from one time to another, both included; None is an open end."""
        first = -math.inf if first is None else time_value(first)
        last = math.inf if last is None else time_value(last)
        with self._watcher._changed:
            return self._ring.between(first, last, clock, run)

    def replay(self, gap: Event) -> Iterator[Event]:
        """The events that a gap stands for, from the log."""
        if gap.since is None:
            raise UsageError(f'only a gap can be replayed, and this event is a "{gap.kind}"')
        return replay(self._watcher._follower.path, self._query, gap.run, gap.since, gap.seq)

    def close(self) -> None:
        self._watcher.remove(self)
