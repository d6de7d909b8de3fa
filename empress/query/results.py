"""From a reader's answer to the table that a user gets, whoever read the catalog."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from empress.core.table import Table
from empress.query.cells import Probe
from empress.query.explain import explain
from empress.query.find import Search
from empress.query.hits import Chunks
from empress.query.request import Query
from empress.query.scan import Finder


class Answer(NamedTuple):
    """A query's `rows`; or for cells, the probes with which this process can find them.

    `finders` read the files, and are used only if the result is asked to explain itself.
    """

    query: Query
    finders: list[Finder]
    rows: Table | Iterable[Probe]

    def search(self) -> Search:
        assert not isinstance(self.rows, Table)
        variables = {k: v for f in self.finders for k, v in f.snapshot.state.variables.items()}
        return Search(self.query, self.rows, variables)

    def table(self) -> Table:
        read: Callable[[], tuple[int, int]]
        if isinstance(self.rows, Table):
            rows = self.rows
            table = rows.view()
            read = lambda: (len(rows), rows.nbytes) if isinstance(rows, Chunks) else (0, 0)  # noqa: E731
        else:
            search = self.search()
            table, tally = search.table(), search.tally
            read = lambda: (tally.chunks, tally.size_bytes)  # noqa: E731
        query, finders = self.query, self.finders
        table.explainer = lambda: explain(query, finders, *read())
        return table
