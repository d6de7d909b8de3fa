"""Removing what aborted and superseded transactions left, and never what a live one needs."""

import contextlib
import os
import time
from collections.abc import Iterator
from typing import NamedTuple

from empress.storage import compaction, disk, layout, process
from empress.storage.log import Log
from empress.storage.records import Abort, Commit, Record
from empress.storage.snapshot import Snapshot
from empress.storage.state import RunState

_BRIEF_S = 3600.0  # tagging and compaction never take this long


class Leftover(NamedTuple):
    """`remove` is False for a file whose transaction may be alive."""

    path: str
    size_bytes: int
    reason: str
    remove: bool = True


class _File(NamedTuple):
    path: str
    size_bytes: int
    age_s: float


def collect(
    log: Log, *, dry_run: bool = False, older_than_s: float | None = None
) -> list[Leftover]:
    """Find a run's leftovers and, unless this is a dry run, remove them.

    A transaction without a record counts as dead once its job is known to be, or once it has
    written nothing for `older_than_s`. It is then aborted in the log before its files go, so
    that it could not commit even if it were alive.
    """
    folder = log.folder
    if not dry_run:
        compaction.compact(log)
    # Files first: the log, read afterwards, then knows at least as much about each of them.
    files = [file for path in (folder.data, folder.shards, folder.log) for file in _files(path)]
    snapshot = Snapshot(log, log.load())
    judge = _Judge(snapshot, older_than_s, dry_run)
    by_transaction: dict[str, list[_File]] = {}
    found = []
    for file in files:
        name = os.path.basename(file.path)
        if tx := layout.transaction_of(name):
            by_transaction.setdefault(tx, []).append(file)
        elif name in judge.stale:
            found.append(Leftover(file.path, file.size_bytes, "merged"))
        elif name.startswith(disk.TEMPORARY) and file.age_s >= judge.brief_s:
            found.append(Leftover(file.path, file.size_bytes, "unfinished"))
    for tx, own in by_transaction.items():
        found += judge.leftovers(tx, own)
    if not dry_run:
        with disk.failing_to("clean", folder.path):
            disk.sync(folder.log)  # what condemns a file must outlast a crash as its removal does
            for leftover in found:
                if leftover.remove:
                    with contextlib.suppress(FileNotFoundError):
                        os.unlink(leftover.path)
    return sorted(found)


def _files(folder: str) -> Iterator[_File]:
    with disk.failing_to("list", folder), contextlib.suppress(FileNotFoundError):
        for entry in os.scandir(folder):
            with contextlib.suppress(FileNotFoundError):
                status = entry.stat()
                yield _File(entry.path, status.st_size, time.time() - status.st_mtime)


class _Judge:
    def __init__(self, snapshot: Snapshot, older_than_s: float | None, dry_run: bool) -> None:
        self.brief_s = _BRIEF_S if older_than_s is None else min(_BRIEF_S, older_than_s)
        self._log, self._state = snapshot.log, snapshot.state
        self._older_than_s = older_than_s
        self._dry_run = dry_run
        listing = self._log.listing()
        self.stale = set(listing.stale)
        self._merged = listing.merged
        self._kept = snapshot.steadily(
            lambda: {file.name for file in snapshot.files(1, self._state.head)}
        )
        self._records = {record.tx: record for record in self._log.records(1, self._state.head)}
        self._newest = dict(sorted(map(layout.split_transaction, self._records)))

    def leftovers(self, tx: str, files: list[_File]) -> Iterator[Leftover]:
        record = self._records.get(tx)
        if layout.is_job(tx) and layout.split_transaction(tx)[0] not in self._newest:
            # Every job begins with a record. If that is lost, so may its commits be.
            yield from (Leftover(f.path, f.size_bytes, "not in the log", False) for f in files)
            return
        if record is None and not self._is_overtaken(tx):
            if not self._is_abandoned(tx, min(file.age_s for file in files)):
                yield from (Leftover(f.path, f.size_bytes, "may be live", False) for f in files)
                return
            record = self._abort(tx)
            if not isinstance(record, Abort):
                return
        for file in files:
            if reason := self._reason(record, os.path.basename(file.path)):
                yield Leftover(file.path, file.size_bytes, reason)

    def _reason(self, record: Record | None, name: str) -> str | None:
        if not isinstance(record, Commit):
            return "aborted"
        is_data = name.endswith(".h5")
        if not is_data and record.number > self._merged:
            return None  # compaction will read it
        if not is_data and name not in self._kept:
            return "merged"
        return None if _is_needed(self._state, record, is_data) else "superseded"

    def _is_overtaken(self, tx: str) -> bool:
        """Whether the log already rules out that this transaction commits."""
        job, serial = layout.split_transaction(tx)
        fenced = layout.is_job(job) and job != self._state.writer
        return fenced or serial < self._newest.get(job, 0)

    def _is_abandoned(self, tx: str, age_s: float) -> bool:
        if not layout.is_job(tx):
            return age_s >= self.brief_s
        if self._older_than_s is not None and age_s >= self._older_than_s:
            return True
        return process.has_died(self._state.job.process)

    def _abort(self, tx: str) -> Record:
        abort = Abort(tx=tx, reason="gc found the transaction abandoned")
        if self._dry_run:
            return abort
        return next(r for r in self._log.append(self._state.copy(), abort) if r.tx == tx)


def _is_needed(state: RunState, commit: Commit, is_data: bool) -> bool:
    exists = state.is_live(commit.number) or commit.number in state.hidden
    if is_data:
        return exists and any(state.floor(var) <= commit.number for var in commit.variables)
    return exists or (bool(commit.targets) and commit.number >= state.run_floor)
