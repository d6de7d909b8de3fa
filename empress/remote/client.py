"""A reader whose store is behind a URL. Queries and reads run at the server; results travel."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

from msgspec.structs import replace

from empress.core import wire
from empress.core.columns import Array
from empress.core.errors import NotFoundError, UsageError, unknown
from empress.core.table import Table
from empress.query.cover import Wanted
from empress.query.request import Query
from empress.remote import tables
from empress.remote.boxes import read_box
from empress.remote.hits import table_of
from empress.remote.link import Link, persistently
from empress.remote.messages import Ask, LinkError, Pin, Sql, Stream
from empress.storage import layout
from empress.storage.log import Log
from empress.storage.records import Record
from empress.storage.snapshot import Snapshot
from empress.storage.state import RunState

_FRUITLESS_ATTEMPTS = 3


class RemoteReader:
    def __init__(
        self, link: Link, shows_progress: bool = False, states: dict[str, RunState] | None = None
    ) -> None:
        self.link = link
        self.path = link.url
        self._shows_progress = shows_progress
        self._snapshots = self._snapshots_of(self._states() if states is None else states)

    def __reduce__(self) -> tuple[Any, ...]:
        states = {name: snapshot.state for name, snapshot in self._snapshots.items()}
        return RemoteReader, (self.link, self._shows_progress, states)

    def _states(self, **asked: str) -> dict[str, RunState]:
        return self.link.decoded(dict[str, RunState], "/v1/states", params=asked)

    def _snapshots_of(self, states: dict[str, RunState]) -> dict[str, Snapshot]:
        return {
            name: Snapshot(_RemoteLog(self.link, Pin(name, s.run, s.head)), s)
            for name, s in states.items()
        }

    def refresh(self, run: str | None = None) -> None:
        if run is None:
            self._snapshots = self._snapshots_of(self._states())
            return
        try:
            self._snapshots = self._snapshots | self._snapshots_of(self._states(run=run))
        except NotFoundError:  # it has been deleted, which its next use will say
            self._snapshots = {name: s for name, s in self._snapshots.items() if name != run}

    def names(self) -> list[str]:
        return list(self._snapshots)

    def snapshot(self, run: str) -> Snapshot:
        if run not in self._snapshots:
            raise unknown("run", run, self._snapshots, self.path)
        if not self._snapshots[run].state.head:  # it was damaged, and the server will say how
            self.refresh(run)
            return self.snapshot(run)
        return self._snapshots[run]

    def pins(self, run: str | None) -> tuple[Pin, ...]:
        found = map(self.snapshot, self._snapshots if run is None else [run])
        return tuple(Pin(each.name, each.state.run, each.state.head) for each in found)

    def ask(self, build: Callable[[], Query], deal: bool = False) -> Table:
        query = build()
        asked = Ask(self.pins(query.run), query)
        return table_of(self.link, asked, *tables.decode(self.link.fetch("/v1/ask", asked)))

    def sql(self, text: str, params: Mapping[str, Any] | None, run: str | None) -> Table:
        if not isinstance(text, str):
            raise UsageError(f"SQL is text, not a {type(text).__name__}")
        asked = Sql(self.pins(run), text, _sendable(params), run)
        return Table.of(tables.decode(self.link.fetch("/v1/ask", asked))[0])

    def stream(self, build: Callable[[], Query], rows: int, deal: bool = False) -> Iterator[Table]:
        query = build()
        batches = _batches(self.link, Stream(self.pins(query.run), query, int(rows)))
        next(batches)  # a bad query raises now, as it does on a local store
        return batches

    def read(self, build: Callable[[], Wanted], out: Any, fill: Any, collective: bool) -> Array:
        wanted = build()
        (pin,) = self.pins(wanted.run)
        return read_box(self.link, pin, wanted, out, fill, self._shows_progress)

    def close(self) -> None:
        self.link.close()

    def adopt(self, snapshot: Snapshot) -> None:
        _read_only(self.path)


def _sendable(value: Any) -> Any:
    """SQL's parameters may hold ranges and wide integers, and MessagePack has neither."""
    if isinstance(value, Mapping):
        return {name: _sendable(item) for name, item in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(_sendable, value))
    is_wide = isinstance(value, int) and not -(2**63) <= value < 2**64
    return wire.WideInteger(value) if is_wide else value


def _read_only(url: str) -> NoReturn:
    raise UsageError(f"{url} is read-only; change the store where its files are")


class _RemoteLog(Log):
    """Enough of a log for a snapshot to tell a variable's shape at any step."""

    def __init__(self, link: Link, pin: Pin) -> None:
        super().__init__(layout.run_folder(link.url, pin.run))
        self._link, self._pin = link, pin

    def records(self, first: int, last: int | None = None) -> list[Record]:
        if first != last:
            _read_only(self._link.url)  # only a writer catches up
        if first not in self._remembered:
            self._remember([self._link.decoded(Record, "/v1/record", (self._pin, first))])
        return [self._remembered[first]]


def _batches(link: Link, asked: Stream) -> Iterator[Any]:
    """First None, once the server has taken the query; then the batches.

    The server hangs up on a caller who lingers over a batch, so a broken stream is taken up again.
    """

    def attempt(skip: int) -> Iterator[Any]:
        with link.open("/v1/ask", replace(asked, skip=skip)) as response:
            yield None
            for arrays, notes in tables.streamed(response):
                yield table_of(link, Ask(asked.pins, asked.query), arrays, notes)

    def begun(skip: int) -> Iterator[Any]:
        batches = attempt(skip)
        next(batches)
        return batches

    count, fruitless = 0, 0
    batches = persistently(lambda: begun(count))
    yield None
    while True:
        try:
            for batch in batches:
                count, fruitless = count + 1, 0
                yield batch
            return
        except LinkError:
            if (fruitless := fruitless + 1) > _FRUITLESS_ATTEMPTS:
                raise
        batches = persistently(lambda: begun(count))  # noqa: B023
