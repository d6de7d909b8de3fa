"""The one interface behind every handle, and its plainest form: reading the files oneself."""

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

from empress.core.columns import Array
from empress.core.errors import NotFoundError, StorageError, unknown
from empress.core.table import Table
from empress.query import cells, engine
from empress.query.boxread import read_box
from empress.query.cover import Covers, Wanted
from empress.query.request import Query
from empress.query.results import Answer
from empress.query.scan import Finder, Scanner
from empress.storage import layout
from empress.storage.datareader import OpenFiles
from empress.storage.log import Log
from empress.storage.snapshot import Snapshot


class Reader(Protocol):
    """Answers for some runs, each as of one record. Requests come as functions that build them,
    so that a rank whose arguments are bad still takes its part in a collective call."""

    path: str

    def names(self) -> list[str]: ...

    def snapshot(self, run: str) -> Snapshot: ...

    def ask(self, build: Callable[[], Query], deal: bool = False) -> Table: ...

    def stream(self, build: Callable[[], Query], rows: int, deal: bool = False) -> Iterator[Table]:
        """The cells of a search, in batches."""

    def read(self, build: Callable[[], Wanted], out: Any, fill: Any, collective: bool) -> Array: ...

    def close(self) -> None:
        """Let go of open files. The reader opens them again if it is used."""

    def adopt(self, snapshot: Snapshot) -> None:
        """Move one run on to a snapshot that this process has made by committing."""

    def refresh(self, run: str | None = None) -> None: ...


class Pin(NamedTuple):
    """A snapshot in a few bytes. `identity` tells it from a new run in the same folder."""

    folder: str
    head: int
    identity: str


class FileReader:
    """Notes each run's newest record on opening, and loads its state when it is first used."""

    def __init__(self, path: str, pins: dict[str, Pin] | None = None) -> None:
        self.path = path
        self._pins = dict(pins or {})
        self._heads: dict[str, tuple[Log, int]] = {
            run: (Log(layout.RunFolder(pin.folder)), pin.head) for run, pin in self._pins.items()
        }
        self._finders: dict[str, Scanner] = {}
        self._covers: dict[str, Covers] = {}
        self.files = OpenFiles()

    @classmethod
    def open(cls, path: str) -> "FileReader":
        reader = cls(path)
        reader.refresh()
        return reader

    def pins(self, runs: Iterable[str]) -> dict[str, Pin]:
        return {run: self._pins.get(run) or self._pin(run) for run in runs}

    def _pin(self, run: str) -> Pin:
        log, head = self._heads[run]
        try:
            identity = self._loaded(run).snapshot.state.run
        except StorageError:
            identity = ""  # a damaged run must not keep the others from travelling
        return Pin(log.folder.path, head, identity)

    def __reduce__(self) -> tuple[Any, ...]:
        return FileReader, (self.path, self.pins(self._heads))

    def adopt(self, snapshot: Snapshot) -> None:
        self._pins.pop(snapshot.name, None)
        self._heads[snapshot.name] = snapshot.log, snapshot.state.head
        self._finders[snapshot.name] = Scanner(snapshot)
        self._covers.pop(snapshot.name, None)

    def names(self) -> list[str]:
        return [run for run in self._heads if not self._is_deleted(run)]

    def _is_deleted(self, run: str) -> bool:
        try:
            return self._loaded(run).snapshot.state.is_deleted
        except StorageError:
            return False  # a damaged run is there, and raises when it is used

    def _loaded(self, run: str) -> Scanner:
        if run not in self._finders:
            log, head = self._heads[run]
            if (pin := self._pins.get(run)) and pin.identity:
                _check_is_the_same_run(log, pin)
            self._finders[run] = Scanner(Snapshot(log, log.load(head)))
        return self._finders[run]

    def finder(self, run: str) -> Finder:
        if run not in self._heads or (finder := self._loaded(run)).snapshot.state.is_deleted:
            raise unknown("run", run, self.names(), self.path)
        return finder

    def finders(self, query: Query) -> list[Finder]:
        return [self.finder(run) for run in (self.names() if query.run is None else (query.run,))]

    def snapshot(self, run: str) -> Snapshot:
        return self.finder(run).snapshot

    def ask(self, build: Callable[[], Query], deal: bool = False) -> Table:
        return self._answer(build()).table()

    def stream(self, build: Callable[[], Query], rows: int, deal: bool = False) -> Iterator[Table]:
        return self._answer(build()).search().batches(rows)

    def _answer(self, query: Query) -> Answer:
        finders = self.finders(query)
        respond = cells.plan if query.subject == "cells" else engine.answer
        return Answer(query, finders, respond(query, finders))

    def read(self, build: Callable[[], Wanted], out: Any, fill: Any, collective: bool) -> Array:
        wanted = build()
        return read_box(wanted.var, *self.covers(wanted.run).cover(wanted), out, fill, self.files)

    def covers(self, run: str) -> Covers:
        if (covers := self._covers.get(run)) is None:
            covers = self._covers[run] = Covers(self.finder(run))
        return covers

    def close(self) -> None:
        self.files.close()

    def refresh(self, run: str | None = None) -> None:
        if run is not None:
            log = Log(self._heads[run][0].folder)
            self.adopt(Snapshot(log, log.load()))
            return
        logs = {run: Log(folder) for run, folder in layout.list_runs(self.path).items()}
        heads = {run: (log, log.listing().head) for run, log in logs.items()}
        self._heads = {run: pinned for run, pinned in heads.items() if pinned[1]}
        self._finders, self._covers, self._pins = {}, {}, {}
        self.close()


def _check_is_the_same_run(log: Log, pin: Pin) -> None:
    if not log.folder.exists():
        raise NotFoundError(
            f"there is no run at {pin.folder}; a handle that is sent to another machine "
            "needs the store at the same path there"
        )
    if log.listing().head < pin.head or log.records(pin.head, pin.head)[0].run != pin.identity:
        raise NotFoundError(
            f"the run at {pin.folder} has been made anew since this handle was opened; "
            "open the store again"
        )


def portable(reader: Reader, run: str | None = None) -> Reader:
    """A reader of the same snapshots, or of one run's, that needs no other rank and can be sent.

    A collective reader has a `local` one. Any other kind knows how to copy itself.
    """
    local = getattr(reader, "local", reader)
    if not isinstance(local, FileReader):
        return copy.copy(reader)
    if run is None:
        return FileReader(local.path, local.pins(local._heads))
    if run not in local._heads:
        raise unknown("run", run, local.names(), local.path)
    return FileReader(local.path, local.pins([run]))
