"""What a watcher asks for, and the stream that it gets, from a server and a relay alike.

No server remembers a watcher. Each request says where its watcher has got to, and a record
travels whole, so a stream can break anywhere and go on anywhere else with nothing lost or repeated.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from empress.core import wire
from empress.core.errors import Failure
from empress.query.request import Query
from empress.remote.messages import LENGTH

BEAT_S = 5.0
SILENCE_S = 3 * BEAT_S  # without even a heartbeat, the connection counts as broken


class Profile(Struct, frozen=True):
    """What someone wants to hear of. With `sql`, the query holds only the filters."""

    run: str | None
    query: Query
    sql: str | None = None
    params: dict[str, Any] | None = None
    window: int | None = None
    only_new: bool = False
    extra: Any = None  # for an application's own matching in relays; a server ignores it

    def key(self) -> bytes:
        """Profiles with equal keys have equal events."""
        return wire.encode(replace(self, query=replace(self.query, text="")))


class Mark(NamedTuple):
    """A record of a run. `identity` tells the run from a later one of its name, if it is known."""

    seq: int = 0
    identity: str = ""

    def is_same_run(self, other: "Mark") -> bool:
        return self.identity == other.identity or not (self.identity and other.identity)


Position: TypeAlias = dict[str, Mark]


def has_reached(position: Position, goal: Position) -> bool:
    """A run that has been replaced is not waited for."""
    marks = ((position.get(run, Mark()), mark) for run, mark in goal.items())
    return all(ours.seq >= mark.seq or not ours.is_same_run(mark) for ours, mark in marks)


class Start(Struct, frozen=True):
    """The newest records. `run` is set also when the store is a single run's folder."""

    run: str | None
    heads: Position
    is_closed: bool = False  # only ever of one run


class Watching(Struct, frozen=True):
    """A stream from after `position`. It does not end on a close that is older than `heads`."""

    profile: Profile
    position: Position
    heads: Position = {}
    beat_s: float = BEAT_S
    by_relay: bool = False


class Record(Struct, frozen=True, tag=0, array_like=True):
    """All the events of a record; those since the last that was sent have none."""

    run: str
    mark: Mark
    events: tuple[bytes, ...] = ()

    def is_after(self, position: Position) -> bool:
        seen = position.get(self.run, Mark())
        return self.mark.seq > seen.seq or not seen.is_same_run(self.mark)


class Beat(Struct, frozen=True, tag=1, array_like=True):
    """Nothing has happened, and the connection is alive."""


class End(Struct, frozen=True, tag=2, array_like=True):
    """The run is closed, or the watch has failed."""

    failure: Failure | None = None


Frame: TypeAlias = Record | Beat | End


def framed(frame: Frame) -> bytes:
    data = wire.encode(frame)
    return LENGTH.pack(len(data)) + data


class Splitter:
    """Takes bytes as they arrive, and gives the frames that are whole."""

    def __init__(self) -> None:
        self._data = bytearray()

    def feed(self, data: bytes) -> Iterator[Frame]:
        self._data += data
        while len(self._data) >= LENGTH.size:
            stop = LENGTH.size + LENGTH.unpack_from(self._data)[0]
            if len(self._data) < stop:
                return
            frame = wire.decode(self._data[LENGTH.size : stop], Frame)
            del self._data[:stop]
            yield frame
