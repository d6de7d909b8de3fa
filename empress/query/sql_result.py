"""DuckDB's answer as a table."""

from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from empress.core.columns import Array, objects
from empress.core.errors import QueryError
from empress.core.table import Table


def table_of(relation: Any) -> Table:
    for name, kind in zip(relation.columns, map(str, relation.types), strict=True):
        if "UHUGEINT" in kind or "BIGNUM" in kind:  # Arrow would hand these over garbled
            raise QueryError(f'the column "{name}" is {kind}; cast it to HUGEINT or VARCHAR')
    arrow = relation.to_arrow_table()
    arrays: dict[str, Array] = {}
    for given, column in zip(arrow.column_names, arrow.columns, strict=True):
        name, repeat = given, 0
        while name in arrays:
            name = f"{given}_{(repeat := repeat + 1)}"
        arrays[name] = _column(column)
    return Table.of(arrays)


def _column(column: Any) -> Array:
    """NULL is NaN among floats, and None elsewhere, so that integers stay integers."""
    kind = column.type
    is_exact = pa.types.is_integer(kind) or pa.types.is_boolean(kind)
    if pa.types.is_floating(kind) or (is_exact and not column.null_count):
        return column.to_numpy()
    if pa.types.is_string(kind):
        return column.to_numpy()
    values = list(map(_plain, column.to_pylist()))
    if pa.types.is_decimal(kind) and kind.scale:
        return np.array(values, np.float64)
    if pa.types.is_decimal(kind) and all(v is not None and abs(v) < 2**63 for v in values):
        return np.array(values, np.int64)  # a sum of integers is HUGEINT
    return objects(values)


def _plain(value: Any) -> Any:
    if isinstance(value, bool | int | float | str | bytes | None):
        return value
    if isinstance(value, Decimal):
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return str(value)  # dates and times
