"""Finding which rows of a damaged catalog can still be trusted, and handing them out."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from empress.core.columns import Array
from empress.core.errors import DamagedError
from empress.storage import compaction, disk, salvage
from empress.storage.layout import RunFolder
from empress.storage.log import entries
from empress.storage.records import Commit
from empress.storage.schema import TILE_COLUMNS, Series, tile_offsets
from empress.storage.shard import Shard
from empress.storage.snapshot import shard_identity
from empress.storage.state import RunState

Rows = tuple[Series, dict[str, Array]]


class Survey:
    """Reads every span and shard once. `recovered` commits do not know their shards."""

    def __init__(
        self, folder: RunFolder, state: RunState, commits: Mapping[int, Commit], recovered: set[int]
    ) -> None:
        self.is_damaged = False
        self.lacking_chunks: set[tuple[int, str]] = set()  # by commit and variable
        self.lacking_tags: set[int] = set()
        self.tag_types: dict[str, Any] = {}  # of the tags that have not been deleted
        self._state, self._commits = state, commits
        self._shards: list[tuple[Shard, int | None]] = []
        self._with_rows: set[int] = set()
        merged = self._survey_spans(folder)
        names = salvage.files_by_transaction(folder.shards)
        for number, commit in commits.items():
            own = [f"{folder.shards}/{name}" for name in names.get(commit.tx, ())]
            if number in recovered:
                self._lose(number)
                if number not in self._with_rows:
                    self._survey_shards(commit, own)
            elif commit.shards and (
                number not in merged or (compaction.stays(commit) and state.needs_shards(commit))
            ):
                self._survey_shards(commit, own)

    def _survey_spans(self, folder: RunFolder) -> set[int]:
        """Returns the numbers that are in a span whose segments can be listed."""
        merged: set[int] = set()
        for first, last, name in entries(disk.names_in(folder.log)):
            if last and first not in merged:
                numbers = range(first, last + 1)
                if self._survey(f"{folder.log}/{name}", None, numbers):
                    merged.update(numbers)
        return merged

    def _survey_shards(self, commit: Commit, paths: list[str]) -> None:
        numbers = range(commit.number, commit.number + 1)
        opened = [self._survey(path, commit.number, numbers) for path in paths]
        if not all(opened) or len(paths) < len(commit.shards):
            self._lose(commit.number)

    def _survey(self, path: str, commit: int | None, numbers: range) -> bool:
        try:
            shard = Shard(path, shard_identity(self._state, path.rpartition("/")[2]))
            shard.segments  # noqa: B018
        except DamagedError:
            self.is_damaged = True
            return False
        try:
            shard.check_attachments()
        except DamagedError:
            self.is_damaged = True
        self._shards.append((shard, commit))
        for segment, arrays in salvage.readable_rows(shard, commit):
            series = segment.series
            if arrays is not None:
                self._note(series, arrays["commit"])
                continue
            self.is_damaged = True
            if series.kind == "tags":
                self.lacking_tags.update(numbers)
            else:
                first, last = segment.first_commit or numbers[0], segment.last_commit or numbers[-1]
                self.lacking_chunks.update((n, series.var) for n in range(first, last + 1))
        return True

    def _note(self, series: Series, commits: Array) -> None:
        self._with_rows.update(np.unique(commits).tolist())
        if series.kind == "tags" and commits.max() >= self._state.floor("", series.name):
            self.tag_types[series.name] = series.type

    def _lose(self, number: int) -> None:
        self.is_damaged = True
        self.lacking_tags.add(number)
        self.lacking_chunks.update((number, var) for var in self._commits[number].variables)

    def sound_rows(self, commits: Iterable[Commit]) -> Iterator[Rows]:
        """Every tag that can be read, and the chunks of these commits' variables that lack none."""
        wanted: dict[str, list[int]] = {}
        for commit in commits:
            for var in commit.variables:
                if (commit.number, var) not in self.lacking_chunks:
                    wanted.setdefault(var, []).append(commit.number)
        for source in self._shards:
            for segment, arrays in salvage.readable_rows(*source):
                if arrays is None:
                    continue
                series = segment.series
                if series.kind == "tags":
                    yield series, arrays
                elif (chosen := np.isin(arrays["commit"], wanted.get(series.var, []))).any():
                    yield series, _only(arrays, chosen)


def _only(chunks: dict[str, Array], chosen: Array) -> dict[str, Array]:
    tiles = np.repeat(chosen, np.diff(tile_offsets(chunks["size"], chunks["tile"])))
    return {k: column[tiles if k in TILE_COLUMNS else chosen] for k, column in chunks.items()}
