"""A watch on a URL. It behaves as `empress.live.Watch` does, and mends a broken connection."""

import contextlib
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, Self

import httpx
import numpy as np
import xxhash
from msgspec.structs import replace

from empress.core import wire
from empress.core.errors import UsageError
from empress.live import follow
from empress.live.events import Event
from empress.live.place import Place
from empress.live.standing import is_sql, standing
from empress.live.watching import seconds
from empress.query import request
from empress.remote.hits import table_of
from empress.remote.link import Link
from empress.remote.messages import Ask, LinkError, Pin, RefusedError, error_of
from empress.remote.watches.frames import (
    BEAT_S,
    SILENCE_S,
    End,
    Frame,
    Mark,
    Position,
    Profile,
    Record,
    Splitter,
    Start,
    Watching,
    has_reached,
)

_QUIET_SAVE_S = 5.0
_LONGEST_PAUSE_S = 2.0


def watch(
    link: Link,
    text: str,
    params: Mapping[str, Any] | None = None,
    run: str | None = None,
    *,
    since: follow.Since = 0,
    name: str | None = None,
    timeout: float | None = None,
    state_dir: Any = None,
    reconnect: float | None = 60,
    fallback: str | Sequence[str] = (),
    **options: Any,
) -> "RemoteWatch":
    """As `empress.live.watch`.

    A broken connection is tried again for `reconnect` seconds, or for ever with None, in turn at
    this URL and at each `fallback`: other relays of the same tree, or its source.
    """
    timeout_s, reconnect_s = seconds(timeout), seconds(reconnect)
    urls = [fallback] if isinstance(fallback, str) else fallback
    links = [link, *(Link.to(url, link.token, link.certificate) for url in urls)]
    profile = profile_of(text, params, run, **options)
    start = link.decoded(Start, "/v1/watch/start", (run, profile if profile.sql else None))
    profile, position = replace(profile, run=start.run), _position(since, start)
    place = None
    if name is not None:
        runs = "every run" if start.run is None else f'run "{start.run}"'
        digest = xxhash.xxh32_hexdigest(profile.key())
        described = f'"{" ".join(text.split())}" on {runs}, with the filters {digest}'
        place = _Place(link.url, name, described, state_dir)
        if saved := place.load():
            position = {run: Mark(seq, saved[1].get(run, "")) for run, seq in saved[0].items()}
        place.keep(position)  # or "now" would move on with every restart
    asked = Watching(profile, position, start.heads, min(BEAT_S, timeout_s / 4))
    return RemoteWatch(links, asked, timeout_s, reconnect_s, place)


def profile_of(
    text: str, params: Mapping[str, Any] | None, run: str | None, extra: Any = None, **options: Any
) -> Profile:
    if not is_sql(text) or "name" in options:
        query = standing(text, params, one_run=run is not None, **options).query
        return Profile(run, query, extra=extra)
    window, only_new = options.pop("window", None), bool(options.pop("only_new", False))
    if isinstance(window, bool) or not isinstance(window, int | np.integer | None):
        raise UsageError(f"window is a number of steps from 1, not {window!r}")
    if not isinstance(params, Mapping | None):
        raise UsageError(f'params maps names to values, as in {{"x": 900}}; it is not {params!r}')
    scope = request.build("tags", None, name=options.pop("tag", None), **options)
    given = {str(k): list(v) if isinstance(v, range) else v for k, v in (params or {}).items()}
    size = None if window is None else int(window)
    return Profile(run, scope, text, dict(sorted(given.items())), size, only_new, extra)


def _position(since: follow.Since, start: Start) -> Position:
    if since is None:
        return dict(start.heads)
    if not isinstance(since, Mapping):
        runs = start.heads if start.run is None else [start.run]
        since = dict.fromkeys(runs, follow.sequence_number(since))
    return {
        run: Mark(follow.sequence_number(seq), start.heads.get(run, Mark()).identity)
        for run, seq in since.items()
        if start.run in (None, run)
    }


class _Place(Place):
    def identities(self, cursor: follow.Cursor) -> dict[str, str]:
        return {}  # it is the server that notices when a run has been made anew

    def keep(self, position: Position) -> None:
        cursor = {run: mark.seq for run, mark in position.items()}
        self.save(cursor, {run: mark.identity for run, mark in position.items()})


