"""Does a query name things that exist, and compare things that can be compared?"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from empress.core import predicate
from empress.core.box import Region
from empress.core.coordinates import in_indices
from empress.core.errors import EmpressError, NotFoundError, QueryError, UsageError, unknown
from empress.core.parser import point_at
from empress.core.predicate import Check, Field, Test
from empress.query.read import not_stored
from empress.query.request import Query
from empress.storage.snapshot import Snapshot

STATISTICS = ("min", "max", "mean", "nans")
CELL_COLUMNS = ("run", "step", "index")

_NUMBER, _TEXT = "number", "text"
_STEP = {"run": _TEXT, "step": _NUMBER, "time": _NUMBER, "commit": _NUMBER}
_STATISTICS = dict.fromkeys(STATISTICS, _NUMBER)

FIELDS: dict[str, dict[str, str | None]] = {
    "chunks": {**_STEP, "var": _TEXT, "rank": _NUMBER, **_STATISTICS, "cells": _NUMBER},
    "tags": {**_STEP, "name": _TEXT, "var": _TEXT, "value": None},
    "steps": {**_STEP, **_STATISTICS},
    "runs": {
        **dict.fromkeys(("run", "state", "application", "job_id", "date"), _TEXT),
        **dict.fromkeys(("steps", "last_step", "ranks"), _NUMBER),
    },
    "variables": {**dict.fromkeys(("run", "var", "dtype", "units"), _TEXT), "ndim": _NUMBER},
    "tag_types": {"run": _TEXT, "name": _TEXT, "type": _TEXT, "count": _NUMBER},
}
"""What a condition can name for each subject, and each one's type where that is fixed."""

_FILTERS = {"name": "tag name", "region": "box", "var": "var=", "also": "also="}
_UNFIT = {
    "chunks": ("name", "also"),
    "cells": ("name", "var"),
    "tags": ("also",),
    "steps": ("name", "also"),
    "runs": ("name", "also"),
    "variables": ("name", "region", "also"),
    "tag_types": ("also",),
}
"""The filters that each subject does not take."""


def check(query: Query, snapshots: Sequence[Snapshot]) -> None:
    """A name is known if any of the runs knows it."""
    for option in _UNFIT[query.subject]:
        if getattr(query, option) not in (None, ()):
            raise UsageError(f"a query for {query.subject} takes no {_FILTERS[option]}")
    if query.subject == "cells":
        _check_cells(query, snapshots)
    if not snapshots:
        return
    if query.var is not None and not any(knows_variable(s, query.var) for s in snapshots):
        known = {var for s in snapshots for var in (*s.variables, *s.state.definitions)}
        raise _misnamed("variable", query.var, known, snapshots)
    if query.name is not None and not any(query.name in s.state.tag_types for s in snapshots):
        known = {tag for s in snapshots for tag in s.state.tag_types}
        raise _misnamed("tag", query.name, known, snapshots)
    if query.region is not None:
        _check_region(query, query.region, snapshots)
    for test in predicate.tests(query.where):
        for field in _fields(test):
            try:
                types = _types(query, field, snapshots)
                for each in test.checks:
                    _check_operand(field, types, each)
                if field is not test.field:
                    _check_pair(test.field, _types(query, test.field, snapshots), field, types)
            except (QueryError, NotFoundError) as error:
                raise type(error)(str(error) + point_at(query.text, field)) from None
    for field in ranked_by(query) if query.order_by else ():
        _types(query, field, snapshots)


def ranked_by(query: Query) -> dict[Field, bool]:
    """What steps or runs are ordered by beside their own columns, and whether it descends."""
    found: dict[Field, bool] = {}
    for key in query.order_by if query.subject in ("steps", "runs") else ():
        space, dot, name = key.column.partition(".")
        if dot and space in ("tag", "param"):
            found.setdefault(Field(name, space), key.descending)  # type: ignore[arg-type]
        elif query.subject == "steps" and key.column in STATISTICS:
            found.setdefault(Field(key.column), key.descending)
    return found


def _check_region(query: Query, region: Region, snapshots: Sequence[Snapshot]) -> None:
    """A box has to suit one of the variables asked about. Scans pass over the others."""
    named = cell_variables(query) if query.subject == "cells" else query.var and [query.var]
    refusal = None
    for snapshot in snapshots:
        state = snapshot.state
        for var in named or state.variables:
            if (variable := state.variables.get(var)) is None:
                continue
            shaped = variable.shape is not None
            try:
                own = region.of_sites(variable.ndim) if var in state.stitched else region
                in_indices(own, var, state.axes(var), shaped).expand(var, variable.ndim, shaped)
                return
            except EmpressError as error:
                refusal = error if refusal is None or region.fits(variable.ndim) else refusal
    if refusal is not None:
        raise refusal


def cell_variables(query: Query) -> list[str]:
    """The variables in a condition on cells, in the order of their first mention."""
    tests = predicate.tests(query.where)
    return list(dict.fromkeys(field.name for test in tests for field in _fields(test)))


def cell_column(var: str) -> str:
    """The column that shows a variable in a table of cells."""
    return f"var.{var}" if var in CELL_COLUMNS else var


