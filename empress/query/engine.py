"""Answering a query, for every subject, on top of scans."""

import datetime
import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from empress.core import predicate
from empress.core.columns import Array, objects, repeated
from empress.core.predicate import SOME, Field, Test, Verdict
from empress.core.table import Table
from empress.query import hits, rows
from empress.query.checking import STATISTICS, check, ranked_by
from empress.query.ordering import ordered
from empress.query.per_step import (
    among,
    chosen_commits,
    foremost,
    marked_owners,
    passing_steps,
    statistic_values,
    tag_values,
)
from empress.query.request import Query
from empress.query.scan import Finder, Scan, constant, tag_scan
from empress.storage.schema import ON_RUN
from empress.storage.snapshot import Snapshot

_RUN_COLUMNS = (
    "run",
    "steps",
    "last_step",
    "state",
    "ranks",
    "application",
    "job_id",
    "date",
    "params",
)
_VARIABLE_COLUMNS = ("run", "var", "dtype", "ndim", "shape", "units")
_TAG_TYPE_COLUMNS = ("run", "name", "type", "count")
_STEP_COLUMNS = ("run", "step", "time", "commit")


def answer(query: Query, finders: Sequence[Finder]) -> Table:
    """The query's rows in each run, one run after another."""
    check(query, [finder.snapshot for finder in finders])
    subject, names = _SUBJECTS[query.subject]
    tables = [subject(query, finder) for finder in finders]
    if not tables:
        tables = [hits.no_rows(query.subject, (*names, *map(str, ranked_by(query))))]
    table = tables[0] if len(tables) == 1 else Table.concatenate(tables)
    return ordered(table, query.order_by, query.limit)


def _owners(query: Query, snapshot: Snapshot) -> Array | None:
    """The commits of the steps that the query can be about; None for all, and the run."""
    state = snapshot.state
    if (chosen := chosen_commits(query, snapshot)) is not None:
        return chosen
    if query.where is None or not any(map(_is_about_steps, predicate.tests(query.where))):
        return None

    def verdict(test: Test) -> Verdict:
        if not _is_about_steps(test):
            return SOME
        values = state.steps if test.field.name == "step" else state.times
        holds = predicate.matches(test, lambda _: values, exact=query.subject == "tags")
        return Verdict(holds, holds)

    may = np.broadcast_to(predicate.prune(query.where, verdict).may, state.commits.shape)
    return np.append(ON_RUN, state.commits[may])


def _is_about_steps(test: Test) -> bool:
    plain = not any(check.other for check in test.checks)
    return plain and test.field in (Field("step"), Field("time"))


def _rows(query: Query, finder: Finder) -> Table:
    owners = _owners(query, finder.snapshot)
    scan = Scan(query.subject, query.name, query.var, owners, query.region, query.where)
    return hits.table_of(finder, scan)


def _steps(query: Query, finder: Finder) -> Table:
    snapshot = finder.snapshot
    owners, commits = _owners(query, snapshot), snapshot.state.commits
    if owners is not None:
        commits = owners[owners != ON_RUN]
    scope = Scan("chunks", None, query.var, None if owners is None else commits, query.region)

    def special(test: Test) -> Array | None:
        if test.field.space == "tag":
            return among(commits, marked_owners(finder, _tag_scans(query, finder, test, owners)))
        if not test.columns.isdisjoint(STATISTICS):
            return among(commits, passing_steps(finder, scope, test))
        return None

    if query.where is not None:
        commits = commits[_passing(query, snapshot, _step_table(snapshot, commits), special)]
    if (query.var is not None or query.region is not None) and len(commits):
        commits = commits[_holding(query, finder, commits)]
    table = _step_table(snapshot, commits)
    return _with_ranks(query, finder, table, commits) if query.order_by else table


def _step_table(snapshot: Snapshot, commits: Array) -> Table:
    state = snapshot.state
    every, columns = state.commits, {"step": state.steps, "time": state.times}

    def load(name: str) -> Array:
        if name == "run":
            return repeated(snapshot.name, len(commits))
        return commits if name == "commit" else columns[name][every.searchsorted(commits)]

    return Table(_STEP_COLUMNS, len(commits), load)


def _with_ranks(query: Query, finder: Finder, table: Table, commits: Array | None) -> Table:
    """Add the columns that only `order_by` asks for, to steps with these commits, or to a run."""
    arrays = table.arrays()
    owners = chosen_commits(query, finder.snapshot) if commits is None else commits
    for field, descending in ranked_by(query).items():
        by_owner: dict[int, list[Any]] = {}
        for owner, value in _values(query, finder, field, owners):
            by_owner.setdefault(ON_RUN if commits is None else owner, []).append(value)
        everywhere = foremost(by_owner.pop(ON_RUN, ()), descending)
        wanted = [ON_RUN] * len(table) if commits is None else commits.tolist()
        arrays[str(field)] = objects(
            [foremost([everywhere, *by_owner.get(n, ())], descending) for n in wanted]
        )
    return Table.of(arrays)


