"""Joining two tables on declared correlation keys, reading no column that is not asked for."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from empress.core.columns import Array
from empress.core.errors import UsageError
from empress.core.table import Table
from empress.query.request import TIME_TOLERANCE

_MAX_PAIRS = 10**8
_TYPES = {"step": "integer", "time": "float", "var": "text", "name": "text"}


def correlation_keys(params: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The columns on which a run's tables can be joined with another's."""
    types = _TYPES | dict.fromkeys(("start", "stop", "index"), "index")
    units = {"time": params.get("time_units")}
    return {key: {"type": kind, "units": units.get(key)} for key, kind in types.items()}


def joined(left: Table, right: Table, keys: Sequence[str], columns: Sequence[str] | None) -> Table:
    """Every pair of rows with equal keys, in the left table's order. No key equals NaN or None."""
    if not keys:
        raise UsageError("a join needs at least one key")
    partners: dict[tuple[Any, ...], list[int]] = {}
    ours, theirs = zip(*(_comparable(key, left, right) for key in keys), strict=True)
    for row, found in enumerate(zip(*theirs, strict=True)):
        if None not in found:
            partners.setdefault(found, []).append(row)
    matches = [partners.get(found, ()) for found in zip(*ours, strict=True)]
    if (pairs := sum(map(len, matches))) > _MAX_PAIRS:
        raise UsageError(
            f"the join has {pairs:,} rows, over the limit of {_MAX_PAIRS:,}; add a key"
        )
    rows = np.repeat(np.arange(len(left)), list(map(len, matches)))
    others = np.array([row for found in matches for row in found], np.int64)
    arrays = {key: left[key][rows] for key in keys}
    for name in (n for n in left.columns if n not in keys) if columns is None else columns:
        arrays |= {f"left.{name}": left[name][rows], f"right.{name}": right[name][others]}
    return Table.of(arrays)


def _comparable(key: str, left: Table, right: Table) -> tuple[list[Any], list[Any]]:
    if key == "time":
        return _same_times(left[key], right[key])
    axes = [{len(v) for v in table.values(key) if isinstance(v, tuple)} for table in (left, right)]
    if all(axes) and axes[0].isdisjoint(axes[1]):
        raise UsageError(
            f'cannot join on "{key}", whose types differ: it has {min(axes[0])} axes on the left, '
            f"and {min(axes[1])} on the right"
        )
    return left.values(key), right.values(key)


def _same_times(left: Array, right: Array) -> tuple[list[Any], list[Any]]:
    """Numbers that are equal where times match as `time=` would match them."""
    times, rows = np.unique(np.concatenate([left, right]).astype(float), return_inverse=True)
    apart = ~(np.diff(times, prepend=np.nan) <= TIME_TOLERANCE * np.abs(times))
    numbers = np.where(np.isnan(times), None, apart.cumsum())[rows].tolist()
    return numbers[: len(left)], numbers[len(left) :]
