"""A query's newest events, in bounded memory. What has been pushed out shows as a gap."""

import collections
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from empress.core.errors import UsageError
from empress.live.events import Event
from empress.query.request import TIME_TOLERANCE

Clock: TypeAlias = Literal["time", "date"]
"""The simulation's time, or the wall clock's when the record was made."""


@dataclass
class _Lost:
    """Events of one run that have left the ring, and the range of their matches on each clock."""

    since: int
    last: int = 0
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)

    def add(self, event: Event) -> None:
        self.last = event.seq
        for clock, moment in ("time", event.time), ("date", event.date):
            if moment is not None and event.kind == "match":
                low, high = self.ranges.get(clock, (moment, moment))
                self.ranges[clock] = min(low, moment), max(high, moment)

    def gap(self, run: str) -> Event:
        detail = f"the events of records {self.since + 1} to {self.last} have left the buffer"
        return Event(self.last, run, "gap", detail=detail, since=self.since)


class Ring:
    """Holds the newest record's events even if they alone are over a bound."""

    def __init__(self, capacity: int, max_rows: int) -> None:
        for name, bound in ("capacity", capacity), ("max_rows", max_rows):
            if isinstance(bound, bool) or not isinstance(bound, int) or bound < 1:
                raise UsageError(f"{name} is a whole number from 1, not {bound!r}")
        self._capacity, self._max_rows = capacity, max_rows
        self._events: collections.deque[Event] = collections.deque()
        self._rows = 0
        self.unread = 0
        self._lost: dict[str, _Lost] = {}
        self._lost_unread: dict[str, _Lost] = {}

    def add(self, events: list[Event]) -> None:
        """The events of one record, which also leave together: a gap is a range of records."""
        held = self._events
        held.extend(events)
        self.unread += len(events)
        for event in events:
            self._rows += len(event.rows)
        while len(held) > len(events) and (
            len(held) > self._capacity or self._rows > self._max_rows
        ):
            while self._drop().more:
                pass

    def _drop(self) -> Event:
        was_unread = self.unread == len(self._events)
        event = self._events.popleft()
        self._rows -= len(event.rows)
        self.unread -= was_unread
        for lost in (self._lost, self._lost_unread) if was_unread else (self._lost,):
            if event.run not in lost:
                lost[event.run] = _Lost(event.seq - 1)
            lost[event.run].add(event)
        return event

    def new(self) -> list[Event]:
        """What has come since the last call, after a gap for each run that lost any of it."""
        gaps = [lost.gap(run) for run, lost in self._lost_unread.items()]
        newest = list(itertools.islice(reversed(self._events), self.unread))
        self.unread, self._lost_unread = 0, {}
        return gaps + newest[::-1]

    def between(self, first: float, last: float, clock: Clock, run: str | None) -> list[Event]:
        """The matches in a range with both ends, after a gap for each run that may lack some."""
        if clock not in ("time", "date"):
            raise UsageError(f'clock is "time" or "date", not {clock!r}')
        if clock == "time":
            first, last = first - TIME_TOLERANCE * abs(first), last + TIME_TOLERANCE * abs(last)
        gaps = [
            lost.gap(name)
            for name, lost in self._lost.items()
            if run in (None, name)
            and (ends := lost.ranges.get(clock))
            and ends[0] <= last
            and ends[1] >= first
        ]
        found = [
            event
            for event in self._standing()
            if run in (None, event.run)
            and (moment := getattr(event, clock)) is not None
            and first <= moment <= last
        ]
        return gaps + found[::-1]

    def at(self, moment: float, clock: Clock, run: str | None) -> Event | None:
        """The latest match at or before a moment, or the gap that may hold it."""

        def when(event: Event) -> float:
            if event.kind == "gap":
                return min(moment, self._lost[event.run].ranges[clock][1])
            return getattr(event, clock)

        return max(reversed(self.between(-math.inf, moment, clock, run)), key=when, default=None)

    def _standing(self) -> Iterator[Event]:
        """The matches whose steps have not been taken back, newest first."""
        gone: set[tuple[str, int | None]] = set()
        shown: set[tuple[str, int | None]] = set()
        for event in reversed(self._events):
            steps = {(event.run, step) for step in event.steps}
            if event.kind == "show":
                shown |= steps
            elif steps:
                gone |= steps - shown if event.kind == "hide" else steps
            elif event.kind == "match" and (event.run, event.step) not in gone:
                yield event
