"""Where a named watch has got to. That is kept with its user, who may only read the store."""

import os
from typing import Any
from urllib.parse import quote

import msgspec
import xxhash

from empress.core.errors import DamagedError, UsageError
from empress.live.follow import Cursor
from empress.storage import disk, layout
from empress.storage.log import Log

_MAX_NAME = 200


class _Saved(msgspec.Struct):
    store: str
    query: str
    cursor: Cursor
    identities: dict[str, str]  # tell each run from a later one of the same name


class Place:
    """`query` says what is watched: one name for two queries would lose the events of both."""

    def __init__(self, store: str, name: str, query: str, folder: Any = None) -> None:
        if not isinstance(name, str) or not 0 < len(quote(name, safe="")) <= _MAX_NAME:
            raise UsageError(f"a watch is named by a short text, not by {name!r}")
        if folder is None:
            state = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
            folder = os.environ.get("EMPRESS_STATE_DIR") or f"{state}/empress"
        self._folder = os.path.join(layout.store_path(folder), "watches")
        digest = xxhash.xxh3_64_hexdigest(os.fsencode(store))
        self.path = f"{self._folder}/{quote(name, safe='')}-{digest}.json"
        self._store, self._name, self._query = store, name, query

    def load(self) -> tuple[Cursor, dict[str, str]] | None:
        """The cursor, and the identities of its runs. A run that was made anew begins again."""
        with disk.failing_to("read", self.path):
            try:
                with open(self.path, "rb") as file:
                    saved = msgspec.json.decode(file.read(), type=_Saved)
            except FileNotFoundError:
                return None
            except msgspec.DecodeError as error:
                raise DamagedError(
                    f"{self.path} is damaged: {error}; remove it, and the watch begins again"
                ) from None
        if saved.query != self._query:
            raise UsageError(
                f'the watch "{self._name}" is for {saved.query}; '
                f"choose another name, or remove {self.path} to begin again"
            )
        now = self.identities(saved.cursor)
        cursor = {
            run: number
            for run, number in saved.cursor.items()
            if run not in now or saved.identities.get(run, now[run]) == now[run]
        }
        return cursor, saved.identities | now

    def identities(self, cursor: Cursor) -> dict[str, str]:
        logs = {run: Log(f) for run, f in layout.list_runs(self._store).items() if run in cursor}
        return {run: log.records(1, 1)[0].run for run, log in logs.items() if log.listing().head}

    def save(self, cursor: Cursor, identities: dict[str, str]) -> None:
        """After a crash, the old place or the new one is there. Either misses nothing."""
        store = self._store.encode(errors="backslashreplace").decode()
        data = msgspec.json.encode(_Saved(store, self._query, cursor, identities))
        with disk.failing_to("write", self.path):
            if not os.path.isdir(self._folder):
                disk.make_folders(self._folder)
            with disk.staged(self._folder, data + b"\n") as temporary:
                os.replace(temporary, self.path)
            disk.sync(self._folder)
