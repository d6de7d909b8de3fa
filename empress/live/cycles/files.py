"""The life cycle of a run's data files, fed from the run's log.

An item is a data file. Replica 1 is the one in the store, each token in `archived` is a copy, and
the token in `analysed` stands for an analysis' results.
"""

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from empress.core.errors import DamagedError, UsageError, unknown
from empress.live.cycles.cycle import LifeCycle, Move
from empress.live.cycles.net import Net, Transition
from empress.live.follow import Follower
from empress.query.request import StepSet
from empress.storage import layout
from empress.storage.copies import Fingerprint
from empress.storage.log import Log
from empress.storage.records import Commit, Supersede
from empress.storage.state import RunState

_IN_STORE = ("committed", "verified", "purged", "recalled")

FILES = Net(
    "files",
    [
        Transition("verify", {"committed": 1}, {"verified": 1}),
        Transition("archive", {}, {"archived": 1}, needs={"verified": 1}),
        Transition("archive", {}, {"archived": 1}, needs={"recalled": 1}),
        Transition("analyse", {"analysed": 1}, {"analysed": 1}),
        Transition("analyse", {}, {"analysed": 1}),
        Transition("purge", {"verified": 1}, {"purged": 1}, needs={"archived": 1}),
        Transition("purge", {"recalled": 1}, {"purged": 1}, needs={"archived": 1}),
        Transition("recall", {"purged": 1}, {"recalled": 1}, needs={"archived": 1}),
        Transition("restore", {}, {}, needs={"archived": 1}),  # of a file that went missing
        Transition("lose", {"archived": 1}, {}),  # a copy was found missing or wrong
        *(Transition("supersede", {place: 1}, {"deleted": 1}) for place in _IN_STORE),
    ],
    create="commit",
    created="committed",
)


class File(NamedTuple):
    name: str
    path: str
    step: int
    commit: int
    size_bytes: int


class FileCycle(LifeCycle):
    """The journal lies in the run's folder. Each `refresh` takes in the run's new commits.

    Unless `strict`, a damaged log is passed over: rebuilding it may need files recalled first.
    """

    def __init__(
        self, path: Any, run: str | None = None, *, actor: str | None = None, strict: bool = True
    ) -> None:
        folders = layout.list_runs(store := layout.store_path(path))
        if run is None and len(folders) != 1:
            raise UsageError(f"name one of the runs of {store}: {', '.join(folders) or 'none yet'}")
        if run is not None and run not in folders:
            raise unknown("run", run, folders, store)
        self.folder = folders[min(folders) if run is None else run]
        self._is_strict = strict
        super().__init__(f"{self.folder.path}/cycles", FILES, actor=actor)

    def feed(self) -> None:
        # Whoever may only read the store sees the new files too, but records nothing.
        recorded = os.path.isdir(self.journal.folder)
        if os.access(self.journal.folder if recorded else self.folder.path, os.W_OK):
            self.transact(self._news)
        else:
            self.suppose(self._news)

    def _news(self) -> tuple[list[Move], dict[str, int]]:
        try:
            return self._read_log()
        except DamagedError:
            if self._is_strict:
                raise
            return [], {}

    def _read_log(self) -> tuple[list[Move], dict[str, int]]:
        log, since = Log(self.folder), self.mark("log")
        if (head := log.listing().head) == since:
            return [], {}
        follower = Follower(self.folder.path, None, since if since < head else 0)  # a rebuilt log
        moves, state, is_cut = list[Move](), None, False
        for entry in follower.poll():
            record, state = entry.record, entry.snapshot.state
            is_cut |= isinstance(record, Supersede)
            if isinstance(record, Commit):
                is_cut |= record.rewind is not None
                moves += (move for move in _births(record) if not self.marking(move.item).made)
        if state is None:
            return [], {}
        if is_cut:
            moves += self._superseded(log, state)
        return moves, {"log": state.head}

    def _superseded(self, log: Log, state: RunState) -> Iterable[Move]:
        for record in log.records(1, state.head):
            if isinstance(record, Commit) and not state.needs_data(record):
                for birth in _births(record):
                    if "deleted" not in self.marking(birth.item):
                        yield Move("supersede", birth.item)

    def file(self, item: str) -> File:
        known = self.detail(item)
        # Anyone may publish, and what is listed here can be removed.
        if not (layout.transaction_of(item) and {"step", "commit", "bytes"} <= known.keys()):
            raise unknown("data file", item, ())
        path = f"{self.folder.data}/{item}"
        return File(item, path, known["step"], known["commit"], known["bytes"])

    def files(self, steps: Any = None) -> list[File]:
        """The data files of the steps that have not been superseded, in order."""
        items = (item for item in self.items() if "deleted" not in self.marking(item))
        found = sorted(map(self.file, filter(layout.transaction_of, items)), key=lambda f: f.step)
        if steps is None:
            return found
        rows = StepSet.of(steps).rows(numbers := np.unique([file.step for file in found]))
        wanted = set(numbers[rows].tolist())
        return [file for file in found if file.step in wanted]

    def place(self, item: str) -> str:
        """Where the store's own replica is."""
        return dict(self.marking(item).tokens)[1]

    def copies(self, item: str) -> dict[str, int]:
        """Each archive that has a copy, with its replica."""
        found = {
            self.detail(item, r).get("url"): r for r in self.marking(item).replicas("archived")
        }
        return {url: replica for url, replica in found.items() if url is not None}

    def fingerprint(self, item: str) -> Fingerprint | None:
        """None until the file has been verified."""
        known = self.detail(item)
        return Fingerprint(known["bytes"], known["checksum"]) if "checksum" in known else None

    def analysed(self, steps: Any = None, **detail: Any) -> None:
        """Record that an analysis has finished with some steps, or with all so far."""
        self.refresh()
        self.publish("analyse", [file.name for file in self.files(steps)], detail=detail or None)


def _births(commit: Commit) -> Iterable[Move]:
    """Indexed files belong to somebody else, so they never become items."""
    if commit.step is not None and not commit.indexed:
        for writer, size_bytes in commit.files.items():
            detail = {"step": commit.step, "commit": commit.number, "bytes": size_bytes}
            yield Move("commit", layout.data_name(commit.tx, writer), 0, detail)