def _values(
    query: Query, finder: Finder, field: Field, owners: Array | None
) -> Iterable[tuple[int, Any]]:
    """A parameter's, a tag's or a statistic's values, each with the commit that it is about."""
    if field.space == "param":
        return [(ON_RUN, constant(finder.snapshot, field)[0])]
    if field.space == "tag":
        scans = _tag_scans(query, finder, Test(field, ()), owners)
        return (pair for scan in scans for pair in tag_values(finder, scan))
    scope = Scan("chunks", None, query.var, owners, query.region)
    return statistic_values(finder, scope, field.name)


def _holding(query: Query, finder: Finder, commits: Array) -> Array:
    """Whether each commit's step holds the query's variable within its box, or a tag there."""
    snapshot = finder.snapshot
    holds = marked_owners(finder, [Scan("chunks", None, query.var, commits, query.region)])[commits]
    if np.count_nonzero(holds) < len(commits):
        rest = commits[~holds]
        tests = (test for test in predicate.tests(query.where) if test.field.space == "tag")
        scans = [tag_scan(snapshot, test, query.var, rest, query.region) for test in tests]
        marked = marked_owners(finder, scans)
        if query.region is None:  # a variable may have no cell at all, as when no particle is left
            marked[rest] |= [query.var in snapshot.commit(n).variables for n in rest.tolist()]
        holds |= marked[commits]
    return holds


def _tag_scans(query: Query, finder: Finder, test: Test, owners: Array | None) -> list[Scan]:
    """A variable or a box narrows the tags on boxes, but not those on a step or the run."""
    owners = None if owners is None else np.union1d(owners, [ON_RUN])
    scans = [tag_scan(finder.snapshot, test, query.var, owners, query.region)]
    if query.var is not None or query.region is not None:
        scans.append(tag_scan(finder.snapshot, test, "", owners, None))
    return scans


def _runs(query: Query, finder: Finder) -> Table:
    snapshot = finder.snapshot
    state, job = snapshot.state, snapshot.state.job
    date = datetime.datetime.fromtimestamp(state.created, datetime.UTC)
    row = (
        *(snapshot.name, len(state.steps), state.last_step()),
        *("open" if state.writer else "closed", job.ranks, job.application, job.job_id),
        *(date.isoformat(timespec="seconds"), json.dumps(snapshot.params, ensure_ascii=False)),
    )
    table = Table.of_rows(_RUN_COLUMNS, [row])
    owners = chosen_commits(query, snapshot)

    def special(test: Test) -> Any:
        if test.field.space != "tag":
            return None
        return marked_owners(finder, _tag_scans(query, finder, test, owners)).any(keepdims=True)

    keep = _passing(query, snapshot, table, special)
    if query.var is not None or query.region is not None or owners is not None:
        scoped = Query(
            "steps", var=query.var, region=query.region, steps=query.steps, times=query.times
        )
        keep &= len(_steps(scoped, finder)) > 0
    return _with_ranks(query, finder, table[keep], None)


def _variables(query: Query, finder: Finder) -> Table:
    snapshot = finder.snapshot
    state, variables = snapshot.state, snapshot.variables
    if (commits := chosen_commits(query, snapshot)) is not None:
        variables = {
            k: v for n in commits.tolist() for k, v in snapshot.commit(n).variables.items()
        }
    found = [
        (
            snapshot.name,
            var,
            v.dtype,
            v.ndim,
            v.shape,
            getattr(state.definitions.get(var), "units", None),
        )
        for var, v in sorted(variables.items())
        if query.var in (None, var)
    ]
    table = Table.of_rows(_VARIABLE_COLUMNS, found)
    return table[_passing(query, snapshot, table)]


def _tag_types(query: Query, finder: Finder) -> Table:
    snapshot = finder.snapshot
    scan = Scan("tags", query.name, query.var, _owners(query, snapshot), query.region)
    counts: dict[tuple[str, str], int] = {}
    for part in finder.scan(scan):
        key = part.batch.series.name, part.batch.series.type
        counts[key] = counts.get(key, 0) + part.count
    table = Table.of_rows(_TAG_TYPE_COLUMNS, [(snapshot.name, *k, n) for k, n in counts.items()])
    return table[_passing(query, snapshot, table)]


def _passing(
    query: Query,
    snapshot: Snapshot,
    table: Table,
    special: Callable[[Test], Array | None] = lambda test: None,
) -> Array:
    """The rows of a small table that meet the condition. `special` answers what no column can."""

    def values(field: Field) -> Array:
        found = constant(snapshot, field) if field.space == "param" else table[field.name]
        return rows.absolute(found) if field.magnitude else found

    def leaf(test: Test) -> Array:
        passed = special(test)
        return predicate.matches(test, values) if passed is None else passed

    passed: Any = np.True_ if query.where is None else predicate.evaluate(query.where, leaf)
    return passed if passed.shape == (len(table),) else np.full(len(table), passed)


_SUBJECTS: dict[str, tuple[Callable[[Query, Finder], Table], tuple[str, ...]]] = {
    "chunks": (_rows, hits.CHUNK_COLUMNS),
    "tags": (_rows, hits.TAG_COLUMNS),
    "steps": (_steps, _STEP_COLUMNS),
    "runs": (_runs, _RUN_COLUMNS),
    "variables": (_variables, _VARIABLE_COLUMNS),
    "tag_types": (_tag_types, _TAG_TYPE_COLUMNS),
}
