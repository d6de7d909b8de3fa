"""A store: a folder of runs."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

from empress.api.run import Params, Run
from empress.core.errors import UsageError, unknown
from empress.core.table import Table
from empress.query import request
from empress.query.reader import FileReader, Reader, portable
from empress.storage.layout import is_url, store_path

_LINK_OPTIONS = {"certificate", "connections", "progress"}


class Store(Mapping[str, Run]):
    """Runs by name, each as it was when the store was opened or last refreshed."""

    _run_type = Run

    def __init__(self, reader: Reader) -> None:
        self.path = reader.path
        self._reader = reader
        self._runs: dict[str, Run] = {}

    def __getitem__(self, name: str) -> Run:
        self._reader.snapshot(name)
        if name not in self._runs:
            self._runs[name] = self._run_type(self._reader, name)
        return self._runs[name]

    def __contains__(self, name: object) -> bool:
        return name in self._reader.names()

    def __iter__(self) -> Iterator[str]:
        return iter(self._reader.names())

    def __len__(self) -> int:
        return len(self._reader.names())

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def runs(
        self,
        where: str | None = None,
        *,
        params: Params = None,
        order_by: str | None = None,
        limit: int | None = None,
    ) -> Table:
        """The runs that meet a condition such as "param.dt < 0.02 and tag.converged"."""
        return self._reader.ask(lambda: request.build("runs", None, where, params, order_by, limit))

    def query(
        self,
        text: str,
        params: Params = None,
        *,
        run: str | None = None,
        var: str | None = None,
        name: str | None = None,
        box: Any = None,
        steps: Any = None,
        time: Any = None,
        also: Any = None,
        deal: bool = False,
    ) -> Any:
        """Answer the command line's text, such as "chunks where max > $x", over every run."""
        filters = {"name": name, "var": var, "box": box, "steps": steps, "time": time, "also": also}
        return self._reader.ask(
            lambda: request.dealable(request.parse(text, run, params, **filters), deal), deal
        )

    def sql(self, text: str, params: Params = None, *, run: str | None = None) -> Table:
        """One SELECT, in DuckDB's SQL, over the tables runs, steps, variables, chunks and tags."""
        from empress.query import sql

        return sql.answer(self._reader, text, params, run)

    def watch(self, text: str, params: Params = None, **options: Any) -> Any:
        """As `run.watch`, over every run, new ones too."""
        from empress.live.watching import watch

        return watch(self.path, text, params, **options)

    def delete(self, run: str) -> None:
        """As `store[run].delete()`."""
        self[run].delete()

    def refresh(self) -> Self:
        """See new runs and commits, here and through the runs taken from this store."""
        self._reader.refresh()
        return self

    def close(self) -> None:
        """Let go of the few data files that were read last. A store holds no lock."""
        self._reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, here or in another process, is a plain reader of the same snapshots."""
        return Store, (portable(self._reader),)

    def _repr_html_(self) -> str:
        from empress.api.notebook import store_html

        return store_html(self)

    def __repr__(self) -> str:
        return f"<store {self.path}: {', '.join(self._reader.names()) or 'no runs'}>"


def open(
    path: Any, *, comm: Any = None, servers: Any = None, token: str | None = None, **link: Any
) -> Store:
    """Open a store, or one run's folder, for reading. It may be in the middle of being written.

    With `comm`, this call and the store's queries are collective, and only the `servers` open
    the catalog: a number of them hosted by the ranks (by default one for every 128), or a pool.

    A URL names a store behind `empress serve`. It takes that server's `token`, and optionally a
    `certificate` to trust, a number of `connections` for large reads, and `progress=True`.
    """
    if is_url(path):
        from empress.api.served import open_url

        for name in link.keys() - _LINK_OPTIONS:
            raise unknown("argument", name, _LINK_OPTIONS, "open for a URL")
        return open_url(path, token, **link)
    if link:
        raise UsageError(f"{', '.join(link)}= is not an argument of open for a folder")
    if comm is None and servers is None:
        return Store(FileReader.open(store_path(path)))
    from empress.client.asking import ServerReader

    return Store(ServerReader.open(path, comm, servers))
