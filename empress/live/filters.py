"""A standing query in the text of `empress query`: the rows that begin to match with a record."""

import collections
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from empress.core import predicate, wire
from empress.core.predicate import And, Check, Field, Node, Test
from empress.core.table import Table
from empress.live import names
from empress.live.follow import Entry
from empress.live.fresh import Fresh, detached
from empress.live.sieve import Sieve, conjuncts
from empress.query import cells, engine
from empress.query.checking import STATISTICS, check
from empress.query.ordering import ordered
from empress.query.per_step import chosen_commits, passing_steps
from empress.query.request import Query, StepSet
from empress.query.results import Answer
from empress.query.scan import Scan, Scanner, tag_scan
from empress.storage.records import Commit, Supersede
from empress.storage.schema import ON_RUN
from empress.storage.snapshot import Snapshot

_IDENTITY = {
    "chunks": ("commit", "var", "start"),
    "tags": ("commit", "owner", "name", "var", "start", "stop", "value"),
    "steps": ("commit",),
    "runs": ("run",),
    "variables": ("var", "dtype", "shape", "units"),
    "tag_types": ("name",),
}
"""The columns that say whether a row is one that matched before."""

_OF_A_STEP = ("chunks", "tags", "steps", "cells")
_ONE_CHUNK_SHOWS = [
    [(Field(name), op, None)]
    for name, op in (("max", ">"), ("max", ">="), ("min", "<"), ("min", "<="))
]
_ROUNDING = 2**-9  # a constant is rounded to its column's type, which may be float16


class _Bound(NamedTuple):
    """A step can match only if this column reaches `low`, and comes down to `high`."""

    column: tuple[str, str | None, str | None, str]
    low: float
    high: float


class _Plan(NamedTuple):
    query: Query
    bounds: list[_Bound]
    sieves: dict[int, list[Sieve]]  # by the identity of the query, or for steps, of each test


class Filter:
    def __init__(self, query: Query, *, strict: bool) -> None:
        names.check_form(query)
        self.query = query
        self.key = wire.encode(replace(query, text=""))
        self._tests_tags = any(t.field.space == "tag" for t in predicate.tests(query.where))
        self.uses_tags = self._tests_tags or query.subject in ("tags", "tag_types")
        self._strict = strict
        self._plans: dict[str, tuple[object, _Plan | None]] = {}
        self._has_known_all = False

    def commits_read(self, entry: Entry) -> list[int]:
        return concerned(entry)

    def check_names(self, snapshot: Snapshot) -> None:
        """Raise if the query names something that this finished run was never seen to have."""
        if not self._has_known_all:
            check(self.query, [snapshot])

    def matches(self, fresh: Fresh, schema: object) -> Table | None:
        """`schema` is another object whenever the run's names or types have changed."""
        entry, record = fresh.entry, fresh.entry.record
        known, plan = self._plans.get(entry.run, (None, None))
        if known is not schema:
            query = names.resolved(self.query, entry.snapshot, strict=self._strict)
            self._has_known_all |= query == self.query
            plan = None if query is None else _plan(query, entry.snapshot)
            self._plans[entry.run] = schema, plan
        if plan is None:
            return None
        query = plan.query
        if query.subject not in _OF_A_STEP:
            return self._gained(query, fresh)
        if self.uses_tags and (targets := fresh.shared("targets", retagged, entry)):
            return self._after_tagging(query, fresh, targets)
        if not isinstance(record, Commit) or record.step is None:
            return None
        for column, low, high in plan.bounds:
            least, greatest = fresh.shared(column, fresh.extremes, *column)
            if not (greatest >= low and least <= high):
                return None
        return _of_step(plan, fresh, record.step) if is_chosen(query, fresh) else None

    def _after_tagging(self, query: Query, fresh: Fresh, targets: set[int]) -> Table | None:
        state = fresh.entry.snapshot.state
        if ON_RUN not in targets:
            steps = state.steps[np.isin(state.commits, [*targets, state.head])]
            steps = steps if query.steps is None else steps[query.steps.rows(steps)]
            query = replace(query, steps=StepSet(listed=tuple(steps.tolist())))
        if self._tests_tags:
            return self._gained(query, fresh)
        own = Test(Field("commit"), (Check("==", state.head),))
        where = own if query.where is None else And((own, query.where))
        return detached(engine.answer(replace(query, where=where), [fresh.now]))

    def _gained(self, query: Query, fresh: Fresh) -> Table | None:
        """The rows that match now, and did not before this record."""
        if fresh.entry.snapshot.state.is_deleted:
            return None
        unlimited, before = replace(query, limit=None), fresh.before
        if not (rows := engine.answer(unlimited, [fresh.now])):
            return None
        existed = before.snapshot.state.head and not before.snapshot.state.is_deleted
        earlier = replace(self.query, steps=query.steps, order_by=(), limit=None)
        if existed and (known := names.resolved(earlier, before.snapshot, strict=False)):
            rows = without(rows, engine.answer(known, [before]), _IDENTITY[query.subject])
        return detached(rows[: query.limit])


def retagged(entry: Entry) -> set[int]:
    """The earlier commits whose tags a record changes. ON_RUN may change every step."""
    record = entry.record
    if isinstance(record, Commit):
        removals = (r for by_var in record.removals.values() for rs in by_var.values() for r in rs)
        return {*record.targets, *(removal.target for removal in removals)}
    return {ON_RUN} if isinstance(record, Supersede) and record.tag_types else set()


