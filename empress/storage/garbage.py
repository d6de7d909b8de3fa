"""Removing what aborted and superseded transactions left, and never what a live one needs."""

import contextlib
import os
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from empress.storage import compaction, disk, layout, process, salvage
from empress.storage.log import Log
from empress.storage.records import Abort, Commit, Fence, Record, is_lost
from empress.storage.snapshot import Snapshot

_BRIEF_S = 3600.0  # tagging and compaction never take this long


class Leftover(NamedTuple):
    """`remove` is False for a file whose transaction may be alive, or may have committed."""

    path: str
    size_bytes: int
    reason: str
    remove: bool = True


class _File(NamedTuple):
    path: str
    size_bytes: int
    age_s: float

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def transaction(self) -> str | None:
        return layout.transaction_of(self.name)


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
        compaction.compact_if_possible(log)
    # Files first: the log, read afterwards, then knows at least as much about each of them.
    files = [file for path in (folder.data, folder.shards, folder.log) for file in _files(path)]
    by_transaction: dict[str, list[_File]] = {}
    for file in files:
        if tx := file.transaction:
            by_transaction.setdefault(tx, []).append(file)
    judge = _Judge(Snapshot(log, log.load()), by_transaction, older_than_s)
    abandoned = {tx: own for tx, own in by_transaction.items() if judge.is_abandoned(tx, own)}
    found = list(judge.leftovers(f for f in files if f.transaction not in abandoned))
    if not dry_run:
        _remove(log, found)  # before any abort, for which a full disk has no room
    for tx, own in abandoned.items():
        if dry_run or judge.abort(tx):
            found += (leftovers := [Leftover(f.path, f.size_bytes, "aborted") for f in own])
            if not dry_run:
                _remove(log, leftovers)
    return sorted(found)


def _remove(log: Log, leftovers: list[Leftover]) -> None:
    if paths := [leftover.path for leftover in leftovers if leftover.remove]:
        with disk.failing_to("sync", log.folder.log):
            disk.sync(log.folder.log)  # what condemns a file must outlast a crash, as its removal
    for path in paths:
        with disk.failing_to("remove", path), contextlib.suppress(FileNotFoundError):
            os.unlink(path)


def _files(folder: str) -> Iterator[_File]:
    with disk.failing_to("list", folder), contextlib.suppress(FileNotFoundError):
        for entry in os.scandir(folder):
            with contextlib.suppress(FileNotFoundError):
                status = entry.stat()
                yield _File(entry.path, status.st_size, time.time() - status.st_mtime)


class _Judge:
    def __init__(
        self, snapshot: Snapshot, transactions: Iterable[str], older_than_s: float | None
    ) -> None:
        self._log, self._state = snapshot.log, snapshot.state
        self._older_than_s = older_than_s
        self._brief_s = _BRIEF_S if older_than_s is None else min(_BRIEF_S, older_than_s)
        self._listing = self._log.listing()
        self._kept = snapshot.steadily(
            lambda: {file.name for file in snapshot.files(1, self._state.head)}
        )
        history = self._log.records(1, self._state.head)
        self._records = {record.tx: record for record in history}
        self._newest = dict(sorted(map(layout.split_transaction, self._records)))
        self._vouched_for = _jobs_with_whole_history(history)
        unrecorded = set(transactions) - self._records.keys()
        for sealed in salvage.forgotten(self._log.folder, unrecorded):
            self._vouched_for.discard(layout.split_transaction(sealed.tx)[0])

    def leftovers(self, files: Iterable[_File]) -> Iterator[Leftover]:
        for file in files:
            if verdict := self._verdict(file):
                yield Leftover(file.path, file.size_bytes, *verdict)

    def is_abandoned(self, tx: str, files: list[_File]) -> bool:
        """Whether a transaction is dead, though the log does not say so yet."""
        if tx in self._records or self._is_unknown(tx) or self._is_overtaken(tx):
            return False
        age_s = min(file.age_s for file in files)
        if not layout.is_job(tx):
            return age_s >= self._brief_s
        if self._older_than_s is not None and age_s >= self._older_than_s:
            return True
        return process.has_died(self._state.job.process)

    def abort(self, tx: str) -> bool:
        """False if the transaction has committed after all."""
        abort = Abort(tx=tx, reason="gc found the transaction abandoned")
        news = self._log.append(self._state.copy(), abort)
        return isinstance(next(record for record in news if record.tx == tx), Abort)

    def _verdict(self, file: _File) -> tuple[str, bool] | None:
        """Why a file is left over, and whether it may go. None for one that is in use."""
        if (tx := file.transaction) is None:
            if file.name in self._listing.stale:
                return "merged", True
            is_unfinished = file.name.startswith(disk.TEMPORARY) and file.age_s >= self._brief_s
            return ("unfinished", True) if is_unfinished else None
        record = self._records.get(tx)
        if isinstance(record, Commit):
            return self._verdict_after(record, file.name)
        if record is None and self._is_unknown(tx):
            return "not in the log", False
        if record is None and not self._is_overtaken(tx):
            return "may be live", False
        return "aborted", True

    def _verdict_after(self, commit: Commit, name: str) -> tuple[str, bool] | None:
        if name.endswith(".h5"):
            if commit.step is None and commit.number >= self._state.run_floor:
                return "dropped by rebuild", False
            return None if self._state.needs_data(commit) else ("superseded", True)
        if commit.number > self._listing.merged:
            return None  # compaction will read it
        if name not in self._kept:
            return "merged", True
        return None if self._state.needs_shards(commit) else ("superseded", True)

    def _is_unknown(self, tx: str) -> bool:
        """Whether the lack of a record may be the log's fault."""
        return layout.is_job(tx) and layout.split_transaction(tx)[0] not in self._vouched_for

    def _is_overtaken(self, tx: str) -> bool:
        """Whether the log already rules out that this transaction commits."""
        job, serial = layout.split_transaction(tx)
        fenced = layout.is_job(job) and job != self._state.writer
        return fenced or serial < self._newest.get(job, 0)


def _jobs_with_whole_history(history: list[Record]) -> set[str]:
    """Those whose fence is in the log, with no lost record between it and the next."""
    jobs, current = set(), ""
    for record in history:
        if isinstance(record, Fence):
            jobs.add(current := layout.split_transaction(record.tx)[0])
        elif is_lost(record):
            jobs.discard(current)
    return jobs
