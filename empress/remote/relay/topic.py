"""The readers whose profiles can merge, and the feeds that serve them: at rest, just one.

A feed never changes its profile. A reader that no feed can serve, because it wants more or from
earlier, starts a new one with everyone's profiles merged. The others go over once it has caught
up with them, and a feed with no readers is closed. So nobody waits for a newcomer's history.
"""

import asyncio
import contextlib
import functools
import time
from collections.abc import AsyncGenerator, Callable

from empress.remote.relay.feed import Feed, Reader
from empress.remote.relay.profiles import CannotMatch, Profiles
from empress.remote.watches.frames import (
    End,
    Frame,
    Position,
    Profile,
    Record,
    Watching,
    has_reached,
)

Upstream = Callable[[Callable[[], Watching]], AsyncGenerator[Frame, None]]

_GATHER_S = 0.05  # readers come in crowds, and a feed that is soon outdone need never connect
_KEEP_ENDED_S = 30.0  # a closed run's events serve latecomers, and cost the parent nothing


class Topic:
    def __init__(self, profiles: Profiles, upstream: Upstream, max_feed_bytes: int) -> None:
        self._profiles, self._upstream, self._max_feed_bytes = profiles, upstream, max_feed_bytes
        self._feeds: dict[Feed, asyncio.Task[None]] = {}  # the oldest first
        self._readers: list[Reader] = []
        self._changed, self._read = asyncio.Event(), asyncio.Event()
        self._left_at_s: float | None = None

    async def frames(self, reader: Reader) -> AsyncGenerator[Frame, None]:
        self._readers.append(reader)
        feed: Feed | None = None
        try:
            while True:
                feed, changed = self._best(reader, feed), self._changed
                try:
                    record = feed.next_for(reader)
                except CannotMatch:
                    reader.is_alone = True
                    self._leave(reader, feed)
                    feed = None
                    continue
                self._read.set()
                if record is None and isinstance(last := feed.last, End):
                    if last.failure is not None and feed.key != reader.key:
                        reader.is_alone = True  # the fault may lie in another's part of the merge
                    elif last.failure or feed.heads is reader.heads or _is_fresh(feed, reader):
                        yield last
                        return
                    self._leave(reader, feed)
                    feed = None
                    continue
                if record is None and isinstance(feed.last, Record):
                    self._leave(reader, feed)
                    record, feed = feed.last, None
                if record is None:
                    await changed.wait()
                else:
                    reader.position[record.run] = record.mark
                    yield record
        finally:
            self._readers.remove(reader)
            self._left_at_s = time.monotonic()
            if feed is not None:
                self._leave(reader, feed)

    def tidy(self) -> bool:
        """Ask for less once readers have left. False when nothing is left of this topic."""
        left_s = 0.0 if self._left_at_s is None else time.monotonic() - self._left_at_s
        for feed in [feed for feed in self._feeds if not feed.readers]:
            if feed.last != End() or left_s > _KEEP_ENDED_S:
                self._close(feed)
        live = [feed for feed in self._feeds if feed.last is None]
        if self._left_at_s is not None and len(live) == 1 and (wanted := self._merged()):
            self._left_at_s = None
            if self._profiles.merge(wanted, live[0].profile) is not wanted:
                self._open(wanted, live[0].tip, live[0].heads)
        return bool(self._feeds or self._readers)

    def _best(self, reader: Reader, current: Feed | None) -> Feed:
        if current is not None and current.has_left_behind(reader):
            self._leave(reader, current)
            current = None
        for feed in reversed(self._feeds):
            if feed is current:
                return feed
            if self._can_serve(feed, reader):
                break
        else:
            merged = None if reader.is_alone else self._merged()
            feed = self._open(merged or reader.profile, reader.position, reader.heads)
        if current is not None:
            self._leave(reader, current)
        feed.attach(reader)
        return feed

    def _can_serve(self, feed: Feed, reader: Reader) -> bool:
        is_usable = feed.last is None or (feed.last == End() and _is_fresh(feed, reader))
        if not (is_usable and feed.spans(reader.position)):
            return False
        return feed.key == reader.key or (not reader.is_alone and feed.covers(reader.profile))

    def _merged(self) -> Profile | None:
        profiles = {reader.key: reader.profile for reader in self._readers if not reader.is_alone}
        return functools.reduce(self._profiles.merge, profiles.values()) if profiles else None

    def _open(self, profile: Profile, start: Position, heads: Position) -> Feed:
        feed = Feed(self._profiles, profile, start, heads)
        self._feeds[feed] = asyncio.create_task(self._fill(feed))
        self._wake()
        return feed

    def _leave(self, reader: Reader, feed: Feed) -> None:
        feed.detach(reader)
        is_kept = feed.last == End() and feed is next(reversed(self._feeds))
        if not feed.readers and not is_kept:
            self._close(feed)

    def _close(self, feed: Feed) -> None:
        self._feeds.pop(feed).cancel()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _fill(self, feed: Feed) -> None:
        def asking() -> Watching:
            return Watching(feed.profile, feed.tip, feed.heads, by_relay=True)

        await asyncio.sleep(_GATHER_S)
        async with contextlib.aclosing(self._upstream(asking)) as frames:
            async for frame in frames:
                if isinstance(frame, Record):
                    feed.add(frame)
                elif isinstance(frame, End):
                    feed.last = frame
                self._wake()
                if feed.last is not None:
                    return
                while not feed.make_room(self._max_feed_bytes):
                    self._read.clear()
                    await self._read.wait()


def _is_fresh(feed: Feed, reader: Reader) -> bool:
    """The run may have been resumed since the close that ended this feed."""
    return has_reached(feed.tip, reader.heads)
