"""The newest record of each run. One look at the store serves all who wait."""

import asyncio
import contextlib
import time
from collections.abc import Iterator

from empress.core.errors import EmpressError
from empress.live.follow import Follower
from empress.remote.watches.frames import Mark, Position, Start
from empress.storage import layout
from empress.storage.log import Log

_PAUSE_S = 0.02
_PAUSE_PER_LOOK = 10


def look(path: str, run: str | None, known: Position | None = None) -> Start:
    """No record is read for a run whose head is `known`."""
    follower, heads = Follower(path, run, None), {}
    folders = layout.list_runs(path)
    for name, seq in follower.cursor.items():
        mark = (known or {}).get(name, Mark())
        if mark.seq != seq and name in folders:
            mark = Mark(seq, Log(folders[name]).records(seq, seq)[0].run if seq else "")
        heads[name] = mark
    return Start(follower.run, heads)


def start(path: str, run: str | None) -> Start:
    found = look(path, run)
    if found.run is None:
        return found
    cursor = {name: mark.seq for name, mark in found.heads.items()}
    snapshot = Follower(path, found.run, cursor).snapshot(found.run)
    return Start(found.run, found.heads, snapshot is not None and snapshot.state.writer is None)


class Lookout:
    def __init__(self, path: str) -> None:
        self._path = path
        self._heads: Position = {}
        self._changed = asyncio.Condition()
        self._users = 0
        self._task: asyncio.Task[None] | None = None

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """A store that nobody watches is left alone."""
        self._users += 1
        self._task = self._task or asyncio.create_task(self._keep_looking())
        try:
            yield
        finally:
            self._users -= 1
            if not self._users and self._task is not None:
                self._task.cancel()
                self._task = None

    def view(self, run: str | None) -> object:
        return self._heads if run is None else self._heads.get(run)

    async def change(self, run: str | None, view: object) -> None:
        async with self._changed:
            await self._changed.wait_for(lambda: self.view(run) != view)

    async def _keep_looking(self) -> None:
        while True:
            began_s = time.monotonic()
            try:
                heads = (await asyncio.to_thread(look, self._path, None, self._heads)).heads
            except (EmpressError, OSError):
                # Wake everyone: each finds out whether the trouble is in a run of its own.
                heads = {run: Mark(-1, str(began_s)) for run in ("", *self._heads)}
                await asyncio.sleep(1)
            if heads != self._heads:
                async with self._changed:
                    self._heads = heads
                    self._changed.notify_all()
            await asyncio.sleep(min(1, _PAUSE_S + _PAUSE_PER_LOOK * (time.monotonic() - began_s)))