def concerned(entry: Entry) -> list[int]:
    """The live commits whose rows a record adds or changes."""
    state, targets = entry.snapshot.state, retagged(entry)
    if ON_RUN in targets:
        return state.commits.tolist()
    return [commit for commit in sorted({*targets, state.head}) if state.is_live(commit)]


def without(rows: Table, others: Table, columns: tuple[str, ...]) -> Table:
    """Each of `others` cancels one equal row."""

    def keys(table: Table) -> Iterator[str]:
        return map(repr, zip(*map(table.values, columns), strict=True))  # NaN equals itself

    left = collections.Counter(keys(others))
    keep = np.ones(len(rows), bool)
    for position, key in enumerate(keys(rows) if left else ()):
        if left[key]:
            left[key] -= 1
            keep[position] = False
    return rows[keep]


def is_chosen(query: Query, fresh: Fresh) -> bool:
    """Whether steps= and time= let the new step through."""
    if query.steps is None and query.times is None:
        return True
    snapshot = fresh.entry.snapshot
    chosen = fresh.shared((query.steps, query.times), chosen_commits, query, snapshot)
    return len(chosen) > 0 and chosen[-1] == snapshot.state.head


def _plan(query: Query, snapshot: Snapshot) -> _Plan:
    sieves, var, region = {}, query.var, query.region
    if query.subject in ("chunks", "tags"):
        scan = Scan(query.subject, query.name, var, None, region, query.where)
        sieves[id(query)] = [Sieve(scan, own_step=query.subject == "tags")]
    for test in predicate.tests(query.where) if query.subject == "steps" else ():
        if test.field.space == "tag":
            places = {(var, region), ("", None)} if var or region else {(None, None)}
            sieves[id(test)] = [Sieve(tag_scan(snapshot, test, v, None, r)) for v, r in places]
        elif [(test.field, c.op, c.other) for c in test.checks] in _ONE_CHUNK_SHOWS:
            sieves[id(test)] = [Sieve(Scan("chunks", None, var, None, region, test))]
    return _Plan(query, list(_bounds(query)), sieves)


def _of_step(plan: _Plan, fresh: Fresh, step: int) -> Table | None:
    """Chunks, tags and steps pass the engine by: its set-up costs more than one step's scan."""
    query = plan.query
    if query.subject in ("chunks", "tags"):
        if not (parts := plan.sieves[id(query)][0].parts(fresh)):
            return None
        return ordered(fresh.table(parts), query.order_by, query.limit)
    query = replace(query, steps=StepSet(listed=(step,)), times=None)
    if query.subject == "cells":
        return detached(Answer(query, [fresh.now], cells.plan(query, [fresh.now])).search().table())
    if query.order_by or query.limit == 0 or not _is_in_scope(query, fresh):
        return detached(engine.answer(query, [fresh.step]))
    if query.where is None or predicate.evaluate(query.where, _step_leaf(query, plan, fresh)):
        return fresh.shared("step", _step_row, query, None, fresh.step)
    return None


def _step_row(query: Query, where: Node | None, finder: Scanner) -> Table:
    return detached(engine.answer(Query("steps", where=where, steps=query.steps), [finder]))


def _is_in_scope(query: Query, fresh: Fresh) -> bool:
    if query.var is None and query.region is None:
        return True
    scan = Scan("chunks", None, query.var, None, query.region)
    return bool(fresh.shared(scan, fresh.step.scan, scan))


def _step_leaf(query: Query, plan: _Plan, fresh: Fresh) -> Callable[[Test], Any]:
    finder, var, region = fresh.step, query.var, query.region

    def holds(test: Test) -> Any:
        if sieves := plan.sieves.get(id(test)):
            return any(sieve.parts(fresh) for sieve in sieves)
        if not test.columns.isdisjoint(STATISTICS):
            return passing_steps(finder, Scan("chunks", None, var, None, region), test).any()
        if (
            test.field.space == "column"
            and not any(c.other for c in test.checks)
            and not test.field.magnitude
        ):
            row = fresh.shared("step", _step_row, query, None, finder)
            return predicate.matches(test, lambda field: row[field.name])[0]
        return len(_step_row(query, test, finder))

    return lambda test: np.bool_(holds(test))


def _bounds(query: Query) -> Iterator[_Bound]:
    """Thresholds are the common shape, and most steps miss most of them: that takes no scan."""
    for test in conjuncts(query.where):
        if not isinstance(test, Test) or test.field.magnitude or query.subject == "cells":
            continue
        field = test.field
        column: tuple[str, str | None, str | None, str]
        if field.space == "tag":
            column = "tags", field.name, None, "value"
        elif field == Field("value"):
            column = "tags", query.name, query.var, "value"
        elif field in (Field("min"), Field("max")):
            column = "chunks", None, query.var, field.name
        else:
            continue
        for each in test.checks:
            if type(each.value) in (int, float) and abs(each.value) < 1e300:
                slack = _ROUNDING * (abs(each.value) + _ROUNDING)
                low = each.value - slack if each.op in (">", ">=", "==") else -math.inf
                high = each.value + slack if each.op in ("<", "<=", "==") else math.inf
                if each.op != "!=":
                    yield _Bound(column, low, high)
