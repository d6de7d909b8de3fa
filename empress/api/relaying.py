"""Running a relay."""

from collections.abc import Callable, Iterable
from typing import Any

from empress.api.served import link
from empress.core.errors import UsageError, require
from empress.remote.limits import Limits


def relay(
    source: str,
    *,
    token: str | None = None,
    host: str = "127.0.0.1",
    port: int = 0,
    certificate: str | None = None,
    key: str | None = None,
    trust: str | None = None,
    advertise: str | None = None,
    fan_out: int = 4,
    cost: str | None = None,
    constraints: Iterable[str] = (),
    source_fan_out: int | None = None,
    profiles: Any = None,
    limits: Limits | None = None,
    ready: Callable[[str], None] = print,
) -> None:
    """Join the tree under a served store, and serve watches until interrupted.

    `cost`, `constraints` and `source_fan_out` state the goal of the whole tree, and replace any
    that was stated before. `profiles` is an application's own way to match, merge and index.
    """
    require("starlette", "remote")
    require("uvicorn", "remote")
    connected = link(source, token, trust, 8)
    from empress.remote import hosting
    from empress.remote.relay.membership import Aims
    from empress.remote.relay.profiles import Predicates
    from empress.remote.relay.service import Relay
    from empress.remote.relay.uplink import Uplink

    address, limits = hosting.Address(host, port, certificate, key), limits or Limits()
    address.check()
    if advertise is not None:
        advertise = link(advertise, connected.token, trust, 8).url
    elif host in ("", "0.0.0.0", "::"):
        raise UsageError(f'other relays cannot connect to "{host}"; give a URL with --advertise')
    if fan_out < 0 or (source_fan_out is not None and source_fan_out < 1):
        raise UsageError("a relay's fan-out is a number from 0, and the source's from 1")
    stated: dict[str, Any] = {
        "cost": cost,
        "constraints": tuple(constraints),
        "source_fan_out": source_fan_out,
    }
    aims = Aims(**{k: v for k, v in stated.items() if v}) if any(stated.values()) else None
    if aims is not None:
        aims.check()
    connected.fetch("/v1/relays")  # a wrong URL or token fails now, and not in the background
    connected.close()
    service = Relay(Uplink(connected, fan_out, aims), profiles or Predicates(), limits)

    def join(url: str) -> None:
        service.join(advertise or url)
        ready(advertise or url)

    hosting.host(service.application(), address, limits, join)
