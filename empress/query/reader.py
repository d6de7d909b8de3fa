"""The one interface behind every handle, and its plainest form: reading the files oneself."""

from collections.abc import Callable
from typing import Protocol

from empress.core.errors import unknown
from empress.core.table import Table
from empress.query import cover, engine
from empress.query.cover import Cover, Wanted
from empress.query.request import Query
from empress.query.scan import Finder, Scanner
from empress.storage import layout
from empress.storage.log import Log
from empress.storage.snapshot import Snapshot


class Reader(Protocol):
    """Answers for some runs, each as of one record. Requests come as functions that build them,
    so that a rank whose arguments are bad still takes its part in a collective call."""

    path: str

    def names(self) -> list[str]: ...

    def snapshot(self, run: str) -> Snapshot: ...

    def ask(self, build: Callable[[], Query], deal: bool = False) -> Table: ...

    def cover(
        self, build: Callable[[], Wanted], collective: bool = False
    ) -> tuple[Cover, Table]: ...

    def adopt(self, snapshot: Snapshot) -> None:
        """Move one run on to a snapshot that this process has made by committing."""

    def refresh(self, run: str | None = None) -> None: ...


class FileReader:
    """Notes each run's newest record on opening, and loads its state when it is first used."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._heads: dict[str, tuple[Log, int]] = {}
        self._finders: dict[str, Scanner] = {}

    @classmethod
    def open(cls, path: str) -> "FileReader":
        reader = cls(path)
        reader.refresh()
        return reader

    def adopt(self, snapshot: Snapshot) -> None:
        self._heads[snapshot.name] = snapshot.log, snapshot.state.head
        self._finders[snapshot.name] = Scanner(snapshot)

    def names(self) -> list[str]:
        return list(self._heads)

    def finder(self, run: str) -> Finder:
        if run not in self._finders:
            if run not in self._heads:
                raise unknown("run", run, self._heads, self.path)
            log, head = self._heads[run]
            self._finders[run] = Scanner(Snapshot(log, log.load(head)))
        return self._finders[run]

    def snapshot(self, run: str) -> Snapshot:
        return self.finder(run).snapshot

    def ask(self, build: Callable[[], Query], deal: bool = False) -> Table:
        query = build()
        runs = self._heads if query.run is None else (query.run,)
        return engine.answer(query, [self.finder(run) for run in runs])

    def cover(self, build: Callable[[], Wanted], collective: bool = False) -> tuple[Cover, Table]:
        wanted = build()
        return cover.cover(wanted, self.finder(wanted.run))

    def refresh(self, run: str | None = None) -> None:
        if run is not None:
            log = Log(self.snapshot(run).log.folder)
            self.adopt(Snapshot(log, log.load()))
            return
        logs = {run: Log(folder) for run, folder in layout.list_runs(self.path).items()}
        heads = {run: (log, log.listing().head) for run, log in logs.items()}
        self._heads = {run: pinned for run, pinned in heads.items() if pinned[1]}
        self._finders = {}
