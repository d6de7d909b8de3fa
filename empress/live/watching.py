"""One standing query as an iterator of events: what `run.watch` and `store.watch` return."""

import math
import numbers
import time
from collections.abc import Generator, Iterator, Mapping
from typing import Any, Self

import msgspec
import xxhash

from empress.core.errors import UsageError
from empress.live.events import Event
from empress.live.follow import Cursor, Follower, Since
from empress.live.place import Place
from empress.live.standing import Matcher, Standing, standing
from empress.storage.layout import store_path

_QUIET_SAVE_S = 5.0  # records without an event are harmless to read again, so saving can wait


def watch(
    path: Any,
    text: str,
    params: Mapping[str, Any] | None = None,
    run: str | None = None,
    *,
    since: Since = 0,
    name: str | None = None,
    timeout: float | None = None,
    state_dir: Any = None,
    **options: Any,
) -> "Watch":
    """The events of a query, from the record after `since`: a number, a cursor, or None for now.

    A watch on one run ends when that run is closed, and any watch once no event has come for
    `timeout` seconds. With a `name`, it goes on where that name left off, whatever `since` says.
    `options` are var=, box=, steps=, time=, also= and tag=, and for SQL window= and only_new=.
    """
    path, timeout_s = store_path(path), seconds(timeout)
    follower = Follower(path, run, since)
    run = follower.run
    query = standing(text, params, one_run=run is not None, **options)
    if name is None:
        return Watch(follower, query, timeout_s)
    place = Place(path, name, _described(text, params, query, run, options), state_dir)
    if saved := place.load():
        follower = Follower(path, run, saved[0])
    identities = saved[1] if saved else place.identities(follower.cursor)
    place.save(follower.cursor, identities)  # or "now" would move on with every restart
    return Watch(follower, query, timeout_s, place, identities)


def seconds(timeout: Any) -> float:
    if timeout is None:
        return math.inf
    if not isinstance(timeout, numbers.Real) or not float(timeout) >= 0:
        raise UsageError(f"timeout is a number of seconds from 0, or None, not {timeout!r}")
    return float(timeout)


def _described(text: str, params: Any, query: Standing, run: str | None, options: Any) -> str:
    q = query.query
    given = sorted((str(name), str(value)) for name, value in (params or {}).items())
    scope = given, q.var, q.name, q.region, q.steps, q.times, q.also, options.get("window")
    digest = xxhash.xxh32_hexdigest(msgspec.json.encode(scope))
    place = "every run" if run is None else f'run "{run}"'
    return f'"{" ".join(text.split())}" on {place}, with the parameters and filters {digest}'


class Watch(Iterator[Event]):
    """An event counts as handled when the next is asked for, on `close`, or when a `with` block
    ends without an error. Only then does a named watch move its place past it."""

    def __init__(
        self,
        follower: Follower,
        query: Standing,
        timeout_s: float,
        place: Place | None = None,
        identities: dict[str, str] | None = None,
    ) -> None:
        self.timed_out = False
        self._follower = follower
        self._query = query
        self._timeout_s = timeout_s
        self._place = place
        self._identities = identities or {}
        self._cursor = follower.cursor
        self._saved, self._saved_at = follower.cursor, time.monotonic()
        self._is_over = False
        self._events = self._follow()

    @property
    def cursor(self) -> Cursor:
        """As `since`, this goes on after the last record whose events have all been yielded."""
        return dict(self._cursor)

    def __next__(self) -> Event:
        return next(self._events)

    def close(self) -> None:
        if not self._is_over:
            self._save()
        self._abandon()

    def _abandon(self) -> None:
        self._is_over = True
        self._events.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if error is None:
            self.close()
        self._abandon()

    def _follow(self) -> Generator[Event, None, None]:
        matcher, deadline = Matcher(), time.monotonic() + self._timeout_s
        while True:
            is_late = time.monotonic() >= deadline  # noted first, so that one more look is taken
            for entry in self._follower.poll():
                events = matcher.read(entry).events(self._query)
                yield from events[:-1]
                self._cursor[entry.run] = entry.record.number
                self._identities[entry.run] = entry.record.run
                if events:
                    yield events[-1]
                    self._save()
                    is_late, deadline = False, time.monotonic() + self._timeout_s
                elif time.monotonic() > self._saved_at + _QUIET_SAVE_S:
                    self._save()
            if (has_ended := self._has_ended()) or is_late:
                self.timed_out = not has_ended
                self._save()
                return
            self._follower.wait(max(0.0, deadline - time.monotonic()))

    def _has_ended(self) -> bool:
        if (snapshot := self._follower.final_snapshot()) is None:
            return False
        if not snapshot.state.is_deleted:
            self._query.check_names(snapshot)
        return True

    def _save(self) -> None:
        if self._place is not None and self._cursor != self._saved:
            self._place.save(self._cursor, self._identities)
            self._saved = self.cursor
        self._saved_at = time.monotonic()
