"""Making a damaged catalog anew, from what is left of it and from the data files.

`recovery` works out the records, and `survey` which rows are sound. Here the other chunks are
measured again. The result is one span that covers the whole log, so it takes effect at once or
not at all.
"""

import collections
import itertools
import os
import shutil
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from empress.client import foreign, measuring
from empress.core import columns
from empress.core.columns import Array
from empress.core.errors import ConflictError, DamagedError
from empress.query import read
from empress.query.verify import locations
from empress.storage import compaction, disk, layout, purged, salvage
from empress.storage.foreignreader import ForeignFile
from empress.storage.log import Log, numbered
from empress.storage.records import Close, Commit, Fence, Record
from empress.storage.recovery import Recovery, filler
from empress.storage.schema import ON_RUN, TILE_COLUMNS, Series
from empress.storage.shard import SEGMENT_ROWS
from empress.storage.state import RunState
from empress.storage.survey import Rows, Survey


def rebuild(
    log: Log, advance: Callable[[int], object], *, drop_incomplete: bool = False
) -> list[str]:
    """Returns what was done and what is lost; nothing if the catalog was intact."""
    with disk.failing_to("rebuild", log.folder.path):
        return _Rebuild(log, advance).run(drop_incomplete)


class _Rebuild:
    def __init__(self, log: Log, advance: Callable[[int], object]) -> None:
        self._log, self._folder = log, log.folder
        self._advance = advance
        self._notes: list[str] = []
        self._recovery = Recovery(log.folder)
        self._state, history = self._recovery.replay()
        commits = {record.number: record for record in history if isinstance(record, Commit)}
        self._survey = Survey(log.folder, self._state, commits, self._recovery.recovered)
        self._steps = [commit for commit in commits.values() if self._state.needs_data(commit)]

    def run(self, drop_incomplete: bool) -> list[str]:
        recovery = self._recovery
        if not recovery.head and recovery.data:
            raise DamagedError(f"{self._folder.path} has no record and no sound data file left")
        if not recovery.head and self._log.listing().missing:
            raise DamagedError(
                f"{self._folder.path} has no record and no data file left; "
                "if it was indexed, remove that folder and index its files again"
            )
        if not recovery.is_damaged and not self._survey.is_damaged:
            return []
        incomplete = [commit for commit in self._steps if self._is_incomplete(commit)]
        if not drop_incomplete:
            self._insist_on_data(incomplete)
        self._steps = [commit for commit in self._steps if commit not in incomplete]
        self._take_notes(incomplete)
        state, history = self._amended_history(incomplete)
        for folder in (self._folder.log, self._folder.shards):
            disk.make_folders(folder)
        history += self._conclude(state)
        kept_in = self._keep_old_catalog(state.head)
        rows = itertools.chain(self._survey.sound_rows(self._steps), self._measured_rows())
        compaction.publish_span(self._log, state, history, _in_full_segments(rows), [], large=True)
        compaction.remove_stale(self._log)
        return [*self._notes, f"the old catalog is in {kept_in}, and can be deleted"]

    def _lacking(self, commit: Commit, *, summaries: bool = False) -> list[str]:
        """The variables whose chunks the catalog has lost. Data files do not hold summaries."""
        return [
            var
            for var, variable in commit.variables.items()
            if (commit.number, var) in self._survey.lacking_chunks
            and variable.summary == summaries
            and self._state.floor(var) <= commit.number
        ]

    def _describe(self, commit: Commit) -> salvage.Sealed:
        names = [layout.data_name(commit.tx, writer) for writer in commit.files]
        return salvage.describe(self._folder, commit.tx, names)

    def _is_incomplete(self, commit: Commit) -> bool:
        if commit.number in self._recovery.incomplete:
            return True
        if commit.indexed:
            return not all(self._is_as_indexed(commit, var) for var in self._lacking(commit))
        return bool(self._lacking(commit)) and self._describe(commit).files != commit.files

    def _foreign(self, commit: Commit, var: str) -> ForeignFile:
        assert commit.indexed is not None
        return ForeignFile(commit.indexed.source(var, self._folder.path, self._state.links))

    def _is_as_indexed(self, commit: Commit, var: str) -> bool:
        try:
            self._foreign(commit, var)
        except DamagedError:
            return False
        return True

    def _insist_on_data(self, incomplete: list[Commit]) -> None:
        """Files that are only away on tape must not cost their steps."""
        if self._recovery.has_lost_records and not self._recovery.data:
            problem = "there is no data file from which to recover the lost records"
        elif self._recovery.has_lost_records and (away := purged.away(self._folder)):
            problem = f"{len(away)} data files are purged, and their stubs name the archives"
        elif incomplete:
            problem = f"data files of the steps {_steps(incomplete)} are missing or damaged"
        else:
            return
        raise DamagedError(
            f'run "{self._folder.name}" was not rebuilt: {problem}; bring the files back to '
            f"{self._folder.data} (indexed ones to where they were), or give those steps up "
            "with --drop-incomplete (drop_incomplete=True)"
        )

    def _take_notes(self, dropped: list[Commit]) -> None:
        recovery, steps = self._recovery, self._steps
        summaries = {var for commit in steps for var in self._lacking(commit, summaries=True)}
        notes = {
            "chunks were recovered from the data files for the steps {}": _steps(
                filter(self._lacking, steps)
            ),
            "the steps {} look complete, but nothing proves that they were committed": _steps(
                commit for commit in steps if commit.number in recovery.unconfirmed
            ),
            "the steps {} are left out: they lack data files": _steps(dropped),
            "the steps {} are left out: they may be unfinished": _ranges(recovery.doubtful),
            "the recovered steps lack the summaries {}": ", ".join(sorted(summaries)),
            "tags may be lost from the commits {}": _ranges(self._survey.lacking_tags),
            "lost records, with any parameters, tags and deletions in them: {}": _ranges(
                recovery.lost()
            ),
        }
        self._notes += [text.format(what) for text, what in notes.items() if what]

    def _amended_history(self, dropped: list[Commit]) -> tuple[RunState, list[Record]]:
        """The records as the new span bears them out. It holds all rows, so none has shards."""
        records = self._recovery.records
        for number, record in records.items():
            if isinstance(record, Commit):
                gone = self._lacking(record, summaries=True)
                left = {var: v for var, v in record.variables.items() if var not in gone}
                records[number] = replace(record, variables=left, shards={})
        for commit in dropped:  # its rewind stands, and its `files` tell gc to keep what is left
            records[commit.number] = replace(commit, step=None, time=None, variables={}, shards={})
        return self._recovery.replay()

    def _conclude(self, state: RunState) -> list[Record]:
        """Publish records up to the end of a span. That stops whoever is still writing."""
        job = layout.new_job("job")
        fence, commit, close = (layout.transaction_name(job, serial) for serial in range(3))
        tag_types = self._survey.tag_types | state.tag_types  # lost records named some
        waiting: list[Record] = [
            Fence(tx=fence, job=state.job),
            Commit(tx=commit, tag_types=tag_types, targets=(ON_RUN,)),
            Close(tx=close),
        ]
        if state.is_deleted:
            waiting = []  # a fence would bring it back
        added: list[Record] = []
        while waiting or not added or state.head % compaction.SMALLEST_SPAN:
            if waiting:
                record = numbered(state, waiting.pop(0))
            else:
                record = filler(state, "padding after a rebuild")
            if not self._log.publish(record):
                raise ConflictError(
                    f'run "{self._folder.name}" is being written; rebuild it afterwards'
                )
            state.apply(record)
            added.append(record)
        return added

    def _keep_old_catalog(self, head: int) -> str:
        kept_in = f"{self._folder.path}/before-rebuild-{head}"
        for folder in (self._folder.log, self._folder.shards):
            disk.make_folders(target := f"{kept_in}/{os.path.basename(folder)}")
            for name in os.listdir(folder):
                if not name.startswith(disk.TEMPORARY):
                    _link_or_copy(f"{folder}/{name}", f"{target}/{name}")
            disk.sync(target)
        return kept_in

    def _measured_rows(self) -> Iterator[Rows]:
        for commit in filter(self._lacking, self._steps):
            if commit.indexed:
                yield from self._indexed_again(commit)
                continue
            sealed = self._describe(commit)
            if sealed.faults:
                raise DamagedError(sealed.faults[0])
            for var in self._lacking(commit):
                if var in sealed.rows:  # otherwise its blocks were empty
                    yield self._measured(commit, var, np.concatenate(sealed.rows[var]))

    def _indexed_again(self, commit: Commit) -> Iterator[Rows]:
        for var in self._lacking(commit):
            with self._foreign(commit, var) as file:
                found = list(foreign.measure_field(file, commit.variables[var].dtype))
            if found:
                rows = np.concatenate([each.rows for each in found])
                yield _series_rows(commit, var, rows, [t for each in found for t in each.tiles])

    def _measured(self, commit: Commit, var: str, rows: Array) -> Rows:
        variable, tiles = commit.variables[var], []
        for position, chunk in enumerate(
            locations(self._folder, commit, var, variable.dtype, rows, {})
        ):
            row = rows[position : position + 1]
            try:
                values = read.read_chunk(chunk)
            except DamagedError as error:
                self._notes.append(f"{error}; it gets the widest range, so that no query misses it")
                measuring.record_unknown(row)
                continue
            mask = np.ma.getmaskarray(values) if chunk.mask_offset else None
            tiles += measuring.record_block(row, np.asarray(values), mask)
            self._advance(values.nbytes)
        return _series_rows(commit, var, rows, tiles)


