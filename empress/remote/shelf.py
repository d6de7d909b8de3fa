"""The service's view of its store. Clients name runs and records, and never paths."""

import functools
import os
from typing import Any

from empress.core.errors import NotFoundError, StorageError, UsageError, unknown
from empress.query.correlation import correlation_keys
from empress.query.reader import FileReader
from empress.query.sql_tables import TABLES
from empress.remote.messages import Manifest, Pin
from empress.storage import disk, layout
from empress.storage.log import Log, Span, entries
from empress.storage.records import Commit
from empress.storage.snapshot import Snapshot
from empress.storage.state import RunState


class Shelf:
    def __init__(self, path: str) -> None:
        self.path = path
        self.reader = functools.lru_cache(maxsize=4)(self._reader)
        self.snapshot = functools.lru_cache(maxsize=64)(self._snapshot)

    def newest(self, run: str | None = None) -> list[Snapshot]:
        if run is None:
            reader = FileReader.open(self.path)
            return [reader.snapshot(name) for name in reader.names()]
        log = Log(self._folder(run))
        if not (state := log.load()).head or state.is_deleted:
            raise unknown("run", run, FileReader.open(self.path).names())
        return [Snapshot(log, state)]

    def states(self, run: str | None = None) -> dict[str, RunState]:
        """Among many, a damaged run is blank, so that it does not keep a client from the rest."""
        if run is not None:
            return {run: self.newest(run)[0].state}
        reader, found = FileReader.open(self.path), {}
        for name in reader.names():
            try:
                found[name] = reader.snapshot(name).state
            except StorageError:
                found[name] = RunState()
        return found

    def pins(self, run: str | None = None) -> tuple[Pin, ...]:
        return tuple(Pin(s.name, s.state.run, s.state.head) for s in self.newest(run))

    def _reader(self, pins: tuple[Pin, ...]) -> FileReader:
        reader = FileReader(self.path)
        for pin in pins:
            reader.adopt(self.snapshot(pin))
        return reader

    def _snapshot(self, pin: Pin) -> Snapshot:
        log = Log(self._folder(pin.run))
        state = log.load(pin.head) if 0 < pin.head <= log.listing().head else None
        if state is None or state.run != pin.identity:
            raise NotFoundError(f'run "{pin.run}" has been replaced; open the store again')
        return Snapshot(log, state)

    def _folder(self, run: str) -> layout.RunFolder:
        if run and (folder := layout.run_folder(self.path, run)).exists():
            return folder  # every piece of every file comes by here, so list nothing
        folders = layout.list_runs(self.path)
        if run not in folders:
            raise unknown("run", run, folders)
        return folders[run]

    def catalog(self) -> dict[str, Any]:
        return {
            "format": layout.FORMAT,
            "runs": [_described(snapshot) for snapshot in self.newest()],
            "tables": {name: list(table) for name, table in TABLES.items()},
        }

    def manifest(self, run: str) -> Manifest:
        """Data first and the log last, as a job writes them."""
        while True:
            (snapshot,) = self.newest(run)
            manifest = self._manifest(snapshot)
            if snapshot.merged <= snapshot.state.head:  # or a new span has commits that it lacks
                return manifest

    def _manifest(self, snapshot: Snapshot) -> Manifest:
        run, log, state = snapshot.name, snapshot.log, snapshot.state
        records = log.records(1, state.head)
        commits = [r for r in records if isinstance(r, Commit) and state.needs_data(r)]
        if any(commit.indexed for commit in commits):
            raise UsageError(
                f'run "{run}" is indexed: its values are in files outside the store; to copy them '
                'into an ordinary run, pull with a filter such as steps=slice(None) or --steps ":"'
            )

        def is_loose(file: Any) -> bool:
            return bool(file.commit > snapshot.merged)  # compaction will want it, live or not

        def catalog_files() -> dict[str, int]:
            files = [
                f
                for f in snapshot.files(1, state.head)
                if snapshot.shows(f, hidden=True) or is_loose(f)
            ]
            names = [f"shards/{f.name}" for f in files if not isinstance(f, Span)]
            names += [f"log/{f.name}" for f in files if isinstance(f, Span)]
            names += [f"log/{n:012d}.json" for n in range(snapshot.merged + 1, state.head + 1)]
            with disk.failing_to("list", log.folder.path):
                return {name: os.path.getsize(f"{log.folder.path}/{name}") for name in names}

        data = {
            f"data/{layout.data_name(commit.tx, writer)}": size_bytes
            for commit in commits
            for writer, size_bytes in commit.files.items()
        }
        return Manifest(Pin(run, state.run, state.head), data | snapshot.steadily(catalog_files))

    def file(self, run: str, name: str) -> str:
        """The path of a file that a manifest can name."""
        folder = os.path.realpath(self._folder(run).path)
        path = os.path.realpath(f"{folder}/{name}") if is_run_file(name) else ""
        if not path.startswith(folder + os.sep):
            raise UsageError(f'"{name}" is not a file inside run "{run}"')
        return path


def is_run_file(name: str) -> bool:
    folder, _, base = name.partition("/")
    if folder == "log":
        return bool(entries([base]))
    return folder in ("data", "shards") and layout.transaction_of(base) is not None


def _described(snapshot: Snapshot) -> dict[str, Any]:
    state = snapshot.state
    return {
        "run": snapshot.name,
        "seq": state.head,
        "state": "open" if state.writer else "closed",
        "steps": len(state.steps),
        "last_step": state.last_step(),
        "variables": {
            var: {
                "dtype": v.dtype,
                "shape": v.shape,
                "ndim": v.ndim,
                "units": getattr(state.definitions.get(var), "units", None),
            }
            for var, v in snapshot.variables.items()
        },
        "tag_types": state.tag_types,
        "keys": correlation_keys(snapshot.params),
    }
