"""From a reader's answer to the table that a user gets, whoever read the catalog."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

from empress.core.table import Table
from empress.query.cells import Probe
from empress.query.explain import Explanation, explain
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
        explainer = functools.partial(explain, self.query, self.finders)
        return Search(self.query, self.rows, variables, explainer)

    def table(self) -> Table:
        if not isinstance(self.rows, Table):
            return self.search().table()
        table = self.rows.view()
        table.explainer = self._explain
        return table

    def _explain(self) -> Explanation:
        read = (len(self.rows), self.rows.nbytes) if isinstance(self.rows, Chunks) else (0, 0)
        return explain(self.query, self.finders, *read)
