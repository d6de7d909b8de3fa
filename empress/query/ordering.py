"""Sorting an answer by its columns, or by their magnitudes."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from empress.core.errors import QueryError
from empress.core.parser import SortKey
from empress.core.table import Table
from empress.query import rows

Rows = TypeVar("Rows", bound=Table)


def ordered(table: Rows, keys: Sequence[SortKey]) -> Rows:
    if not any(key.magnitude for key in keys):
        return table.sorted([key[:2] for key in keys]) if keys else table
    columns, pairs = {"": np.arange(len(table))}, []
    for name, descending, magnitude in keys:
        column = table[name]
        if magnitude and column.ndim > 1:
            raise QueryError(f"cannot order by abs({name}), which is not one number")
        if magnitude and column.dtype.kind == "i":  # NumPy leaves the lowest integer negative
            column = np.abs(column).view(f"u{column.itemsize}")
        elif magnitude:
            column = rows.absolute(column)
        columns[name := f"abs({name})" if magnitude else name] = column
        pairs.append((name, descending))
    return table[Table.of(columns).sorted(pairs)[""]]
