"""A table of the catalog as Arrow batches of one schema, a page in memory at a time."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from empress.query.reader import Reader
from empress.query.request import Query
from empress.query.sql_columns import arrow_type, conformed, piece
from empress.query.sql_tables import NATIVE, TABLES, WHOLE, pages


def schema(reader: Reader, run: str | None, table: str) -> Any:
    """Takes a pass over the columns whose type depends on their values."""
    declared = TABLES[table]
    kinds: dict[str, set[str]] = {name: set() for name in declared}
    for page in pages(reader, Query(table, run)):
        for name in declared:
            if declared[name] in (NATIVE, WHOLE):
                kinds[name] |= piece(page, name, declared[name]).kinds
    return pa.schema({name: arrow_type(declared[name], kinds[name]) for name in declared})


def batches(reader: Reader, run: str | None, table: str, schema: Any) -> Iterator[Any]:
    """A value that its column would round is NULL there, and exact in the companion column."""
    for page in pages(reader, Query(table, run)):
        if len(page):
            pieces = (conformed(piece(page, f.name, TABLES[table][f.name]), f.type) for f in schema)
            yield pa.record_batch([part.array for part in pieces], schema=schema)
