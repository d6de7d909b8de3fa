"""Pages of rows as one DuckDB view, held in as little memory as is easy."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from empress.core.table import Table
from empress.query.sql_columns import ANY_INTEGER, Piece, arrow_type, conformed, piece
from empress.query.sql_tables import INTEGER, NATIVE, REAL, TABLES, TEXT, WHOLE

_INTEGER_BITS = {pa.int8(): 7, pa.int16(): 15, pa.int32(): 31, pa.int64(): 63}


class View:
    """One of `TABLES`. Columns that are not wanted keep their names, for errors to suggest."""

    def __init__(self, table: str, wanted: set[str], pages: Iterable[Table]) -> None:
        self._table = table
        self._declared = TABLES[table]
        self._pieces: dict[str, list[Piece]] = {name: [] for name in wanted}
        self._rows = 0
        for page in pages:
            self._rows += len(page)
            for name, pieces in self._pieces.items():
                part = piece(page, name, self._declared[name])
                is_key = self._declared[name] in (TEXT, INTEGER)
                pieces.append(Piece(_narrowed(part.array)) if is_key else part)

    def texts(self, name: str) -> set[str]:
        arrays = (part.array for part in self._pieces[name] if len(part.array))
        return {text for array in arrays for text in array.dictionary.to_pylist()}

    def create(self, connection: Any) -> None:
        arrays = {"?": pa.nulls(self._rows)}  # count(*) names no column
        shown = []
        for name, declared in self._declared.items():
            if name in self._pieces:
                expression = self._column(name, declared, arrays)
            else:
                expression = f"NULL::{ {NATIVE: REAL, WHOLE: INTEGER}.get(declared, declared) }"
            shown.append(f'{expression} AS "{name}"')
        register(connection, f"_{self._table}", pa.table(arrays))
        connection.sql(
            f"CREATE VIEW {self._table} AS SELECT {', '.join(shown)} FROM _{self._table}"
        )

    def _column(self, name: str, declared: str, arrays: dict[str, Any]) -> str:
        """Adds the column's arrays, and returns the expression that shows them."""
        pieces = [part for part in self._pieces.pop(name) if len(part.array)]
        wanted = arrow_type(declared, (kind for part in pieces for kind in part.kinds))
        if declared in (TEXT, INTEGER):
            wanted = max((p.array.type for p in pieces), key=lambda t: t.bit_width, default=wanted)
        for position, part in enumerate(pieces):
            pieces[position] = conformed(part, wanted)
        arrays[name] = pa.chunked_array([part.array for part in pieces], wanted)
        if any(part.inexact is not None for part in pieces):
            marks = [
                pa.nulls(len(p.array), "bool") if p.inexact is None else p.inexact for p in pieces
            ]
            arrays[f"{name}?"] = pa.chunked_array(marks, pa.bool_())
            exact = f"{name}_text" if pa.types.is_list(wanted) else f"{name}_int"
            return (
                f'CASE WHEN "{name}?" THEN error(\'{self._table}.{name} mixes types here, and '
                f"DOUBLE would round an integer beyond 2**53; use {exact}, or keep to one "
                f'{"name" if name == "value" else "var"} in WHERE\') ELSE "{name}" END'
            )
        if declared == INTEGER:
            return f'"{name}"::BIGINT'
        return f'"{name}"::HUGEINT' if wanted == ANY_INTEGER else f'"{name}"'


def register(connection: Any, name: str, table: Any) -> None:
    connection.register(name, _Stream(table))


class _Stream:
    """Given a `pyarrow.Table`, DuckDB would let Arrow filter it: with threads, and copies."""

    def __init__(self, table: Any) -> None:
        self._table = table

    def __arrow_c_schema__(self) -> Any:
        return self._table.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self._table.__arrow_c_stream__(requested_schema)


def _narrowed(array: Any) -> Any:
    """Integers, or a dictionary's codes, in the fewest bytes."""
    if not len(array):
        return array
    if pa.types.is_dictionary(array.type):
        return pa.DictionaryArray.from_arrays(_narrowed(array.indices), array.dictionary)
    reach = max(abs(end or 0) for end in pc.min_max(array).as_py().values())
    return array.cast(next((t for t, bits in _INTEGER_BITS.items() if reach < 2**bits), pa.int64()))
