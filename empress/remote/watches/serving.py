"""The service's side of a watch. Its event loop only waits and sends: workers find the events."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator

from starlette.requests import Request
from starlette.routing import Route

from empress.core import wire
from empress.core.errors import EmpressError
from empress.remote.door import Door, Reply, unless_gone
from empress.remote.limits import Limits
from empress.remote.messages import BINARY
from empress.remote.relay.registry import Registry
from empress.remote.scheduler import Scheduler
from empress.remote.watches import beating, worker
from empress.remote.watches.frames import End, Frame, Profile, Record, Splitter, Watching
from empress.remote.watches.heads import Lookout, start
from empress.remote.workers import Workers


class Watches:
    def __init__(self, path: str, door: Door, scheduler: Scheduler, limits: Limits) -> None:
        self._path, self._door, self._scheduler = path, door, scheduler
        self._workers = Workers(worker.__name__, path, limits)
        self._free_workers = asyncio.Semaphore(min(limits.running, limits.workers))
        self._lookout = Lookout(path)
        self._registry = Registry(door)

    def routes(self) -> list[Route]:
        return [
            Route("/v1/watch/start", self._door.guarded(self._start), methods=["POST"]),
            Route("/v1/watch", self._door.guarded(self._watch, "watches"), methods=["POST"]),
            *self._registry.routes(),
        ]

    async def stop(self) -> None:
        await self._workers.stop()

    async def _start(self, request: Request) -> Reply:
        """SQL comes along to be checked here: even over empty tables, it can run for ever."""
        run, sql = wire.decode(await self._door.body(request), tuple[str | None, Profile | None])
        if sql is not None:
            _, error = await unless_gone(request, self._take(worker.Turn(sql, None)))
            if error is not None:
                raise error
        return Reply(BINARY, [wire.encode(await asyncio.to_thread(start, self._path, run))])

    async def _watch(self, request: Request) -> Reply:
        asked = wire.decode(await self._door.body(request), Watching)
        return beating.reply(self._frames(asked), asked.beat_s)

    async def _frames(self, asked: Watching) -> AsyncGenerator[Frame, None]:
        position, run = dict(asked.position), asked.profile.run
        with self._lookout.in_use():
            while True:
                view = self._lookout.view(run)  # first, so that no later record is slept through
                frames, error = await self._take(worker.Turn(asked.profile, position))
                for frame in frames:
                    yield frame
                    if isinstance(frame, End):
                        return
                    if isinstance(frame, Record):
                        position[frame.run] = frame.mark
                if error is not None:  # the status has gone out already
                    yield End(self._door.failure(error))
                    return
                if not frames:
                    await self._lookout.change(run, view)

    async def _take(self, turn: worker.Turn) -> tuple[list[Frame], EmpressError | None]:
        """Gathered whole, so that a slow client holds no worker. Events before an error count."""
        frames: list[Frame] = []
        splitter = Splitter()
        async with self._free_workers, self._scheduler.turn(premium=True):
            try:
                async with contextlib.aclosing(self._workers.answer(wire.encode(turn))) as answer:
                    async for data in answer:
                        frames += splitter.feed(data)
            except EmpressError as error:
                return frames, error
        return frames, None
