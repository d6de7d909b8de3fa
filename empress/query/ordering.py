"""Sorting an answer by its columns, or by their magnitudes, and keeping its first rows."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from empress.core.columns import Array
from empress.core.errors import QueryError
from empress.core.parser import SortKey
from empress.core.table import LONG_ROWS, Table, order_of
from empress.query import rows

Rows = TypeVar("Rows", bound=Table)

_ROWS_AT_ONCE = 4 * LONG_ROWS


def ordered(table: Rows, keys: Sequence[SortKey], limit: int | None = None) -> Rows:
    """With a `limit`, a long table is gone through in stretches, and never held whole."""
    if not keys:
        return table if limit is None else table[:limit]
    if limit is None or limit > _ROWS_AT_ONCE:
        return table.take(_order(table, keys, limit))
    best = np.empty(0, np.int64)
    for first in range(0, max(1, len(table)), _ROWS_AT_ONCE):
        # The best so far come first, and so win ties as they would in one stable sort.
        rivals = np.append(best, np.arange(first, min(first + _ROWS_AT_ONCE, len(table))))
        best = rivals[_order(table.take(rivals), keys, limit)]
    return table.take(best)


def _order(table: Table, keys: Sequence[SortKey], limit: int | None) -> Array:
    found = [_key(table, *key) for key in keys]
    _, leading, descending = found[0]
    if limit and limit < len(table) // 2 and leading.ndim == 1 and leading.dtype.kind in "iuf":
        known = leading[leading == leading]
        if len(known) > limit:  # only the rows that reach the last value kept need sorting
            place = len(known) - limit if descending else limit - 1
            last = np.partition(known, place)[place]
            near = np.flatnonzero(leading >= last if descending else leading <= last)
            return near[order_of([(n, c[near], d) for n, c, d in found], len(near))[:limit]]
    return order_of(found, len(table))[:limit]


def _key(table: Table, name: str, descending: bool, magnitude: bool) -> tuple[str, Array, bool]:
    column = table[name]
    if not magnitude:
        return name, column, descending
    if column.ndim > 1:
        raise QueryError(f"cannot order by abs({name}), which is not one number")
    if column.dtype.kind == "i":  # NumPy leaves the lowest integer negative
        return f"abs({name})", np.abs(column).view(f"u{column.itemsize}"), descending
    return f"abs({name})", rows.absolute(column), descending
