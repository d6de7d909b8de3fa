"""A relay's connections: to its source, and to the relays that the source names. To no others."""

import asyncio
import collections
import contextlib
import logging
import math
import socket
import time
from collections.abc import AsyncGenerator, Callable
from typing import Any

import httpx
import msgspec
from msgspec.structs import replace

from empress.core import wire
from empress.core.errors import EmpressError, Failure
from empress.remote import tokens
from empress.remote.link import Link
from empress.remote.relay.membership import REPORT_S, SOURCE, Aims, Placement, Report
from empress.remote.watches.frames import SILENCE_S, End, Frame, Splitter, Watching

_RETRY_S = 0.25
_PROBE_S = 2.0
_SAMPLES = 5

_log = logging.getLogger("empress")


class _Moved(Exception):
    pass


class Uplink:
    def __init__(self, source: Link, fan_out: int, aims: Aims | None) -> None:
        self.source = source
        self.http = httpx.AsyncClient(
            headers={"authorization": f"Bearer {source.token}", "accept-encoding": "identity"},
            verify=source.tls_context(),  # other relays may use TLS where the source does not
            timeout=httpx.Timeout(SILENCE_S, pool=None),
            limits=httpx.Limits(max_connections=None),
            trust_env=False,  # a proxy from the environment would see the token
        )
        self._fan_out, self._aims = fan_out, aims
        self._parent = SOURCE, source.url
        self._moved: asyncio.Future[None] | None = None
        self._lost: str | None = None
        self._samples_s: dict[str, collections.deque[float]] = {}
        self._is_placed = asyncio.Event()
        self._heard_at_s = time.monotonic()

    def has_source(self) -> bool:
        return time.monotonic() - self._heard_at_s < SILENCE_S

    async def keep_reporting(self, url: str, demand: Callable[[], dict[int, float]]) -> None:
        machine = socket.gethostname() if tokens.is_loopback(httpx.URL(url).host) else ""
        own, trouble = Report(url, machine, self._fan_out, self._aims), ""
        async with asyncio.TaskGroup() as probes:
            while True:
                lost, self._lost = self._lost, None
                report = replace(own, latencies_s=self._latencies(), demand=demand(), lost=lost)
                try:
                    placement = await self._report(report)
                    self._move(placement.parent[0], self._url(placement.parent[1]))
                    for name, peer in placement.probes:
                        probes.create_task(self._probe(name, self._url(peer)))
                    trouble, self._heard_at_s = "", time.monotonic()
                except (httpx.HTTPError, EmpressError, msgspec.DecodeError) as error:
                    if trouble != (trouble := f"{type(error).__name__}: {error}"):
                        _log.warning("cannot report to %s (%s)", self.source.url, trouble)
                self._is_placed.set()
                await asyncio.sleep(REPORT_S)

    async def _report(self, report: Report) -> Placement:
        url = f"{self.source.url}/v1/relays/report"
        response = await self.http.post(url, content=wire.encode(report))
        if response.status_code != 200:
            raise self.source._refusal(response)
        return wire.decode(response.content, Placement)

    def _url(self, url: str | None) -> str:
        return self.source.url if url is None else _link_to(self.source, url).url

    def _move(self, name: str, url: str) -> None:
        if (name, url) != self._parent:
            self._parent = name, url
            if self._moved is not None:
                self._moved.set_result(None)
            self._moved = None

    async def _probe(self, name: str, url: str) -> None:
        began_s = time.monotonic()
        with contextlib.suppress(httpx.HTTPError):
            await self.http.get(f"{url}/v1/ping", timeout=_PROBE_S)
        samples = self._samples_s.pop(name, collections.deque(maxlen=_SAMPLES))
        samples.append((time.monotonic() - began_s) / 2)
        self._samples_s[name] = samples
        if len(self._samples_s) > 256:  # relays that left long ago
            del self._samples_s[next(iter(self._samples_s))]

    def _latencies(self) -> dict[str, float]:
        """The best of a few, in whole milliseconds: noise should not move a relay."""
        return {name: math.ceil(1000 * min(s)) / 1000 for name, s in self._samples_s.items()}

    async def frames(self, asking: Callable[[], Watching]) -> AsyncGenerator[Frame, None]:
        """From whichever is the parent. `asking` says where the last connection had got to."""
        await self._is_placed.wait()
        while True:
            self._moved = moved = self._moved or asyncio.get_running_loop().create_future()
            (name, url), splitter = self._parent, Splitter()
            request = self.http.build_request(
                "POST", f"{url}/v1/watch", content=wire.encode(asking())
            )
            try:
                response = await _unless(moved, self.http.send(request, stream=True))
                async with contextlib.aclosing(response):
                    if response.status_code in (400, 413):
                        yield End(msgspec.json.decode(await response.aread(), type=Failure))
                    parts = response.raise_for_status().aiter_raw()
                    while (data := await _unless(moved, anext(parts, None))) is not None:
                        for frame in splitter.feed(data):
                            self._lost = None
                            yield frame
            except _Moved:
                continue
            except (httpx.HTTPError, msgspec.DecodeError):
                self._lost = name
            await asyncio.wait([moved], timeout=_RETRY_S)


def _link_to(link: Link, url: str) -> Link:
    """Raises unless the token may be sent there."""
    return Link.to(url, link.token, link.certificate)


async def _unless(moved: asyncio.Future[None], work: Any) -> Any:
    task = asyncio.ensure_future(work)
    try:
        await asyncio.wait([task, moved], return_when=asyncio.FIRST_COMPLETED)
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
    if task.cancelled():
        raise _Moved
    return task.result()
