"""A client's connections to one service. Every request only reads, so any can be sent again."""

import contextlib
import os
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import httpx
import msgspec
import xxhash

from empress.core import wire
from empress.core.errors import EmpressError, Failure, UsageError
from empress.remote import tokens
from empress.remote.lanes import Body, Lanes
from empress.remote.messages import CHECKSUM, LinkError, RefusedError, error_of

T = TypeVar("T")

_PAUSES_S = (0.0, 0.1, 0.3, 1.0, 2.0)
_PATIENCE_S = 600.0
_TIMEOUT = httpx.Timeout(_PATIENCE_S, connect=10.0, pool=None)


@dataclass
class Link:
    url: str
    token: str = field(repr=False)
    certificate: str | None = None  # to trust, beside the system's
    connections: int = 8
    _clients: dict[int, httpx.Client] = field(default_factory=dict, repr=False, compare=False)
    _lanes: dict[int, Lanes] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def to(
        cls, url: str, token: Any = None, certificate: Any = None, connections: Any = 8
    ) -> "Link":
        try:
            parsed = httpx.URL(url)
        except httpx.InvalidURL as error:
            raise UsageError(f"cannot read the store's URL: {error}") from None
        if parsed.userinfo or parsed.query or parsed.fragment or not parsed.host:
            raise UsageError(
                "a store's URL is like http://127.0.0.1:8765; the token goes in token="
            )
        if parsed.scheme != "https" and not tokens.is_loopback(parsed.host):
            raise UsageError(
                f"{url} would carry the token in the clear; use https, or an ssh tunnel"
            )
        if not isinstance(connections, int) or not 1 <= connections <= 64:
            raise UsageError(f"connections is a whole number from 1 to 64, not {connections!r}")
        certificate = certificate or os.environ.get("EMPRESS_CERTIFICATE")
        return cls(
            str(parsed).rstrip("/"),
            tokens.of_client(token),
            certificate and os.fspath(certificate),
            connections,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Link, (self.url, self.token, self.certificate, self.connections)

    def __del__(self) -> None:
        self.close()

    def close(self) -> None:
        if (client := self._clients.pop(os.getpid(), None)) is not None:
            client.close()
        if (lanes := self._lanes.get(os.getpid())) is not None:
            lanes.close()

    def _client(self) -> httpx.Client:
        if (client := self._clients.get(os.getpid())) is None:  # a fork must not share sockets
            made = httpx.Client(
                base_url=self.url,
                headers={"authorization": f"Bearer {self.token}", "accept-encoding": "identity"},
                verify=self._trust,
                timeout=_TIMEOUT,
                limits=httpx.Limits(max_connections=None, max_keepalive_connections=64),
                trust_env=False,  # a proxy from the environment would see the token
            )
            client = self._clients.setdefault(os.getpid(), made)  # another thread may have won
        return client

    @property
    def _trust(self) -> ssl.SSLContext:
        if not self.url.startswith("https"):
            return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # unused, and so quick to make
        return self.tls_context()

    def tls_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        try:
            if self.certificate:
                context.load_verify_locations(self.certificate)
        except OSError as error:
            raise UsageError(f"cannot use the certificate {self.certificate}: {error}") from None
        return context

    @contextlib.contextmanager
    def open(self, path: str, message: Any = None, **options: Any) -> Iterator[httpx.Response]:
        """One attempt: a POST of `message`, or else a GET."""
        content = _encoded(message)
        try:
            method = "GET" if message is None else "POST"
            with self._client().stream(method, path, content=content, **options) as response:
                if response.status_code not in (200, 304):
                    raise self._refusal(response)
                yield response
        except httpx.HTTPError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):  # trying again would not help
                raise UsageError(
                    f"cannot trust {self.url}: {error}; if its certificate is self-made, pass a "
                    "copy as certificate=..., or name one in EMPRESS_CERTIFICATE"
                ) from None
            raise LinkError(
                f"cannot talk to {self.url}: {error or type(error).__name__}"
            ) from error

    def _refusal(self, response: httpx.Response) -> EmpressError:
        return self._error(response.status_code, response.read())

    def _error(self, status: int, data: bytes) -> EmpressError:
        try:
            return error_of(msgspec.json.decode(data, type=Failure), status)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return RefusedError(
                f"{self.url} answered {status}; is it busy, or not Empress?", status
            )

    def piece(
        self,
        target: str,
        take: Callable[[Body], T],
        message: Any = None,
        headers: Mapping[str, str] = {},
    ) -> T | None:
        """What `take` makes of a bulk answer, once checked. None if the server says we have it."""
        if (lanes := self._lanes.get(os.getpid())) is None:
            lanes = self._lanes.setdefault(os.getpid(), Lanes(self.url, self._trust, _PATIENCE_S))
        content, sent = _encoded(message), {"authorization": f"Bearer {self.token}", **headers}

        def attempt() -> T | None:
            with lanes.open(target, content, sent) as body:
                if (status := body.response.status) == 304:
                    return None
                if status != 200:
                    raise self._error(status, body.response.read())
                found = take(body)
                body.check()
            return found

        return persistently(attempt)

    def fetch(self, path: str, message: Any = None, **options: Any) -> bytes | None:
        """A whole answer, checked if it has a checksum. None if the server says that we have it."""

        def attempt() -> bytes | None:
            with self.open(path, message, **options) as response:
                data = b"".join(response.iter_raw())
            if response.status_code == 304:
                return None
            if response.headers.get(CHECKSUM) not in (None, xxhash.xxh3_64_hexdigest(data)):
                raise LinkError(f"data from {self.url} was damaged on its way")
            return data

        return persistently(attempt)

    def decoded(self, kind: Any, path: str, message: Any = None, **options: Any) -> Any:
        try:
            return wire.decode(self.fetch(path, message, **options) or b"", kind)
        except msgspec.DecodeError as error:
            raise LinkError(
                f"{self.url} does not answer as this release of Empress does: {error}"
            ) from None


def _encoded(message: Any) -> bytes | None:
    try:
        return None if message is None else wire.encode(message)
    except (TypeError, OverflowError, NotImplementedError, UnicodeError) as error:
        raise UsageError(f"the request cannot be sent: {error}") from None


def persistently(attempt: Callable[[], T]) -> T:
    """Try again for a few seconds after a broken connection, or while the server is busy."""
    for pause_s in _PAUSES_S:
        try:
            return attempt()
        except (LinkError, RefusedError) as error:
            if isinstance(error, RefusedError) and error.status != 503:
                raise
        time.sleep(pause_s)
    return attempt()
