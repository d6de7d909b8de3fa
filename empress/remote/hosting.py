"""Putting an application on a port: on loopback, or else under TLS."""

import contextlib
import socket
import ssl
from collections.abc import Callable
from typing import Any, NamedTuple

import uvicorn

from empress.core.errors import UsageError
from empress.remote import tokens
from empress.remote.door import impatient_protocol
from empress.remote.limits import Limits


class Address(NamedTuple):
    host: str = "127.0.0.1"
    port: int = 0  # any that is free
    certificate: str | None = None
    key: str | None = None

    def check(self) -> None:
        if not tokens.is_loopback(self.host) and not self.certificate:
            raise UsageError(
                f'"{self.host}" is not a loopback address, so others could read the token; '
                "give --certificate and --key for TLS, or stay on 127.0.0.1 and use an ssh tunnel"
            )
        if self.key and not self.certificate:
            raise UsageError("--key needs its --certificate")
        if self.certificate:
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.certificate, self.key)
            except OSError as error:
                raise UsageError(
                    f"cannot use the certificate {self.certificate}: {error}"
                ) from None


def host(application: Any, address: Address, limits: Limits, ready: Callable[[str], None]) -> None:
    """Serve until interrupted. `ready` gets the URL, once requests will be answered."""
    address.check()
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server((address.host, address.port), family=family, backlog=1024)
    except (OSError, OverflowError) as error:
        raise UsageError(f"cannot listen on {address.host}, port {address.port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    name = f"[{address.host}]" if family == socket.AF_INET6 else address.host
    url = f"http{'s' * bool(address.certificate)}://{name}:{listener.getsockname()[1]}"

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            if self.started:
                ready(url)

    config = uvicorn.Config(
        application,
        http=impatient_protocol(limits),
        ws="none",
        lifespan="on",
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        limit_concurrency=limits.connections,
        timeout_keep_alive=int(limits.stall_s) + 1,
        timeout_graceful_shutdown=1,
        ssl_certfile=address.certificate,
        ssl_keyfile=address.key,
    )
    with listener, contextlib.suppress(KeyboardInterrupt):
        Server(config).run([listener])
