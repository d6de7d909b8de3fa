"""A store behind a URL, and serving one."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

from empress.api.run import Params, Run
from empress.api.store import Store
from empress.api.variables import VariableInfo, Variables
from empress.core.box import Box
from empress.core.errors import require
from empress.core.table import Table
from empress.query.cover import Wanted
from empress.query.reader import FileReader
from empress.remote.limits import Limits
from empress.storage.layout import store_path


@dataclass(frozen=True)
class ServedVariable(VariableInfo):
    _link: Any = field(repr=False, compare=False)

    def bounds_at(self, step: int | None = None) -> Box:
        """Without a shape they follow from the chunks, which only the server can look at."""
        from empress.remote import boxes, messages

        if self.shape is not None:
            return super().bounds_at(step)
        run, state = self._snapshot.name, self._snapshot.state
        pin = messages.Pin(run, state.run, state.head)
        return boxes.bounds(self._link, pin, Wanted.of(run, self.name, None, step, None))


class _ServedVariables(Variables):
    link: Any

    def __getitem__(self, name: str) -> VariableInfo:
        info = super().__getitem__(name)
        known = {each.name: getattr(info, each.name) for each in fields(info)}
        return ServedVariable(**known, _link=self.link)


class ServedRun(Run):
    """A run that is read through `empress serve`. It cannot be changed."""

    _own_reader: Any

    @property
    def variables(self) -> Variables:
        variables = _ServedVariables(self._snapshot, {})
        variables.link = self._own_reader.link
        return variables

    def sql(self, text: str, params: Params = None) -> Table:
        return self._own_reader.sql(text, params, self.name)

    def watch(self, text: str, params: Params = None, **options: Any) -> Any:
        from empress.remote.watches.client import watch

        return watch(self._own_reader.link, text, params, run=self.name, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return ServedRun, super().__reduce__()[1]


class ServedStore(Store):
    _run_type = ServedRun
    _reader: Any

    def sql(self, text: str, params: Params = None, *, run: str | None = None) -> Table:
        return self._reader.sql(text, params, run)

    def watch(self, text: str, params: Params = None, **options: Any) -> Any:
        from empress.remote.watches.client import watch

        return watch(self._reader.link, text, params, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return ServedStore, super().__reduce__()[1]


def link(url: str, token: Any, certificate: Any, connections: Any) -> Any:
    require("httpx", "remote")
    from empress.remote.link import Link

    return Link.to(url, token, certificate, connections)


def open_url(
    url: str,
    token: Any = None,
    certificate: Any = None,
    connections: Any = 8,
    progress: bool = False,
) -> Store:
    connected = link(url, token, certificate, connections)
    from empress.remote.client import RemoteReader

    return ServedStore(RemoteReader(connected, progress))


def serve(
    path: Any,
    *,
    token: str,
    host: str = "127.0.0.1",
    port: int = 0,
    certificate: str | None = None,
    key: str | None = None,
    limits: Limits | None = None,
    ready: Callable[[str], None] = print,
) -> None:
    """Serve a store, read-only, until interrupted. `ready` is called with the URL.

    Any `host` but a loopback address needs a TLS `certificate`.
    """
    require("starlette", "remote")
    require("uvicorn", "remote")
    from empress.remote import hosting, service, tokens

    limits = limits or Limits()
    application = service.Service(
        FileReader.open(store_path(path)).path, tokens.checked(token), limits
    ).application()
    hosting.host(application, hosting.Address(host, port, certificate, key), limits, ready)
