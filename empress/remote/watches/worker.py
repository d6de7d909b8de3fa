"""A process that finds events for the service, under the same limits as one that answers queries.

It takes a watch a short way on and is then free for another, so a few serve any number.
"""

import functools
import sys
import time
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from empress.core import wire
from empress.core.errors import NotFoundError
from empress.core.text import size_text
from empress.live.events import Event
from empress.live.filters import Filter
from empress.live.follow import Follower
from empress.live.standing import Matcher, Standing, replay
from empress.remote import confined
from empress.remote.messages import PRIVATE_COLUMNS, RefusedError
from empress.remote.watches.frames import End, Frame, Mark, Position, Profile, Record, framed
from empress.remote.watches.heads import look

_TURN_S = 0.25
_TURN_BYTES = 2**20


class Turn(Struct, frozen=True):
    """With no position, the query is only checked."""

    profile: Profile
    position: Position | None


@functools.lru_cache(maxsize=256)
def _standing(encoded: bytes) -> Standing:
    profile = wire.decode(encoded, Profile)
    if profile.sql is None:
        return Filter(profile.query, strict=profile.run is not None)
    from empress.live.windows import Window  # DuckDB is slow to import

    size = 1 if profile.window is None else profile.window
    return Window(profile.sql, profile.params, profile.query, size, profile.only_new)


def take(path: str, turn: Turn, max_result_bytes: int) -> Iterator[Frame]:
    query, run = _standing(wire.encode(turn.profile)), turn.profile.run
    if turn.position is None:
        return
    cursor = {name: mark.seq for name, mark in turn.position.items()}
    for name, head in look(path, run).heads.items():
        if not head.is_same_run(turn.position.get(name, Mark())):
            cursor[name] = 0
            yield Record(name, Mark(0, head.identity))
    follower, matcher = Follower(path, run, cursor), Matcher()
    quiet: dict[str, Record] = {}
    deadline_s, size_bytes = time.monotonic() + _TURN_S, 0
    for entry in follower.poll():
        events = tuple(_encoded(e, max_result_bytes) for e in matcher.read(entry).events(query))
        quiet[entry.run] = Record(entry.run, Mark(entry.record.number, entry.record.run), events)
        if events:
            yield quiet.pop(entry.run)
        size_bytes += sum(map(len, events))
        if size_bytes > _TURN_BYTES or time.monotonic() > deadline_s:
            break
    yield from quiet.values()
    if _has_ended(follower, query):
        yield End()


def _has_ended(follower: Follower, query: Standing) -> bool:
    if follower.run is None or (snapshot := follower.final_snapshot()) is None:
        return False
    if not snapshot.state.is_deleted:
        try:
            query.check_names(snapshot)
        except NotFoundError:
            # Another process may have had the records in which the run did have those names.
            for _ in replay(follower.path, query, follower.run, 0, snapshot.state.head):
                pass
            query.check_names(snapshot)
    return True


def _encoded(event: Event, max_result_bytes: int) -> bytes:
    rows = event.rows
    hidden = tuple(name for name in rows.hidden if name not in PRIVATE_COLUMNS)
    public = type(rows)(rows.columns, len(rows), rows.__getitem__, hidden)
    if len(data := replace(event, rows=public).to_bytes()) > max_result_bytes:
        raise RefusedError(
            f'the event of record {event.seq} of run "{event.run}" is larger than the server\'s '
            f"limit of {size_text(max_result_bytes)}; narrow the query, or give it a limit"
        )
    return data


def main(path: str, max_result_bytes: int, max_memory_bytes: int) -> None:
    def answer(turn: Turn) -> Iterator[bytes]:
        return map(framed, take(path, turn, max_result_bytes))

    confined.serve(Turn, answer, max_memory_bytes)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
