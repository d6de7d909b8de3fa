"""A standing SQL query, answered over a run's newest steps each time one is committed."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from empress.core import wire
from empress.core.box import LOWEST
from empress.core.errors import UsageError
from empress.core.predicate import Check, Field, Not, Test
from empress.core.table import Table
from empress.live import names
from empress.live.filters import concerned, is_chosen, retagged, without
from empress.live.follow import Entry
from empress.live.fresh import Fresh, detached
from empress.query import engine, sql
from empress.query.checking import check
from empress.query.per_step import chosen_commits
from empress.query.request import Query, StepSet
from empress.query.scan import Scanner
from empress.query.sql_tables import TABLES
from empress.storage.schema import ON_RUN
from empress.storage.snapshot import Snapshot

_ON_THE_RUN = Not(Test(Field("step"), (Check(">=", LOWEST),)))


class Window:
    """`scope` holds the filters. With `only_new`, rows of the previous answer are left out."""

    def __init__(
        self, text: str, params: Mapping[str, Any] | None, scope: Query, size: int, only_new: bool
    ) -> None:
        if isinstance(size, bool) or not isinstance(size, int | np.integer) or size < 1:
            raise UsageError(f"window is a number of steps from 1, not {size!r}")
        if scope.also:
            raise UsageError("SQL takes no also=")
        sql.over({}, text, params)  # refuses malformed text now, and not at the first commit
        self.query = scope
        self._text, self._params, self._size = text, dict(params or {}), int(size)
        self._only_new = only_new
        self._tables = [name for name in TABLES if re.search(rf"\b{name}\b", text, re.I)]
        self.uses_tags = "tags" in self._tables
        given = repr(
            sorted((str(k), np.asarray(v, object).tolist()) for k, v in self._params.items())
        )
        self.key = wire.encode((text.strip(), given, scope, self._size, only_new))
        self._has_known_all = False

    def commits_read(self, entry: Entry) -> list[int]:
        commits = entry.snapshot.state.commits
        return [
            n for last in concerned(entry) for n in commits[self._ending(commits, last)].tolist()
        ]

    def check_names(self, snapshot: Snapshot) -> None:
        if not self._has_known_all:
            check(self.query, [snapshot])

    def matches(self, fresh: Fresh, schema: object) -> Table | None:
        state = fresh.entry.snapshot.state
        targets = retagged(fresh.entry) if self.uses_tags else set()
        answers = []
        if ON_RUN in targets:
            answers.append(self._change(fresh, ON_RUN))
        if tagged := sorted(filter(state.is_live, targets)):
            chosen = chosen_commits(self.query, fresh.entry.snapshot)
            answers += [self._change(fresh, n) for n in tagged if chosen is None or n in chosen]
        if state.is_live(state.head) and is_chosen(self.query, fresh):
            rows = self._answer(fresh.now, state.head)
            if self._only_new and rows and len(earlier := fresh.entry.before.commits):
                rows = without(rows, self._answer(fresh.before, int(earlier[-1])), rows.columns)
            answers.append(rows)
        return detached(Table.concatenate(answers)) if answers else None

    def _change(self, fresh: Fresh, commit: int) -> Table:
        """What tags that come afterwards add to the answer for a step."""
        rows = self._answer(fresh.now, commit)
        return without(rows, self._answer(fresh.before, commit), rows.columns) if rows else rows

    def _ending(self, commits: Any, last: int) -> slice:
        stop = int(commits.searchsorted(last, "right"))
        return slice(max(0, stop - self._size), stop)

    def _answer(self, finder: Scanner, last: int) -> Table:
        """Over the window that ends with a commit; for ON_RUN, over the tags on the run."""
        snapshot, scope = finder.snapshot, self.query
        commits = chosen_commits(scope, snapshot)
        commits = snapshot.state.commits if commits is None else commits
        window = snapshot.state.commits.searchsorted(commits[self._ending(commits, last)])
        steps = StepSet(listed=tuple(snapshot.state.steps[window].tolist()))
        self._has_known_all |= names.resolved(scope, snapshot, strict=False) is not None
        queries = {
            "runs": Query("runs"),
            "steps": Query("steps", steps=steps),
            "variables": Query("variables", var=scope.var),
            "chunks": Query("chunks", var=scope.var, region=scope.region, steps=steps),
            "tags": replace(scope, steps=steps, times=None),
        }
        if last == ON_RUN:
            queries["tags"] = replace(scope, where=_ON_THE_RUN)
        known = {t: names.resolved(queries[t], snapshot, strict=False) for t in self._tables}
        tables = {name: engine.answer(query, [finder]) for name, query in known.items() if query}
        return sql.over(tables, self._text, self._params)
