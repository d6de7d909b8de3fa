"""The catalog as one ordinary SQLite file, with the keys and indexes that Datasette uses."""

import contextlib
import json
import sqlite3
from pathlib import Path
from typing import Any

import pyarrow as pa
import sqlite_utils

from empress.core.errors import StorageError
from empress.interop import batches
from empress.query.reader import Reader
from empress.query.sql_columns import ANY_INTEGER
from empress.query.sql_tables import TABLES

_KEYS: dict[str, Any] = {"runs": "run", "steps": ("run", "step"), "variables": ("run", "var")}
_INDEXES = {
    "chunks": (("run", "step"), ("var", "step")),
    "tags": (("run", "step"), ("name", "value"), ("var", "step")),
}
_WIDE = (pa.uint64(), ANY_INTEGER)
_ROWS_AT_ONCE = 10_000


def write(reader: Reader, run: str | None, path: Path) -> None:
    try:
        with contextlib.closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA journal_mode = OFF")  # a failed export is thrown away
            database = sqlite_utils.Database(connection)
            for table in TABLES:
                _write_table(database, reader, run, table)
    except sqlite3.Error as error:
        raise StorageError(f"cannot write the SQLite file: {error}") from error


def _write_table(database: Any, reader: Reader, run: str | None, table: str) -> None:
    schema = batches.schema(reader, run, table)
    database[table].create(
        {field.name: _declared(field.type) for field in schema},
        pk=_KEYS.get(table),
        foreign_keys=[] if table == "runs" else [("run", "runs", "run")],
    )
    insert = f"INSERT INTO {table} VALUES ({', '.join('?' * len(schema))})"
    with database.conn:
        for batch in batches.batches(reader, run, table, schema):
            for first in range(0, len(batch), _ROWS_AT_ONCE):
                columns = map(_values, batch.slice(first, _ROWS_AT_ONCE).columns)
                database.conn.executemany(insert, zip(*columns, strict=True))
    for index in _INDEXES.get(table, ()):
        database[table].create_index(index)


def _declared(kind: Any) -> type:
    if kind in _WIDE or pa.types.is_binary(kind):
        return bytes  # an INTEGER column would turn the digits of a wide integer into a float
    if pa.types.is_floating(kind):
        return float
    return int if pa.types.is_primitive(kind) else str


def _values(array: Any) -> list[Any]:
    """Lists become JSON, and integers from 2**63 on their digits, which SQLite cannot round."""
    values = array.to_pylist()
    if pa.types.is_list(array.type):
        return [None if value is None else json.dumps(value) for value in values]
    if array.type in _WIDE:
        return [None if v is None else int(v) if v < 2**63 else str(v) for v in values]
    return values
