"""One stream from a relay's parent, and its newest records, which many readers share. No I/O."""

import collections
from dataclasses import dataclass, field

from msgspec.structs import replace

from empress.live.events import Event
from empress.remote.relay.profiles import CannotMatch, Profiles
from empress.remote.watches.frames import End, Mark, Position, Profile, Record


@dataclass(eq=False)
class Reader:
    """A subscriber, or a relay below this one."""

    profile: Profile
    position: Position
    heads: Position
    is_alone: bool = False  # it shares only with equal profiles
    next: int = 0  # in the numbering of its feed's records
    key: bytes = field(init=False)

    def __post_init__(self) -> None:
        self.key = self.profile.key()


@dataclass
class _Held:
    record: Record
    size_bytes: int
    narrowed: dict[bytes, tuple[bytes, ...]] = field(default_factory=dict)


class Feed:
    """It holds every event of its profile after `base`, up to `tip`."""

    def __init__(
        self, profiles: Profiles, profile: Profile, start: Position, heads: Position
    ) -> None:
        self.profile, self.key, self.heads = profile, profile.key(), heads
        self.base, self.tip = dict(start), dict(start)
        self.readers: set[Reader] = set()
        self.last: End | Record | None = None  # a record, if its run has been made anew
        self._profiles = profiles
        self._index = profiles.index()
        self._keys: collections.Counter[bytes] = collections.Counter()
        self._held: collections.deque[_Held] = collections.deque()
        self._dropped = 0
        self._size_bytes = 0

    def spans(self, position: Position) -> bool:
        for run in position.keys() | self.tip.keys():
            ours, tip = position.get(run, Mark()), self.tip.get(run, Mark())
            if not (
                ours.is_same_run(tip) and self.base.get(run, Mark()).seq <= ours.seq <= tip.seq
            ):
                return False
        return True

    def covers(self, profile: Profile) -> bool:
        return self._profiles.merge(self.profile, profile) is self.profile

    def attach(self, reader: Reader) -> None:
        reader.next = self._dropped
        self.readers.add(reader)
        self._keys[reader.key] += 1
        if self._keys[reader.key] == 1:
            self._index.add(reader.key, reader.profile)

    def detach(self, reader: Reader) -> None:
        self.readers.remove(reader)
        self._keys[reader.key] -= 1
        if not self._keys[reader.key]:
            del self._keys[reader.key]
            self._index.remove(reader.key)

    def add(self, record: Record) -> None:
        if not record.mark.is_same_run(self.tip.get(record.run, Mark())):
            self.last = Record(record.run, Mark(0, record.mark.identity))
            return
        self.tip[record.run] = record.mark
        if record.events:
            self._held.append(_Held(record, sum(map(len, record.events))))
            self._size_bytes += self._held[-1].size_bytes

    def make_room(self, max_bytes: int) -> bool:
        """Forget old records, but none that the fastest reader still needs. False if still full."""
        fastest = max((reader.next for reader in self.readers), default=0)
        while self._size_bytes > max_bytes and self._dropped < fastest:
            held = self._held.popleft()
            self.base[held.record.run] = held.record.mark
            self._size_bytes -= held.size_bytes
            self._dropped += 1
        return self._size_bytes <= max_bytes

    def has_left_behind(self, reader: Reader) -> bool:
        return reader.next < self._dropped

    def next_for(self, reader: Reader) -> Record | None:
        """Its next record with events; after those, how far each run has come; and then None."""
        while reader.next < self._dropped + len(self._held):
            held = self._held[reader.next - self._dropped]
            events = self._events(held, reader) if held.record.is_after(reader.position) else ()
            reader.next += 1
            if events:
                return replace(held.record, events=events)
        marks = (Record(run, mark) for run, mark in self.tip.items())
        return next((record for record in marks if record.is_after(reader.position)), None)

    def _events(self, held: _Held, reader: Reader) -> tuple[bytes, ...]:
        if reader.key == self.key and reader.profile.extra is None:
            return held.record.events
        if reader.key not in held.narrowed:
            self._narrow(held)
        if reader.key not in held.narrowed:
            raise CannotMatch
        return held.narrowed[reader.key]

    def _narrow(self, held: _Held) -> None:
        """For all present readers at once, so that a record is decoded and looked up once."""
        events = [Event.from_bytes(data) for data in held.record.events]
        wanted = [self._index.match(e) if e.kind == "match" else None for e in events]
        profiles = {reader.key: reader.profile for reader in self.readers}
        for key in profiles.keys() - held.narrowed.keys():
            try:
                found = [
                    event if keys is None else self._profiles.match(event, profiles[key])
                    for event, keys in zip(events, wanted, strict=True)
                    if keys is None or key in keys
                ]
            except CannotMatch:
                continue
            kept = [event for event in found if event is not None]
            held.narrowed[key] = tuple(
                replace(event, more=event is not kept[-1]).to_bytes() for event in kept
            )
            size_bytes = sum(map(len, held.narrowed[key]))
            held.size_bytes += size_bytes
            self._size_bytes += size_bytes
