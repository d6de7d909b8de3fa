"""Following the logs of a store: every record once, in order, with the run as of that record.

It polls, since file notifications miss what other nodes write. It only ever reads.
"""

import math
import numbers
import os
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from empress.core.errors import StorageError, UsageError
from empress.storage import layout
from empress.storage.log import Log
from empress.storage.records import Commit, Record
from empress.storage.snapshot import Snapshot
from empress.storage.state import RunState

Cursor: TypeAlias = dict[str, int]
"""For each run, the number of the last record that has been seen."""

Since: TypeAlias = int | Mapping[str, int] | None
"""Begin after this number, or after a cursor (runs that it lacks begin at 0). None is now."""

_RECORDS_AT_ONCE = 128
_SHORTEST_PAUSE_S = 0.002
_LONGEST_PAUSE_S = 0.04
_PAUSE_PER_LOOK = 10  # so that waiting on a slow or large store takes a tenth of the time at most


class Entry(NamedTuple):
    """A record. `snapshot` shows the run just after it, and `before` is its state just before."""

    run: str
    record: Record
    snapshot: Snapshot
    before: RunState

    def is_superseded(self) -> bool:
        """Whether later records have taken back this commit's step, or one of its variables.

        `gc` may then have removed its files. A StorageError from reading them is no damage, and
        the record that explains it is still to come.
        """
        record = self.record
        if not isinstance(record, Commit) or record.step is None:
            return False
        now = self.snapshot.log.load()
        deleted = any(now.floor(var) > record.number for var in record.variables)
        return deleted or not now.holds(record.number)


class Follower:
    """Follows one run, which need not exist yet, or every run of a store, new ones too."""

    def __init__(self, store_path: Any, run: str | None = None, since: Since = 0) -> None:
        self.path = layout.store_path(store_path)
        self.run = run
        self._tails: dict[str, _Tail] = {}
        folders = self._folders()
        if run is None and [folder.path for folder in folders.values()] == [self.path]:
            self.run = run = next(iter(folders))  # one run's folder can never hold another
        if since is None:
            since = {name: Log(folder).listing().head for name, folder in folders.items()}
        elif not isinstance(since, Mapping):
            since = dict.fromkeys(folders if run is None else [run], sequence_number(since))
        self._seen = {name: sequence_number(n) for name, n in since.items() if run in (None, name)}

    @property
    def cursor(self) -> Cursor:
        """A copy. It counts an entry from the moment that it is yielded."""
        return dict(self._seen)

    def poll(self) -> Iterator[Entry]:
        """What is new by now, without waiting. What the caller leaves comes again next time."""
        for tail in self._current():
            try:
                yield from self._news(tail)
            except StorageError:
                if tail.log.folder.exists():  # or else it has been moved away, and may come back
                    raise

    def wait(self, timeout_s: float | None = None) -> bool:
        """Sleep until `poll` has something. False if the time ran out first."""
        return wait_until(self.is_behind, timeout_s)

    def is_behind(self) -> bool:
        heads = ((tail, tail.head()) for tail in self._current())
        return any(n > self._seen.get(tail.name, 0) or tail.is_replaced(n) for tail, n in heads)

    def snapshot(self, run: str) -> Snapshot | None:
        """A run as of the cursor, or of its last record if that is earlier. None if it has none."""
        tail = next((tail for tail in self._current() if tail.name == run), None)
        if tail is None or not (head := min(tail.head(), self._seen.get(run, 0))):
            return None
        return Snapshot(tail.log, tail.state_at(head))

    def final_snapshot(self) -> Snapshot | None:
        """That of the one run that is followed, once it has no writer and nothing is left to poll.

        A close in the middle of the log ends nothing: another job has resumed the run.
        """
        if self.run is None or (snapshot := self.snapshot(self.run)) is None:
            return None
        return snapshot if snapshot.state.writer is None and not self.is_behind() else None

    def runs(self) -> list[str]:
        return [tail.name for tail in self._current()]

    def _folders(self) -> dict[str, layout.RunFolder]:
        if self.run in self._tails and (folder := self._tails[self.run].log.folder).exists():
            return {folder.name: folder}
        return {
            name: f for name, f in layout.list_runs(self.path).items() if self.run in (None, name)
        }

    def _current(self) -> list["_Tail"]:
        folders = self._folders()
        self._tails |= {name: _Tail(f) for name, f in folders.items() if name not in self._tails}
        return [self._tails[name] for name in folders]

    def _news(self, tail: "_Tail") -> Iterator[Entry]:
        name, head = tail.name, tail.head()
        if tail.is_replaced(head):
            tail = self._tails[name] = _Tail(tail.log.folder)
            self._seen[name] = 0
        while (seen := self._seen.get(name, 0)) < head:
            for record in tail.log.records(seen + 1, min(head, seen + _RECORDS_AT_ONCE)):
                if self._seen.get(name, 0) != record.number - 1:
                    break  # another `poll` has gone on while this one was suspended
                before = tail.state_at(record.number - 1)
                tail.state = before.copy()
                tail.state.apply(record)
                self._seen[name] = record.number
                yield Entry(name, record, Snapshot(tail.log, tail.state), before)


class _Tail:
    """One run's log. A state that has been handed out is never changed."""

    def __init__(self, folder: layout.RunFolder) -> None:
        self.name = folder.name
        self.log = Log(folder)
        self.state = RunState()
        self._identity = ""
        self._checked_head = 0

    def head(self) -> int:
        try:
            return self.log.listing().head
        except StorageError:
            if os.path.isdir(self.log.folder.path):
                raise
            return 0

    def state_at(self, number: int) -> RunState:
        if self.state.head != number:
            self.state = self.log.load(number)
        return self.state

    def is_replaced(self, head: int) -> bool:
        """Whether the folder was removed, and now holds another run of the same name."""
        if head and head != self._checked_head:
            (newest,) = Log(self.log.folder).records(head, head)  # past what our log remembers
            if self._identity not in ("", newest.run):
                return True
            self._identity = newest.run
        self._checked_head = head
        return False


def wait_until(is_ready: Callable[[], Any], timeout_s: float | None = None) -> bool:
    """Look often at first, and then less so. False if the time ran out."""
    deadline = math.inf if timeout_s is None else time.monotonic() + timeout_s
    pause_s = _SHORTEST_PAUSE_S
    while True:
        began = time.monotonic()
        if is_ready():
            return True
        if (now := time.monotonic()) >= deadline:
            return False
        considerate_s = min(_PAUSE_PER_LOOK * (now - began), 1.0)
        time.sleep(min(max(pause_s, considerate_s), deadline - now))
        pause_s = min(1.5 * pause_s, _LONGEST_PAUSE_S)


def sequence_number(since: Any) -> int:
    if isinstance(since, bool) or not isinstance(since, numbers.Integral) or int(since) < 0:
        raise UsageError(
            f"since takes a sequence number from 0, a cursor, or None for now, not {since!r}"
        )
    return int(since)
