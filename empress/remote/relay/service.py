"""A relay's routes. It serves watches itself, and passes any other request on to the source."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, AsyncIterator, Hashable, Mapping
from dataclasses import dataclass, field

import httpx
import xxhash
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from empress.core import wire
from empress.core.errors import UsageError
from empress.remote.door import HEADERS, Door, Reply, unless_gone
from empress.remote.limits import Limits
from empress.remote.messages import BINARY, CHECKSUM, RefusedError
from empress.remote.relay.feed import Reader
from empress.remote.relay.membership import REPORT_S
from empress.remote.relay.profiles import Profiles
from empress.remote.relay.registry import ping
from empress.remote.relay.topic import Topic
from empress.remote.relay.uplink import Uplink
from empress.remote.watches import beating
from empress.remote.watches.frames import Frame, Record, Watching

_PASSED_ON_S = 600.0  # the source has its own limit for a query


@dataclass(eq=False)
class _Meter:
    topic: int
    began_s: float = field(default_factory=time.monotonic)
    size_bytes: int = 0


class Relay:
    def __init__(self, uplink: Uplink, profiles: Profiles, limits: Limits) -> None:
        self._uplink, self._profiles = uplink, profiles
        self._door = Door(uplink.source.token, limits)
        self._max_feed_bytes = limits.memory_bytes // limits.watches
        self._topics: dict[Hashable, Topic] = {}
        self._meters: set[_Meter] = set()
        self._tasks: list[asyncio.Task[None]] = []

    def application(self) -> Starlette:
        guarded = self._door.guarded
        routes = [
            Route("/v1/ping", guarded(ping), methods=["GET"]),
            Route("/v1/watch", guarded(self._watch, "watches"), methods=["POST"]),
            Route("/v1/relays{other:path}", guarded(self._not_the_source)),
            Route("/{other:path}", guarded(self._pass_on), methods=["GET", "POST"]),
        ]
        return Starlette(routes=routes, lifespan=self._lifespan)

    def join(self, url: str) -> None:
        """Called in the event loop, once others can connect at `url`."""
        self._tasks.append(asyncio.create_task(self._uplink.keep_reporting(url, self._demand)))

    @contextlib.asynccontextmanager
    async def _lifespan(self, application: Starlette) -> AsyncIterator[None]:
        self._tasks.append(asyncio.create_task(self._keep_tidy()))
        yield
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        await self._uplink.http.aclose()

    async def _keep_tidy(self) -> None:
        while True:
            await asyncio.sleep(REPORT_S)
            self._topics = {key: topic for key, topic in self._topics.items() if topic.tidy()}

    def _demand(self) -> dict[int, float]:
        now_s, demand = time.monotonic(), dict[int, float]()
        for meter in self._meters:
            rate = meter.size_bytes / max(now_s - meter.began_s, REPORT_S)
            demand[meter.topic] = max(rate, demand.get(meter.topic, 0.0))
        return demand

    async def _watch(self, request: Request) -> Reply:
        asked = wire.decode(await self._door.body(request), Watching)
        if not self._uplink.has_source():
            raise RefusedError(f"the relay has lost its source, {self._uplink.source.url}", 503)
        return beating.reply(self._frames(asked), asked.beat_s, self._uplink.has_source)

    async def _frames(self, asked: Watching) -> AsyncGenerator[Frame, None]:
        key = self._profiles.topic(asked.profile)
        if key not in self._topics:
            self._topics[key] = Topic(self._profiles, self._uplink.frames, self._max_feed_bytes)
        meter = _Meter(xxhash.xxh32_intdigest(repr(key).encode()))
        if not asked.by_relay:  # a relay reports its own, which moves with it
            self._meters.add(meter)
        reader = Reader(asked.profile, dict(asked.position), asked.heads)
        try:
            async with contextlib.aclosing(self._topics[key].frames(reader)) as frames:
                async for frame in frames:
                    if isinstance(frame, Record):
                        meter.size_bytes += sum(map(len, frame.events))
                    yield frame
        finally:
            self._meters.discard(meter)

    async def _not_the_source(self, request: Request) -> Reply:
        raise UsageError(f"this is a relay; its tree is kept by {self._uplink.source.url}")

    async def _pass_on(self, request: Request) -> Reply | Response:
        http, source = self._uplink.http, self._uplink.source.url
        url = httpx.URL(source)
        query = request.scope["query_string"]
        path = url.raw_path.rstrip(b"/") + request.scope["raw_path"] + (query and b"?" + query)
        try:
            passed = http.build_request(
                request.method,
                url.copy_with(raw_path=path),  # only the path is the client's: never the host
                content=await self._door.body(request),
                headers=_only(request.headers, CHECKSUM),
                timeout=_PASSED_ON_S,
            )
            response = await unless_gone(request, http.send(passed, stream=True))
            media_type = response.headers.get("content-type", BINARY)
            if response.status_code != 200:
                return Response(await response.aread(), response.status_code, HEADERS, media_type)
        except httpx.InvalidURL as error:
            raise UsageError(f"the request cannot be read: {error}") from None
        except httpx.HTTPError as error:
            raise RefusedError(f"the relay cannot reach {source}: {error}", 503) from None
        headers = _only(response.headers, CHECKSUM, "content-length")
        return Reply(media_type, [], _body(response), headers)


def _only(headers: Mapping[str, str], *names: str) -> dict[str, str]:
    return {name: headers[name] for name in names if name in headers}


async def _body(response: httpx.Response) -> AsyncGenerator[bytes, None]:
    async with contextlib.aclosing(response):
        async for data in response.aiter_raw():
            yield data