def _check_cells(query: Query, snapshots: Sequence[Snapshot]) -> None:
    if query.where is None:
        raise QueryError('a search for cells needs a condition, such as "temperature > 900"')
    fields = [field for test in predicate.tests(query.where) for field in _fields(test)]
    for field in (*fields, *(Field(var, magnitude=True) for var in query.also)):
        place = point_at(query.text, field)
        if field.space != "column":
            raise QueryError(f"a condition on cells names only variables, not {field}{place}")
        known = [v for s in snapshots if (v := s.state.variables.get(field.name))]
        if snapshots and not any(knows_variable(s, field.name) for s in snapshots):
            names = {var for s in snapshots for var in s.variables}
            error = unknown("variable", field.name, names, _place(snapshots))
            hint = " (to choose steps, give steps= or time=)" * (field.name in ("step", "time"))
            raise NotFoundError(f"{error}{hint}{place}")
        if any(variable.summary for variable in known):
            raise not_stored(field.name)
        if not field.magnitude and any(v.dtype.startswith("complex") for v in known):
            raise QueryError(f'"{field.name}" is complex; compare abs({field.name}){place}')
    for snapshot in snapshots:
        variables = snapshot.state.variables
        ndims = {
            variables[v].ndim: v for v in (*cell_variables(query), *query.also) if v in variables
        }
        if len(ndims) > 1:
            described = " and ".join(f'"{var}" has {ndim}' for ndim, var in ndims.items())
            raise QueryError(
                f"the variables of a search need the same number of axes, but {described}"
            )


def knows_variable(snapshot: Snapshot, var: str) -> bool:
    return var in snapshot.state.variables or var in snapshot.state.definitions


def flat_params(params: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested parameters under dotted names, as a condition spells them."""
    flat = {}
    for name, value in params.items():
        if isinstance(value, dict):
            flat.update(flat_params(value, f"{prefix}{name}."))
        else:
            flat[prefix + name] = tuple(value) if isinstance(value, list) else value
    return flat


def _fields(test: Test) -> Iterator[Field]:
    yield test.field
    for each in test.checks:
        if each.other is not None:
            if "tag" in (test.field.space, each.other.space):
                raise QueryError(
                    f"cannot compare {test.field} with {each.other}: a tag is compared with a "
                    "constant, and text takes single quotes"
                )
            yield each.other


def _place(snapshots: Sequence[Snapshot]) -> str:
    return f'run "{snapshots[0].name}"' if len(snapshots) == 1 else "any run"


def _misnamed(what: str, name: str, known: set[str], runs: Sequence[Snapshot]) -> NotFoundError:
    """A condition that is given as the first argument lands where a name belongs."""
    error = unknown(what, name, known, _place(runs))
    if name.startswith(("tag.", "not ")) or not set(name).isdisjoint("<>="):
        return NotFoundError(f"{error} (a condition goes in where=)")
    return error


def _tag_types(name: str, snapshots: Sequence[Snapshot]) -> set[str]:
    types: set[str] = {s.state.tag_types[name] for s in snapshots if name in s.state.tag_types}
    if not types:
        known = {tag for s in snapshots for tag in s.state.tag_types}
        raise unknown("tag", name, known, _place(snapshots))
    return types


def _types(query: Query, field: Field, snapshots: Sequence[Snapshot]) -> set[str]:
    """The types that a field can have. Empty where anything goes."""
    if field.space == "tag":
        if query.subject in ("variables", "tag_types"):
            raise QueryError(f"a query for {query.subject} cannot test {field}")
        return _tag_types(field.name, snapshots)
    if field.space == "param":
        runs = [flat_params(s.params) for s in snapshots]
        if not any(field.name in params for params in runs):
            known = {name for params in runs for name in params}
            raise unknown("parameter", field.name, known, _place(snapshots))
        return {type_of(params[field.name]) for params in runs if field.name in params}
    if query.subject == "cells":
        return {_NUMBER}
    fields = FIELDS[query.subject]
    if field.name not in fields:
        error = unknown("column", field.name, fields, query.subject)
        hint = "text takes single quotes"
        if any(field.name in s.state.tag_types for s in snapshots):
            hint = f"for the tag, write tag.{field.name}"
        elif field.name in ("start", "stop"):
            hint = "to search by place, give a box"
        elif any(knows_variable(s, field.name) for s in snapshots):
            hint = f"for the variable, write var = '{field.name}'; for its values, min, max or find"
        raise QueryError(f"{error} ({hint})")
    if field.name == "value" and query.name is not None:
        return _tag_types(query.name, snapshots)
    return {kind} if (kind := fields[field.name]) else set()


def type_of(value: Any) -> str:
    if isinstance(value, int | float | np.number | np.bool_):
        return _NUMBER
    if isinstance(value, tuple | list):
        return "sequence"
    return _TEXT if isinstance(value, str) else "bytes" if isinstance(value, bytes) else "none"


def _check_pair(field: Field, types: set[str], other: Field, other_types: set[str]) -> None:
    mine, theirs = ({_NUMBER if t == "bool" else t for t in each} for each in (types, other_types))
    if mine and theirs and mine.isdisjoint(theirs):
        raise QueryError(
            f"{field} has the type {' or '.join(sorted(types))}, and cannot be compared with "
            f"{other}, of type {' or '.join(sorted(other_types))}"
        )


def _check_operand(field: Field, types: set[str], check: Check) -> None:
    types = types | {_NUMBER} if "bool" in types else types
    if check.op == "in" and type_of(check.value) != "sequence":
        raise QueryError(f"{field} in ... needs a list of values, not {check.value!r}")
    if check.op in ("like", "glob") and type_of(check.value) != _TEXT:
        raise QueryError(f"{check.op} needs a pattern in single quotes, not {check.value!r}")
    if (field.magnitude or check.op == "isnan") and types and _NUMBER not in types:
        raise QueryError(f"{field} is not a number")
    if check.other is not None or check.op in ("true", "has", "isnan") or not types:
        return
    for value in check.value if check.op == "in" else (check.value,):
        if type_of(value) not in types:
            raise QueryError(
                f"{field} has the type {' or '.join(sorted(types))}, "
                f"and cannot be compared with {value!r}"
            )
