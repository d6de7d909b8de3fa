"""Connections for bulk pieces, whose bytes go from the socket straight into the caller's array.

httpx passes a body through Python 64 KiB at a time, which costs more than all the rest of a read.
"""

import contextlib
import http.client
import ssl
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

import xxhash

from empress.remote.messages import CHECKSUM, LinkError


class Body:
    """An answer that is read in parts, and checked when the last one has come."""

    def __init__(self, response: http.client.HTTPResponse, url: str) -> None:
        self.response, self._url = response, url
        self._digest = xxhash.xxh3_64()

    @property
    def remaining_bytes(self) -> int:
        return self.response.length or 0

    def read_into(self, target: Any) -> None:
        """Fill a flat buffer of bytes."""
        if len(target) > self.remaining_bytes:
            raise self.damaged()
        if len(target) and self.response.readinto(target) < len(target):
            raise LinkError(f"cannot talk to {self._url}: its answer was cut short")
        self._digest.update(target)

    def read(self, size_bytes: int) -> bytearray:
        if size_bytes > self.remaining_bytes:
            raise self.damaged()
        self.read_into(data := bytearray(size_bytes))
        return data

    def check(self) -> None:
        if self.remaining_bytes or self.response.getheader(CHECKSUM) != self._digest.hexdigest():
            raise self.damaged()

    def damaged(self) -> LinkError:
        return LinkError(f"data from {self._url} was damaged on its way")


class Lanes:
    """Each connection serves one thread at a time, and is kept for the next."""

    def __init__(self, url: str, trust: ssl.SSLContext, timeout_s: float) -> None:
        self._url, self._parts = url, urlsplit(url)
        self._trust, self._timeout_s = trust, timeout_s
        self._idle: list[http.client.HTTPConnection] = []

    def close(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _connection(self) -> http.client.HTTPConnection:
        with contextlib.suppress(IndexError):
            return self._idle.pop()
        host, timeout_s = self._parts.netloc, self._timeout_s
        if self._parts.scheme == "https":
            return http.client.HTTPSConnection(host, timeout=timeout_s, context=self._trust)
        return http.client.HTTPConnection(host, timeout=timeout_s)

    @contextlib.contextmanager
    def open(
        self, target: str, content: bytes | None, headers: Mapping[str, str]
    ) -> Iterator[Body]:
        connection, method = self._connection(), "GET" if content is None else "POST"
        try:
            with contextlib.ExitStack() as unless_done:
                unless_done.callback(connection.close)
                connection.request(method, self._parts.path + target, content, headers)
                with connection.getresponse() as response:
                    yield Body(response, self._url)
                unless_done.pop_all()
        except (OSError, http.client.HTTPException) as error:
            self.close()  # the idle ones have probably been hung up on too
            raise LinkError(f"cannot talk to {self._url}: {error!r}") from error
        self._idle.append(connection)
