"""Moving a store's data files to an archive and back. The catalog always stays."""

import contextlib
import functools
import numbers
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from empress.core.errors import EmpressError, StorageError, UsageError, unknown
from empress.core.table import Table
from empress.live.cycles import transfers
from empress.live.cycles.files import File, FileCycle
from empress.live.cycles.transfers import Outcome
from empress.storage import disk, layout
from empress.storage.copies import Advance, Archive, Archives, Options
from empress.storage.datareader import Source

_COLUMNS = ("run", "step", "file", "bytes", "action", "note")
_WAIT_POLL_S = 0.25


class TransferError(StorageError):
    """Some files failed, and the others are done. `report` has a row for each of both."""

    def __init__(self, message: str, report: Table) -> None:
        super().__init__(message)
        self.report = report


class _Task(NamedTuple):
    """`work` is the outcome itself, where nothing has to be transferred."""

    cycle: FileCycle
    file: File
    work: Callable[[Advance], Outcome | None] | Outcome


def archive(
    path: Any,
    to: Any,
    run: str | None = None,
    *,
    steps: Any = None,
    recheck: bool = False,
    jobs: int = 4,
    options: Options = None,
    dry_run: bool = False,
    progress: bool = False,
) -> Table:
    """Check data files, copy them to a folder or an fsspec URL, and read the copies back.

    At most `jobs` transfers run at once. `options` go to the file system, and are never stored.
    The result has a row for each file that was not there already. Run it again to resume.
    Copies on record are only looked at for their size, unless `recheck` has them read again.
    """
    _check_jobs(jobs)
    tasks, targets = [], []
    for cycle in cycles(path, run):
        target = Archive(to, options, os.path.basename(cycle.folder.path))
        if target.is_within(layout.store_path(path)) or target.is_within(cycle.folder.path):
            raise UsageError(f"{target.url} is inside the store; archive to somewhere else")
        files = cycle.files(steps)
        if dry_run:
            due = (file for file in files if target.url not in cycle.copies(file.name))
            tasks += [_Task(cycle, file, Outcome("would archive", target.url)) for file in due]
        elif files:
            target.prepare()
            targets.append((cycle, target))
            work = functools.partial(transfers.archive, recheck=recheck)
            tasks += [_Task(cycle, f, functools.partial(work, cycle, f, target)) for f in files]
    rows = _carry_out("archiving", tasks, jobs, progress)
    for cycle, target in targets:
        target.sweep({item for item in cycle.items() if target.url in cycle.copies(item)})
    return _report("archive", rows)


def purge(
    path: Any,
    run: str | None = None,
    *,
    steps: Any = None,
    after_analysis: bool = False,
    wait: float = 0,
    jobs: int = 4,
    options: Options = None,
    dry_run: bool = False,
    progress: bool = False,
) -> Table:
    """Remove data files from the store, each only after an archived copy has been read back.

    A file that is not archived yet, or with `after_analysis` not analysed, is listed as "kept".
    `wait` gives those so many seconds to get there, and purges each as soon as it has.
    """
    _check_jobs(jobs)
    if not (isinstance(wait, numbers.Real) and wait >= 0):
        raise UsageError(f"wait is a number of seconds, not {wait!r}")
    deadline, archives = time.monotonic() + wait, Archives(options)
    found, rows = cycles(path, run), list[tuple[Any, ...]]()
    tried: set[str] = set()
    while True:
        ready, kept = [], []
        for cycle in found:
            for file in cycle.files(steps):
                is_done = cycle.place(file.name) == "purged" and not os.path.lexists(file.path)
                if is_done or file.path in tried:
                    continue
                if reason := transfers.hindrance(cycle, file, after_analysis):
                    kept.append(_Task(cycle, file, Outcome("kept", reason)))
                    continue
                work = functools.partial(transfers.purge, cycle, file, archives)
                ready.append(_Task(cycle, file, Outcome("would purge") if dry_run else work))
                tried.add(file.path)
        rows += _carry_out("purging", ready, jobs, progress)
        if dry_run or not kept or time.monotonic() >= deadline:
            return _report("purge", rows + _carry_out("", kept, jobs, False))
        time.sleep(max(0.0, min(_WAIT_POLL_S, deadline - time.monotonic())))
        for cycle in found:
            cycle.refresh()


