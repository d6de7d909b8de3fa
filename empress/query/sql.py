"""One read-only SELECT, answered by DuckDB. Importing this module imports DuckDB and Arrow."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import duckdb
import numpy as np

from empress.core.errors import EmpressError, QueryError, UsageError, unknown
from empress.core.table import Table
from empress.query import sql_narrow, sql_needs, sql_result
from empress.query.reader import Reader
from empress.query.request import Query
from empress.query.sql_tables import TABLES, pages
from empress.query.sql_views import View, register

Params = Mapping[str, Any] | None

_CONFIGURATION: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_persistent_secrets": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "threads": 1,  # so that every rank gets the same order of groups, and the same rounded sums
}


def answer(reader: Reader, text: str, params: Params = None, run: str | None = None) -> Table:
    """SQL over the reader's runs, or over one.

    A collective reader is asked once for each table, whatever the text and whatever fails, so
    ranks stay in step even when their statements differ.
    """
    unasked = list(TABLES)
    try:
        with _connection() as connection:
            statement = _Statement(connection, text, params)
            views = {}
            while unasked:
                table = unasked.pop(0)
                if need := statement.needs.get(table):
                    query = Query(table, run, need.where)
                    views[table] = View(table, need.columns, pages(reader, query))
                else:
                    _pass(reader)
            return statement.run(views)
    except Exception:
        for _ in unasked:
            _pass(reader)
        raise


def over(tables: Mapping[str, Table], text: str, params: Params = None) -> Table:
    """SQL over the given tables. Those named as a store's are shown as a store's would be."""
    with _connection() as connection:
        statement = _Statement(connection, text, params)
        views = {}
        for name, table in tables.items():
            if name not in TABLES:
                register(connection, name, table.to_arrow())
            elif need := statement.needs.get(name):
                views[name] = View(name, need.columns, [table])
        return statement.run(views)


def _pass(reader: Reader) -> None:
    """Take part in a collective ask with no question, as a rank with bad arguments does."""

    def nothing() -> Query:
        raise UsageError("this rank asks for nothing")

    with contextlib.suppress(EmpressError):
        reader.ask(nothing)


@contextlib.contextmanager
def _connection() -> Iterator[Any]:
    try:
        with duckdb.connect(config=_CONFIGURATION) as connection:
            connection.sql("SET enable_progress_bar = false")
            connection.sql("SET enable_external_access = false")
            connection.sql("SET lock_configuration = true")
            yield connection
    except duckdb.Error as error:
        raise QueryError(str(error)) from None
    except RecursionError:
        raise QueryError("the SQL is nested too deeply") from None
    except UnicodeEncodeError:
        raise QueryError("the SQL, or one of its parameters, is not valid Unicode") from None


class _Statement:
    def __init__(self, connection: Any, text: str, params: Params) -> None:
        if not isinstance(text, str):
            raise UsageError(f"SQL is text, not {text!r}")
        self._connection = connection
        self._text = text
        tree = _parse(connection, text)
        given = _used(tree, params)
        self._params = {name: _plain(value) for name, value in given.items()}
        self.needs = sql_needs.needs(tree, self._params)
        self._for_narrow_floats = sql_narrow.rewritten(text, tree, given)
        if self._for_narrow_floats != text:
            self.needs["chunks"].columns.add("dtype")

    def run(self, views: dict[str, View]) -> Table:
        is_rewritten = self._for_narrow_floats != self._text and "chunks" in views
        is_narrow = is_rewritten and not views["chunks"].texts("dtype").isdisjoint(
            sql_narrow.NARROW
        )
        for table in TABLES:
            (views.get(table) or View(table, set(), [])).create(self._connection)
        try:
            return self._result(self._for_narrow_floats if is_narrow else self._text)
        except (duckdb.BinderException, duckdb.CatalogException, duckdb.ConversionException):
            # Only `execute` points at the place, and it should be in the text that the user wrote.
            self._connection.execute(self._text, self._params).fetchmany(1)
            raise

    def _result(self, text: str) -> Table:
        return sql_result.table_of(self._connection.sql(text, params=self._params or None))


def _parse(connection: Any, text: str) -> sql_needs.Tree:
    text.encode()
    statements = connection.extract_statements(text)  # its errors have a pointer
    ((serialized,),) = connection.execute(
        "SELECT json_serialize_sql(?, skip_null := true, skip_empty := true)", [text]
    ).fetchall()
    tree = json.loads(serialized)
    if tree["error"] or len(statements) != 1:
        raise QueryError(
            "SQL here is read-only, and takes exactly one SELECT statement (a PIVOT must list its "
            "values with IN); to change a store, use tag, untag, hide or delete"
        )
    return tree["statements"][0]


def _used(tree: sql_needs.Tree, params: Params) -> dict[str, Any]:
    """The parameters that the statement names. As in SQL, their case does not matter."""
    if not isinstance(params, Mapping | None):
        raise UsageError(f'params maps names to values, as in {{"x": 900}}; it is not {params!r}')
    given = {str(name).lower(): value for name, value in (params or {}).items()}
    names = [entry["key"].lower() for entry in tree.get("named_param_map", ())]
    for name in names:
        if name not in given:
            raise QueryError(
                f"{unknown('parameter', name, given)} "
                f'(write ${name}, and pass params={{"{name}": ...}} or --param {name}=...)'
            )
    return {name: given[name] for name in names}


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return list(map(_plain, value)) if isinstance(value, list | tuple | range) else value
