"""Looking after a store: its history, its checksums, its leftovers and its repair."""

import datetime
import numbers
import os
from typing import Any

from empress.core.errors import UsageError, unknown
from empress.core.table import Table
from empress.query import progress as bars
from empress.query import verify as checking
from empress.storage import garbage, layout
from empress.storage.log import Log
from empress.storage.records import Commit, Record


def history(path: Any, run: str | None = None) -> Table:
    """The records of each run's log, oldest first. `seq` is a record's number."""
    found = [
        (log.folder.name, *_history_row(record))
        for log in _logs(path, run)
        for record in log.records(1)
    ]
    return Table.of_rows(("run", "seq", "date", "type", "step", "time", "tx", "detail"), found)


def _history_row(record: Record) -> tuple[Any, ...]:
    date = datetime.datetime.fromtimestamp(record.date, datetime.UTC).isoformat(timespec="seconds")
    step, time = (record.step, record.time) if isinstance(record, Commit) else (None, None)
    kind = type(record).__name__.lower()
    return record.number, date, kind, step, time, record.tx, record.summary()


def verify(path: Any, run: str | None = None, *, progress: bool = False) -> Table:
    """Check every checksum. The result has a row for each damaged chunk or file."""
    logs = _logs(path, run)
    total_bytes = sum(map(checking.data_bytes, logs)) if progress else None
    with bars.of_bytes("verifying", total_bytes, progress) as advance:
        found = [
            (log.folder.name, *damage[1:], damage.problem)
            for log in logs
            for damage in checking.verify(log, advance)
        ]
    return Table.of_rows(("run", "step", "var", "start", "stop", "problem"), found)


def gc(
    path: Any, run: str | None = None, *, dry_run: bool = False, older_than: float | None = None
) -> Table:
    """Remove what aborted and superseded transactions left. The result has a row for each file.

    A transaction that may be alive keeps its files. If its job ran on another machine and was
    never resumed, `older_than` seconds without a write declare it dead, and abort it in the log.
    """
    if older_than is not None and not (isinstance(older_than, numbers.Real) and older_than >= 0):
        raise UsageError(f"older_than is a number of seconds, not {older_than!r}")
    actions = {False: "kept", True: "would remove" if dry_run else "removed"}
    found = [
        (
            log.folder.name,
            os.path.relpath(file.path, log.folder.path),
            file.size_bytes,
            file.reason,
            actions[file.remove],
        )
        for log in _logs(path, run)
        for file in garbage.collect(log, dry_run=dry_run, older_than_s=older_than)
    ]
    return Table.of_rows(("run", "file", "bytes", "reason", "action"), found)


def rebuild(
    path: Any, run: str | None = None, *, drop_incomplete: bool = False, progress: bool = False
) -> Table:
    """Recover damaged catalogs from the data files. The result says what was done, and lost.

    If data files that it needs are missing or damaged, it raises and changes nothing, for they
    may only be away. `drop_incomplete` goes on without their steps.
    """
    from empress.client import rebuild as repair

    with bars.of_bytes("measuring", None, progress) as advance:
        found = [
            (log.folder.name, note)
            for log in _logs(path, run)
            for note in repair.rebuild(log, advance, drop_incomplete=drop_incomplete)
        ]
    return Table.of_rows(("run", "note"), found)


def _logs(path: Any, run: str | None) -> list[Log]:
    store = layout.store_path(path)
    folders = layout.list_runs(store)
    if run is not None and run not in folders:
        raise unknown("run", run, folders, store)
    return [Log(folder) for name, folder in folders.items() if run in (None, name)]
