"""Indexing HDF5 and NetCDF-4 files where they lie, and finding them again after a move."""

import contextlib
import json
import math
import numbers
from typing import Any

import msgspec

from empress.client import joining
from empress.client.indexwriter import IndexWriter
from empress.comm.group import Group
from empress.core.errors import NotFoundError, RunExistsError, UsageError, unknown
from empress.core.table import Table
from empress.core.variable import check_name
from empress.interop.indexing import files as naming
from empress.interop.indexing import relinking
from empress.interop.indexing.job import Job, on_first_rank
from empress.interop.indexing.ledger import Ledger
from empress.interop.indexing.report import Progress, Report
from empress.interop.indexing.rules import Rules
from empress.interop.indexing.watching import Watcher
from empress.storage import layout
from empress.storage.log import Log
from empress.tx.tree import MAX_GROUP_SIZE

_APPLICATION = "empress index"


def index(
    path: Any,
    files: Any,
    run: str = "run",
    *,
    step_axis: int | str | None = None,
    step_pattern: str | None = None,
    include: Any = None,
    exclude: Any = None,
    update: bool = False,
    watch: bool = False,
    poll: float = 2.0,
    idle: float | None = None,
    comm: Any = None,
    progress: bool = False,
) -> Report:
    """Make a run of HDF5 or NetCDF-4 files, which stay where they are. Collective over `comm`.

    Called again, it adds only what is new. Each file is a step, in natural order, unless
    `step_axis` or `step_pattern` is given; a run remembers those, `include` and `exclude`.

    files: files, folders or globs.
    step_axis: take steps from this dimension, by name or by position.
    step_pattern: take steps from the names of groups, such as "data/{step}".
    include, exclude: globs for the paths of datasets.
    update: index changed files again, and those after them. Their steps' tags are dropped.
    watch: look every `poll` seconds for complete files, until none has changed for `idle` seconds.
    """
    group, store, places = Group.of(comm), layout.store_path(path), naming.places(files)
    given, run = Rules.of(step_axis, step_pattern, include, exclude), check_name(run, "run")
    _check_seconds("poll", poll)
    if idle is not None:
        _check_seconds("idle", idle)

    def prepare() -> tuple[Rules, list[str]]:
        paths = [] if watch else naming.listed(places)
        folder = layout.run_folder(store, run)
        if paths and not folder.exists():
            naming.opened(paths[0]).close()  # so that a mistake leaves no empty run
        return _rules_of_run(folder, given), paths

    rules, paths = on_first_rank(group, prepare, tuple[Rules, list[str]])
    writer = _writer(group, store, run, rules)
    try:
        with contextlib.closing(Progress(progress and group.rank == 0)) as bar:
            job = Job(group, writer, rules, bar, update=update)
            job.take(paths)
            if watch:
                _watch(group, job, Watcher(places, poll, idle))
    except BaseException as error:
        _leave(writer, group, error)
        raise
    writer.close()
    return job.report


def _check_seconds(name: str, value: Any) -> None:
    if not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
        raise UsageError(f"{name} is a number of seconds, not {value!r}")


def _rules_of_run(folder: layout.RunFolder, given: Rules) -> Rules:
    if not folder.exists() or not (state := Log(folder).load()).head or state.is_deleted:
        return given
    if state.job.application != _APPLICATION:  # joining it would stop the job that writes it
        raise RunExistsError(
            f'run "{folder.name}" was written by {state.job.application}, and not by indexing; '
            "choose another run name"
        )
    if state.last_step() is None:
        return given
    known = msgspec.convert(json.loads(state.job.params), Rules)
    for name, value in msgspec.structs.asdict(given).items():
        if value not in (None, before := getattr(known, name)):
            raise UsageError(
                f'run "{folder.name}" was indexed with {name}={before!r}, not {value!r}; '
                "leave that out, or choose another run name"
            )
    return known


def _writer(group: Group, store: str, run: str, rules: Rules) -> IndexWriter:
    options = {"timeout": None, "background": False, "ranks_per_file": None}

    def settings() -> joining.Settings:
        return joining.settings(
            group, store, run, None, resume=True, group_size=MAX_GROUP_SIZE, **options
        )

    params = msgspec.structs.asdict(rules)
    return IndexWriter(group, group, joining.join(group, None, settings, params, _APPLICATION))


def _watch(group: Group, job: Job, watcher: Watcher) -> None:
    while ready := on_first_rank(group, watcher.next_files, list[str]):
        job.take(ready)
    for path in on_first_rank(group, lambda: watcher.waiting, list[str])[:1]:
        job.report.note(path, "it is not complete, so it and the files after it were left")


def _leave(writer: IndexWriter, group: Group, error: BaseException) -> None:
    """Alone, the run can still be closed in good order, which ends the watches on it."""
    if group.size == 1:
        with contextlib.suppress(Exception):
            writer.close()
    writer.close(error)


def relink(path: Any, files: Any, run: str | None = None) -> Table:
    """Look for a store's indexed files among some files, and below some folders.

    A file is known by its content, so it may have been renamed. The result has a row for each,
    whose `outcome` is "relinked", "in place", "changed" or "missing".
    """
    store = layout.store_path(path)
    folders = layout.list_runs(store)
    if run is not None and run not in folders:
        raise unknown("run", run, folders, store)
    candidates = relinking.candidates(naming.places(files))
    rows = [
        (name, *row)
        for name, folder in folders.items()
        if run in (None, name)
        for row in relinking.relink(Ledger(Log(folder)), candidates)
    ]
    if not rows:
        raise NotFoundError(f"{store if run is None else f'run {run}'} has no indexed file")
    return Table.of_rows(("run", "was", "now", "outcome"), rows)