def _series_rows(commit: Commit, var: str, rows: Array, tiles: list[measuring.Tiles]) -> Rows:
    variable = commit.variables[var]
    arrays = {name: rows[name] for name in rows.dtype.names or ()}
    arrays |= zip(TILE_COLUMNS, measuring.joined(tiles, rows.dtype), strict=True)
    series = Series("chunks", "", var, variable.dtype, variable.ndim)
    return series, {"commit": columns.repeated(commit.number, len(rows)), **arrays}


def _link_or_copy(source: str, target: str) -> None:
    try:
        disk.link(source, target)
    except PermissionError:  # Linux lets nobody link to another user's read-only file
        shutil.copyfile(source, target)
        disk.sync(target)


def _in_full_segments(found: Iterable[Rows]) -> Iterator[Rows]:
    waiting: dict[Series, list[dict[str, Array]]] = collections.defaultdict(list)
    counts: collections.Counter[Series] = collections.Counter()

    def joined(series: Series) -> Rows:
        pieces, counts[series] = waiting.pop(series), 0
        return series, {name: columns.concatenate([p[name] for p in pieces]) for name in pieces[0]}

    for series, arrays in found:
        # Queries take the rows of a segment to be in the order of their commits.
        if series in waiting and waiting[series][-1]["commit"][-1] > arrays["commit"][0]:
            yield joined(series)
        waiting[series].append(arrays)
        counts[series] += len(arrays["commit"])
        if counts[series] >= SEGMENT_ROWS:
            yield joined(series)
    yield from map(joined, list(waiting))


def _steps(commits: Iterable[Commit]) -> str:
    return _ranges(commit.step for commit in commits if commit.step is not None)


def _ranges(numbers: Iterable[int]) -> str:
    """Such as `1-4, 7`."""
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and number == runs[-1][1] + 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