class RemoteWatch(Iterator[Event]):
    """An event counts as handled when the next is asked for, on `close`, or when a `with` block
    ends without an error. Only then does a named watch move its place past it."""

    def __init__(
        self,
        links: list[Link],
        asked: Watching,
        timeout_s: float,
        reconnect_s: float,
        place: _Place | None,
    ) -> None:
        self.timed_out = False
        self._links, self._asked, self._place = links, asked, place
        self._timeout_s, self._reconnect_s = timeout_s, reconnect_s
        self._position = dict(asked.position)
        self._saved, self._saved_at = dict(asked.position), time.monotonic()
        self._is_over = False
        self._events = self._follow()

    @property
    def cursor(self) -> follow.Cursor:
        """As `since`, this goes on after the last record whose events have all been yielded."""
        return {run: mark.seq for run, mark in self._position.items()}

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
        deadline_s = time.monotonic() + self._timeout_s
        last_look: Start | None = None
        with contextlib.closing(self._frames()) as frames:
            for frame in frames:
                if isinstance(frame, End):
                    if frame.failure is not None:
                        raise error_of(frame.failure)
                    break
                if isinstance(frame, Record):
                    yield from self._deliver(frame)
                    if frame.events:
                        deadline_s, last_look = time.monotonic() + self._timeout_s, None
                        continue
                if time.monotonic() >= deadline_s:
                    # Silence is not enough: what is committed by now may still be on its way.
                    last_look = last_look or self._look()
                    if last_look and has_reached(self._position, last_look.heads):
                        self.timed_out = True
                        break
        self._save()

    def _deliver(self, record: Record) -> Iterator[Event]:
        events = [self._event(data, record) for data in record.events]
        yield from events[:-1]
        self._position[record.run] = record.mark
        yield from events[-1:]
        if events or time.monotonic() > self._saved_at + _QUIET_SAVE_S:
            self._save()

    def _look(self) -> Start | None:
        """None if the stream has more to say: that it broke, or a run closed or was made anew."""
        asked = self._asked.profile.run, None
        try:
            with self._links[0].open("/v1/watch/start", asked, timeout=SILENCE_S) as response:
                look: Start = wire.decode(response.read(), Start)
        except (LinkError, RefusedError):
            return None
        same = (mark.is_same_run(self._position.get(run, mark)) for run, mark in look.heads.items())
        return look if all(same) and not look.is_closed else None

    def _event(self, data: bytes, record: Record) -> Event:
        """Its chunks read their values through the server, as of this record."""
        event = Event.from_bytes(data)
        rows = event.rows
        if type(rows).__name__ != "Chunks":
            return event
        pin = Pin(record.run, record.mark.identity, record.mark.seq)
        notes = {"kind": "Chunks", "length": len(rows)}
        notes |= {"columns": rows.columns, "hidden": rows.hidden}
        asked = Ask((pin,), self._asked.profile.query)
        chunks = table_of(self._links[0], asked, rows.arrays(), notes)
        chunks.explainer = None
        return replace(event, rows=chunks)

    def _frames(self) -> Generator[Frame, None, None]:
        broken_at_s, pause_s = None, 0.0
        timeout = httpx.Timeout(SILENCE_S, pool=None)
        while True:
            link, splitter = self._links[0], Splitter()
            asked = replace(self._asked, position=self._position)
            try:
                with link.open("/v1/watch", asked, timeout=timeout) as response:
                    for data in response.iter_raw():
                        for frame in splitter.feed(data):
                            broken_at_s, pause_s = None, 0.0
                            yield frame
                raise LinkError(f"{link.url} ended the watch before its run had closed")
            except (LinkError, RefusedError) as error:
                if isinstance(error, RefusedError) and error.status not in (502, 503, 504):
                    raise
                broken_at_s = broken_at_s or time.monotonic()
                if time.monotonic() - broken_at_s >= self._reconnect_s:
                    raise
            self._links.append(self._links.pop(0))
            time.sleep(pause_s)
            pause_s = min(2 * pause_s + 0.05, _LONGEST_PAUSE_S)

    def _save(self) -> None:
        if self._place is not None and self._position != self._saved:
            self._place.keep(self._position)
            self._saved = dict(self._position)
        self._saved_at = time.monotonic()
