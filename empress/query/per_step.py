"""From the rows of a scan to facts about their steps."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from msgspec.structs import replace

from empress.core import predicate
from empress.core.columns import Array
from empress.core.errors import QueryError
from empress.core.predicate import Field, Test
from empress.query.checking import STATISTICS
from empress.query.cover import commit_at
from empress.query.request import TIME_TOLERANCE, Query
from empress.query.rows import Part
from empress.query.scan import Finder, Scan, constant
from empress.storage.batch import Batch
from empress.storage.schema import ON_RUN
from empress.storage.snapshot import Snapshot


def chosen_commits(query: Query, snapshot: Snapshot) -> Array | None:
    """The commits of the steps that `steps=` and `time=` choose; None if neither is given."""
    state = snapshot.state
    if query.steps is None and query.times is None:
        return None
    rows = slice(None) if query.steps is None else query.steps.rows(state.steps)
    if query.times is None:
        return state.commits[rows]
    first, last = query.times
    if first == last and query.run is not None:
        commit_at(snapshot, None, first)  # raises, with the nearest times, if no step has it
    times, slack = state.times[rows], TIME_TOLERANCE * np.abs(state.times[rows])
    return state.commits[rows][(times + slack >= first) & (times - slack <= last)]


def _gathered(finder: Finder, scan: Scan, column: Callable[[Part], Any]) -> list[Any]:
    return finder.snapshot.steadily(lambda: list(map(column, finder.scan(scan))))


def distinct_owners(finder: Finder, scan: Scan) -> Array:
    """The commits of the steps that have a row in the scan, rising; 0 for the run."""
    return marked_owners(finder, [scan]).nonzero()[0]


def marked_owners(finder: Finder, scans: list[Scan]) -> Array:
    """For each commit, and first for the run: whether it has a row in any of the scans."""
    marked = np.zeros(finder.snapshot.state.head + 1, bool)

    def mark() -> None:
        for part in itertools.chain.from_iterable(map(finder.scan, scans)):
            batch = part.batch
            if batch.commits is not None and batch.commits[0] == batch.commits[1]:
                marked[batch.commits[0]] = True
            elif part.rows is None:
                marked[batch.cached("owners", _distinct, batch)] = True
            else:
                marked[part.owners()] = True

    finder.snapshot.steadily(mark)
    return marked


def _distinct(batch: Batch) -> Array:
    return np.flatnonzero(np.bincount(Part(batch).owners()))


def among(commits: Array, marked: Array) -> Array:
    """Whether each commit is marked. What is marked on the run holds for all."""
    return np.ones(len(commits), bool) if marked[ON_RUN] else marked[commits]


def passing_steps(finder: Finder, scope: Scan, test: Test) -> Array:
    """Marks the commits of steps in which some variable's statistic, over the scope, passes."""
    check, *others = test.checks
    one_chunk_shows_it = (test.field.name, check.op) in _MONOTONIC and not test.field.magnitude
    if one_chunk_shows_it and not others and check.other is None:
        return marked_owners(finder, [replace(scope, where=test)])
    marked = np.zeros(finder.snapshot.state.head + 1, bool)
    for totals in _statistics(finder, scope):

        def values(field: Field, totals: dict[str, Array] = totals) -> Array:
            if field.space == "param":
                return constant(finder.snapshot, field)
            if field.name not in STATISTICS:
                raise QueryError(f"the statistics of a step cannot be compared with its {field}")
            return np.abs(totals[field.name]) if field.magnitude else totals[field.name]

        passed = predicate.matches(test, values)
        if test.columns != {"nans"}:
            empty = totals["valid"] == 0
            passed = passed | empty if check.op == "isnan" else passed & ~empty
        marked[totals["owner"][passed]] = True
    return marked


def _statistics(finder: Finder, scope: Scan) -> Iterator[dict[str, Array]]:
    """For each variable, columns with a row for each step."""
    by_variable: dict[str, list[dict[str, Array]]] = {}
    for var, totals in _gathered(finder, scope, lambda p: (p.batch.series.var, _totals(p))):
        by_variable.setdefault(var, []).append(totals)
    for found in by_variable.values():
        totals = _per_step({name: np.concatenate([t[name] for t in found]) for name in found[0]})
        with np.errstate(all="ignore"):
            mean = totals["total"] / totals["valid"]
            totals["mean"] = (
                mean.astype(totals["max"].dtype) if totals["max"].dtype.kind == "f" else mean
            )
        yield totals


def statistic_values(finder: Finder, scope: Scan, name: str) -> Iterator[tuple[int, Any]]:
    """Each step's commit, with one statistic of each of its variables."""
    for totals in _statistics(finder, scope):
        known = (totals["valid"] > 0) | (name == "nans")
        yield from zip(totals["owner"][known].tolist(), totals[name][known].tolist(), strict=True)


def tag_values(finder: Finder, scan: Scan) -> Iterator[tuple[int, Any]]:
    """The commit of each tag's step, with the tag's value."""
    for owners, values in _gathered(finder, scan, lambda p: (p.owners(), p.stored("value"))):
        yield from zip(owners.tolist(), values.tolist(), strict=True)


def foremost(values: Iterable[Any], descending: bool) -> Any:
    """Of the values that one row has, the one that would sort first."""
    known = (value for value in values if value is not None and value == value)
    return (max if descending else min)(known, default=None)


_MONOTONIC = {("max", ">"), ("max", ">="), ("min", "<"), ("min", "<="), ("nans", "true")}


def _totals(part: Part) -> dict[str, Array]:
    nans = part.stored("nans")
    valid = part.stored("size").prod(axis=1) - nans - part.stored("masked")
    with np.errstate(all="ignore"):
        total = np.where(valid > 0, part.stored("mean").astype(np.float64) * valid, 0)
    extremes = {name: part.stored(name) for name in ("min", "max")}
    return _per_step(
        {"owner": part.owners(), "nans": nans, "valid": valid, "total": total, **extremes}
    )


def _per_step(arrays: dict[str, Array]) -> dict[str, Array]:
    """Combine the rows of each step. A chunk with no valid cell changes neither extreme."""
    order = arrays["owner"].argsort(kind="stable")
    firsts = np.flatnonzero(np.diff(arrays["owner"][order], prepend=-1))
    ufuncs = {"owner": np.maximum, "min": np.fmin, "max": np.fmax}
    with np.errstate(all="ignore"):
        return {k: ufuncs.get(k, np.add).reduceat(a[order], firsts) for k, a in arrays.items()}
