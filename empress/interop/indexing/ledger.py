"""Which files a run has indexed, as its log tells, and whether they are still the same."""

from collections.abc import Iterator, Mapping

from empress.core.errors import DamagedError
from empress.query import read
from empress.query.verify import locations
from empress.storage import compaction, layout
from empress.storage.foreign import Indexed, Links, Original
from empress.storage.log import Log
from empress.storage.records import Commit, Supersede
from empress.storage.schema import stored_columns
from empress.storage.snapshot import Snapshot
from empress.storage.state import RunState


class Ledger:
    """`steps` has the indexed steps in order, by commit.

    Steps deleted from the end are forgotten, so that their files are indexed again. Those deleted
    from the middle are remembered, or their files would come back out of order.
    """

    def __init__(self, log: Log) -> None:
        self.state = RunState()
        self.steps: dict[int, tuple[Commit, Indexed]] = {}
        self._log, self._folder = log, log.folder.path
        self._deleted: set[int] = set()
        self.catch_up()

    def catch_up(self) -> None:
        for record in self._log.catch_up(self.state):
            if isinstance(record, Commit) and record.indexed and record.step is not None:
                self.steps[record.number] = record, record.indexed
            elif isinstance(record, Supersede):
                self._deleted.update(self.steps if record.everything else record.deleted)
                while self.steps and next(reversed(self.steps)) in self._deleted:
                    self.steps.popitem()

    def resolved(self, recorded: Original) -> Original:
        return recorded.resolved(self._folder, self.state.links)

    def by_path(self) -> dict[str, list[Commit]]:
        """The steps of each file that was named for indexing."""
        found: dict[str, list[Commit]] = {}
        for commit, indexed in self.steps.values():
            found.setdefault(self.resolved(indexed.files[0]).location, []).append(commit)
        return found

    def users(self) -> dict[Original, list[Commit]]:
        """Each file as it was recorded, with the steps that still read from it."""
        found: dict[Original, list[Commit]] = {}
        for commit, indexed in self.steps.values():
            for file in indexed.files if self.state.holds(commit.number) else ():
                found.setdefault(file, []).append(commit)
        return found

    def check_values(self, recorded: Original, commits: list[Commit], moved: Links) -> None:
        """Raise unless each chunk from a file has its checksum, with some files `moved`."""
        for commit in commits:
            for _ in read.read_chunks(
                self._chunks(recorded, commit, {**self.state.links, **moved})
            ):
                pass

    def has_values(self, recorded: Original, commits: list[Commit], moved: Links) -> bool:
        try:
            self.check_values(recorded, commits, moved)
        except DamagedError:
            return False
        return True

    def _chunks(self, recorded: Original, commit: Commit, links: Links) -> Iterator[read.Location]:
        assert commit.indexed is not None
        indexed, snapshot = commit.indexed, Snapshot(self._log, self.state)
        catalog = snapshot.catalog_of(snapshot.files(commit.number, commit.number))
        for var, field in indexed.fields.items():
            if recorded not in [indexed.files[n] for n in field.files]:
                continue
            for series in catalog.series("chunks", None, var):
                for batch in catalog.batches(series):
                    if (own := batch.stored("commit") == commit.number).any():
                        rows = {name: batch.stored(name)[own] for name in stored_columns(series)}
                        yield from locations(
                            self._log.folder, commit, var, series.type, rows, links
                        )

    def seen_from_run(self, file: Original) -> Original:
        return file.seen_from(self._folder)

    def link(self, moved: Mapping[str, Original]) -> None:
        """Record where files are now. Like an analyst's tag, this stops no job."""
        if moved:
            tx = layout.transaction_name(layout.new_job("analyst"), 1)
            self._log.append(self.state.copy(), Commit(tx=tx, links=dict(moved)))
            compaction.compact_if_possible(self._log)
            self.catch_up()
