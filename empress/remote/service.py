"""The HTTP service of one store: its routes. It only reads."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from empress.core import wire
from empress.core.errors import EmpressError, NotFoundError, UsageError
from empress.remote import bulk, tables, worker
from empress.remote.door import HEADERS, Door, Reply, checksum_of, unless_gone
from empress.remote.limits import Limits
from empress.remote.messages import ARROW, BINARY, CHECKSUM, Pin, Read, RefusedError, Text
from empress.remote.page import routes as page
from empress.remote.scheduler import Scheduler
from empress.remote.shelf import Shelf
from empress.remote.watches.serving import Watches
from empress.remote.workers import Workers

JSON = "application/json"

_BUFFERED_BYTES = 4 * 2**20  # a shorter answer frees its worker before the client reads it


class Service:
    def __init__(self, path: str, token: str, limits: Limits) -> None:
        self.shelf = Shelf(path)
        self.door = Door(token, limits, path)
        self._limits = limits
        self.scheduler = Scheduler(limits.running, premium_first=limits.premium_first)
        self._workers = Workers(worker.__name__, path, limits)
        self._watches = Watches(path, self.door, self.scheduler, limits)

    def application(self) -> Starlette:
        guarded = self.door.guarded
        routes = [
            Route("/v1/catalog", guarded(self._catalog), methods=["GET"]),
            Route("/v1/states", guarded(self._states), methods=["GET"]),
            Route("/v1/manifest", guarded(self._manifest), methods=["GET"]),
            Route("/v1/file", guarded(self._file), methods=["GET"]),
            Route("/v1/record", guarded(self._record), methods=["POST"]),
            Route("/v1/ask", guarded(self._ask), methods=["POST"]),
            Route("/v1/query", guarded(self._query), methods=["POST"]),
            Route("/v1/read", guarded(self._read), methods=["POST"]),
            *self._watches.routes(),
            *page.routes(self),
            Route("/{other:path}", guarded(_no_such_route)),
        ]
        return Starlette(routes=routes, lifespan=self._lifespan)

    @contextlib.asynccontextmanager
    async def _lifespan(self, application: Starlette) -> AsyncIterator[None]:
        await self._workers.start()
        yield
        await self._workers.stop()
        await self._watches.stop()

    async def in_thread(self, work: Callable[[], Any], *, premium: bool = True) -> Any:
        """For work whose size is bounded, whatever the client asks."""
        async with self.scheduler.turn(premium=premium):
            return await asyncio.to_thread(work)

    async def in_worker(self, request: Request, asked: bytes, media_type: str) -> Reply:
        frames = self._workers.answer(asked)

        async def beginning() -> tuple[list[bytes], bool]:
            found, size_bytes = [], 0
            async with self.scheduler.turn(premium=True):
                async for frame in frames:
                    found.append(frame)
                    if (size_bytes := size_bytes + len(frame)) > _BUFFERED_BYTES:
                        return found, False
            return found, True

        found, is_complete = await unless_gone(request, beginning())
        if is_complete:
            return Reply(media_type, found)
        if not self._workers.can_spare_one:
            await frames.aclose()
            raise RefusedError("the server is sending too many long answers; try again", 503)
        rest = self._with_trailer(frames)
        await anext(rest)  # only a generator that has begun cleans up when it is closed
        return Reply(media_type, found, rest)

    async def _with_trailer(
        self, frames: AsyncGenerator[bytes, None]
    ) -> AsyncGenerator[bytes, None]:
        """The status has gone out, so a failure from here on is the last table of the stream."""
        async with contextlib.aclosing(frames):
            yield b""
            try:
                async for frame in frames:
                    yield frame
            except EmpressError as error:
                yield tables.encode({}, {"failure": msgspec.to_builtins(self.door.failure(error))})

    async def _catalog(self, request: Request) -> Reply:
        return Reply(JSON, [msgspec.json.encode(await self.in_thread(self.shelf.catalog))])

    async def _states(self, request: Request) -> Reply:
        run = request.query_params.get("run")
        return Reply(BINARY, [await self.in_thread(lambda: wire.encode(self.shelf.states(run)))])

    async def _record(self, request: Request) -> Reply:
        pin, number = wire.decode(await self.door.body(request), tuple[Pin, int])
        if not 0 < number <= pin.head:
            raise UsageError(f'run "{pin.run}" has no record {number}')
        found = await self.in_thread(lambda: self.shelf.snapshot(pin).log.records(number, number))
        return Reply(BINARY, [wire.encode(found[0])])

    async def _manifest(self, request: Request) -> Reply:
        run = _parameter(request, "run")
        return Reply(BINARY, [wire.encode(await self.in_thread(lambda: self.shelf.manifest(run)))])

    async def _ask(self, request: Request) -> Reply:
        return await self.in_worker(request, await self.door.body(request), ARROW)

    async def _query(self, request: Request) -> Reply:
        asked = msgspec.json.decode(await self.door.body(request), type=Text)
        try:
            data = wire.encode(asked)
        except OverflowError:
            raise UsageError("an integer in the request does not fit 64 bits") from None
        return await self.in_worker(request, data, JSON if asked.format == "json" else ARROW)

    async def _read(self, request: Request) -> Any:
        asked = wire.decode(await self.door.body(request), Read)
        return await self._bulk(
            request, lambda: bulk.boxes(self.shelf, asked, self._limits.query_s)
        )

    async def _file(self, request: Request) -> Any:
        run, name = _parameter(request, "run"), _parameter(request, "name")
        offset = msgspec.convert(request.query_params.get("offset", "0"), int, strict=False)
        return await self._bulk(request, lambda: bulk.file_piece(self.shelf, run, name, offset))

    async def _bulk(self, request: Request, work: Callable[[], list[Any]]) -> Any:
        """A client that resumes sends the checksum of what it has. If right, it gets nothing."""

        def checksummed() -> tuple[list[Any], str]:
            buffers = work()
            return buffers, checksum_of(buffers)

        buffers, checksum = await self.in_thread(checksummed, premium=False)
        if request.headers.get(CHECKSUM) == checksum:
            return Response(status_code=304, headers=HEADERS)
        return Reply(BINARY, buffers, headers={CHECKSUM: checksum})


async def _no_such_route(request: Request) -> Any:
    raise NotFoundError(f"there is no {request.method} for this path; see /v1/catalog")


def _parameter(request: Request, name: str) -> str:
    if name not in request.query_params:
        raise UsageError(f"the request needs ?{name}=...")
    return request.query_params[name]