def recall(
    path: Any,
    run: str | None = None,
    *,
    steps: Any = None,
    source: Any = None,
    jobs: int = 4,
    options: Options = None,
    dry_run: bool = False,
    progress: bool = False,
) -> Table:
    """Bring purged files back: a store's, or just those that a table of chunks needs.

    `dry_run` only lists them. `source` names the archive, if it has moved. An archived file that
    has gone missing from the store comes back too.
    """
    _check_jobs(jobs)
    needed = _files_of(path) if isinstance(path, Table) else None
    if needed is None:
        found = cycles(path, run, strict=False)
    else:
        folders = sorted({os.path.dirname(os.path.dirname(file)) for file in needed})
        found = [c for c in map(FileCycle, folders) if run in (None, c.folder.name)]
    archives, tasks = Archives(options), []
    for cycle in found:
        subfolder = os.path.basename(cycle.folder.path)
        first = [] if source is None else [archives.add(Archive(source, options, subfolder))]
        for file in cycle.files(steps):
            if (needed is None or file.path in needed) and transfers.is_away(cycle, file):
                work = functools.partial(transfers.recall, cycle, file, archives, first)
                listed = Outcome("would recall", " ".join(first or cycle.copies(file.name)))
                tasks.append(_Task(cycle, file, listed if dry_run else work))
    rows = _carry_out("recalling", tasks, jobs, progress)
    for cycle in found:
        _sweep(cycle, {row[2] for row in rows if row[4] == "recalled"})
    return _report("recall", rows)


def _sweep(cycle: FileCycle, recalled: set[str]) -> None:
    """Remove what interrupted recalls left of files that are now back."""
    for name in disk.names_in(cycle.folder.data) if recalled else ():
        of_file = name.removeprefix(disk.TEMPORARY).rpartition("-")[0]
        if name.startswith(disk.TEMPORARY) and of_file in recalled:
            disk.discard(f"{cycle.folder.data}/{name}")


def _files_of(hits: Table) -> set[str]:
    if "source" not in hits.hidden + hits.columns:
        raise UsageError(
            "only a table of chunks knows its files; for other hits, "
            'call recall(store, run, steps=hits["step"])'
        )
    # Summaries have no source, and that of an indexed chunk is not a list.
    sources = {text for text in hits.values("source") if text and text.startswith("[")}
    return {Source.parse(text).path for text in sources}


def cycles(path: Any, run: str | None = None, *, strict: bool = True) -> list[FileCycle]:
    """The life cycles of the data files of one run, or of each."""
    store = layout.store_path(path)
    folders = layout.list_runs(store)
    if run is not None and run not in folders:
        raise unknown("run", run, folders, store)
    return [FileCycle(store, name, strict=strict) for name in folders if run in (None, name)]


def _check_jobs(jobs: Any) -> None:
    if not isinstance(jobs, numbers.Integral) or int(jobs) < 1:
        raise UsageError(f"jobs is how many transfers may run at once, from 1, not {jobs!r}")


def _carry_out(action: str, tasks: Sequence[_Task], jobs: int, shown: bool) -> list[Any]:
    """One file's failure stops no other."""

    def row(task: _Task) -> tuple[Any, ...] | None:
        file, left_bytes = task.file, task.file.size_bytes

        def moved(count: int) -> None:  # a file may be read more than once
            nonlocal left_bytes
            advance(min(count, left_bytes))
            left_bytes -= min(count, left_bytes)

        try:
            outcome = task.work if isinstance(task.work, Outcome) else task.work(moved)
        except EmpressError as error:
            task.cycle.refresh()
            is_gone = task.cycle.place(file.name) == "deleted"  # superseded meanwhile
            outcome = None if is_gone else Outcome("failed", str(error))
        moved(left_bytes)
        return outcome and (task.cycle.folder.name, file.step, file.name, file.size_bytes, *outcome)

    total_bytes = sum(task.file.size_bytes for task in tasks)
    with _progress(action, total_bytes, shown and bool(tasks)) as advance:
        pool = ThreadPoolExecutor(jobs, thread_name_prefix="empress-transfer")
        try:
            return [found for found in pool.map(row, tasks) if found]
        finally:
            pool.shutdown(cancel_futures=True)


@contextlib.contextmanager
def _progress(action: str, total_bytes: int, shown: bool) -> Iterator[Advance]:
    if not shown:
        yield lambda count: None
        return
    from tqdm import tqdm

    lock = threading.Lock()
    with tqdm(
        desc=action, total=total_bytes, unit="B", unit_scale=True, unit_divisor=1024, leave=False
    ) as bar:

        def advance(count: int) -> None:
            with lock:
                bar.update(count)

        yield advance


def _report(verb: str, rows: list[tuple[Any, ...]]) -> Table:
    report = Table.of_rows(_COLUMNS, sorted(rows))
    if failed := [row for row in report if row.action == "failed"]:
        others = f" (and {len(failed) - 1} more)" if failed[1:] else ""
        first = f'step {failed[0].step} of run "{failed[0].run}"'
        raise TransferError(f"cannot {verb} {first}{others}: {failed[0].note}", report)
    return report


def states(path: Any, run: str | None = None, *, steps: Any = None) -> Table:
    """A row for each data file: where it is, whether it has been analysed, and its archives."""
    rows = [
        (
            cycle.folder.name,
            file.step,
            file.name,
            file.size_bytes,
            cycle.place(file.name),
            "analysed" in cycle.marking(file.name),
            " ".join(cycle.copies(file.name)),
        )
        for cycle in cycles(path, run)
        for file in cycle.files(steps)
    ]
    return Table.of_rows((*_COLUMNS[:4], "state", "analysed", "archived"), rows)
