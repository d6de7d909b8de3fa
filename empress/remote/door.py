"""Who gets in, and for how long: the token, the limits, and the form of a refusal."""

import asyncio
import contextlib
import hmac
import logging
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator, Mapping
from typing import Any

import msgspec
import xxhash
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from uvicorn.protocols.http.h11_impl import H11Protocol

from empress.core.errors import EmpressError, Failure, NotFoundError, StorageError, UsageError
from empress.remote.limits import Limits
from empress.remote.messages import CHECKSUM, RefusedError

HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}

_SEND_BYTES = 2**18
_UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)
_NAME_OR_FOLDERS = re.compile(r"""("[^"]*")|(?<![^\s'`(])(?:file://)?/(?:[^/\n"`:;]+/)+""")


class Door:
    def __init__(self, token: str, limits: Limits, store: str = "") -> None:
        self._store = store
        self._in_store = re.compile(rf"(?<![\w/]){re.escape(store)}(?![\w.-])")
        self._expected = f"Bearer {token}".encode()
        self._limits = limits
        self._inside = {"requests": 0, "watches": 0}

    def has_token(self, request: Request) -> bool:
        given = request.headers.get("authorization", "").encode("latin-1")
        return hmac.compare_digest(given, self._expected)

    def guarded(self, handler: Callable[[Request], Awaitable[Any]], kind: str = "requests") -> Any:
        """An ASGI application, counted against the limit of its `kind` until it has replied."""
        door = self

        class Guarded:
            async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
                request = Request(scope, receive)
                # Only a server that is stopping cancels, and that deserves no traceback.
                with contextlib.ExitStack() as stack, contextlib.suppress(asyncio.CancelledError):
                    try:
                        stack.enter_context(door._admitted(request, kind))
                        response = await handler(request)
                    except ClientDisconnect:
                        return
                    except asyncio.CancelledError:
                        response = door._refusal(RefusedError("the server is stopping", 503))
                    except Exception as error:
                        response = door._refusal(error)
                    await response(scope, receive, send)

        return Guarded()

    @contextlib.contextmanager
    def _admitted(self, request: Request, kind: str) -> Iterator[None]:
        if not self.has_token(request):
            raise RefusedError(
                "the token is missing or wrong; it is in the server's token file", 401
            )
        if self._inside[kind] >= (limit := getattr(self._limits, kind)):
            raise RefusedError(f"the server is at its limit of {limit} {kind}; try again", 503)
        self._inside[kind] += 1
        try:
            yield
        finally:
            self._inside[kind] -= 1

    async def body(self, request: Request) -> bytes:
        data, limit = bytearray(), self._limits.request_bytes
        try:
            async with asyncio.timeout(self._limits.stall_s):
                async for part in request.stream():
                    data += part
                    if len(data) > limit:
                        raise RefusedError(f"the request is over the limit of {limit} bytes")
        except TimeoutError:
            raise RefusedError("the request did not arrive in time", 408) from None
        return bytes(data)

    def failure(self, error: EmpressError) -> Failure:
        """An error as a client may see it: without the places of the server's files."""
        told = Failure.of(error)
        message = self._in_store.sub("STORE", told.message) if self._store else told.message
        if isinstance(error, StorageError):  # it may name an indexed file, or an archive
            message = _NAME_OR_FOLDERS.sub(lambda found: found[1] or ".../", message)
        return Failure(told.kind, message)

    def _refusal(self, error: Exception) -> Response:
        if isinstance(error, _UNREADABLE):
            error = UsageError(f"the request cannot be read: {error}")
        if not isinstance(error, EmpressError):
            logging.getLogger("empress").error("a request failed", exc_info=error)
            error = RefusedError(f"the server failed ({type(error).__name__}); see its log", 500)
        status = _status(error)
        headers = HEADERS | ({"www-authenticate": "Bearer"} if status == 401 else {})
        body = msgspec.json.encode(self.failure(error))
        return Response(body, status, headers, "application/json")


def _status(error: EmpressError) -> int:
    if isinstance(error, RefusedError):
        return error.status
    if isinstance(error, NotFoundError):
        return 404
    return 500 if isinstance(error, StorageError) else 400


def checksum_of(buffers: Iterable[Any]) -> str:
    digest = xxhash.xxh3_64()
    for data in buffers:
        digest.update(data)
    return digest.hexdigest()


async def unless_gone(request: Request, work: Awaitable[Any]) -> Any:
    """Stop working for a client that has hung up. Its request's body must have been read."""

    async def gone() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    tasks = [asyncio.ensure_future(work), asyncio.ensure_future(gone())]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    if tasks[0].cancelled():
        raise ClientDisconnect
    return tasks[0].result()


class Reply:
    """Some buffers, and then whatever the `rest` yields, sent as fast as the client takes them."""

    def __init__(
        self,
        media_type: str,
        buffers: Iterable[Any],
        rest: AsyncGenerator[bytes, None] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self._buffers, self._rest = list(buffers), rest
        self._headers = {**HEADERS, "content-type": media_type, **(headers or {})}
        if rest is None:
            self._headers["content-length"] = str(sum(map(len, self._buffers)))
            if CHECKSUM not in self._headers:
                self._headers[CHECKSUM] = checksum_of(self._buffers)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        headers = [(name.encode(), value.encode()) for name, value in self._headers.items()]
        try:
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            with contextlib.suppress(ClientDisconnect):
                await unless_gone(Request(scope, receive), self._send_all(send))
        finally:
            if self._rest is not None:
                await self._rest.aclose()

    async def _send_all(self, send: Any) -> None:
        async def put(data: Any) -> None:
            # In small parts, so that a slow link is not taken for a stalled client.
            for first in range(0, len(data), _SEND_BYTES):
                part = bytes(data[first : first + _SEND_BYTES])
                await send({"type": "http.response.body", "body": part, "more_body": True})

        for data in self._buffers:
            await put(data)
        if self._rest is not None:
            async for data in self._rest:
                await put(data)
        await send({"type": "http.response.body"})


def impatient_protocol(limits: Limits) -> type[H11Protocol]:
    """Uvicorn waits for ever for a request's headers, and for a client to read. This does not."""

    class Impatient(H11Protocol):
        _alarm: asyncio.TimerHandle | None = None

        def _set_alarm(self, *, armed: bool) -> None:
            if self._alarm is not None:
                self._alarm.cancel()
            self._alarm = self.loop.call_later(limits.stall_s, self._ring) if armed else None

        def _ring(self) -> None:
            is_serving = self.cycle is not None and not self.cycle.response_complete
            if self.flow.write_paused or not is_serving:
                self.transport.abort()

        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            self._set_alarm(armed=True)

        def on_response_complete(self) -> None:
            super().on_response_complete()
            self._set_alarm(armed=True)

        def pause_writing(self) -> None:
            super().pause_writing()
            self._set_alarm(armed=True)

        def connection_lost(self, exc: Exception | None) -> None:
            super().connection_lost(exc)
            self._set_alarm(armed=False)

    return Impatient
