"""A process that answers queries for the service."""

import itertools
import sys
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from empress.core import wire
from empress.core.box import Region
from empress.core.errors import UsageError
from empress.core.table import Table
from empress.core.text import json_value, size_text
from empress.query import request, sql
from empress.remote import confined, tables
from empress.remote.messages import PRIVATE_COLUMNS, Ask, Explain, RefusedError, Sql, Stream, Text
from empress.remote.shelf import Shelf

Request = Ask | Stream | Explain | Sql | Text

_SHORT_ROWS = 2000
_ROWS_A_FRAME = 10_000


def answer(shelf: Shelf, asked: Request, max_result_bytes: int) -> Iterator[bytes]:
    if isinstance(asked, Text):
        yield from _answer_text(shelf, asked, max_result_bytes)
        return
    reader = shelf.reader(asked.pins)
    match asked:
        case Ask():
            table = reader.ask(lambda: asked.query)
            is_lazy = asked.query.subject in ("chunks", "tags") and len(table) > _SHORT_ROWS
            columns = () if is_lazy and asked.columns is None else asked.columns
            yield _encoded(table, columns, asked.rows, max_result_bytes)
        case Stream():
            batches = reader.stream(lambda: asked.query, max(1, asked.rows))
            for batch in itertools.islice(batches, asked.skip, None):
                yield _encoded(batch, None, None, max_result_bytes)
            yield tables.encode({}, {"end": True})
        case Explain():
            yield wire.encode(reader.ask(lambda: asked.query).explain())
        case Sql():
            table = sql.answer(reader, asked.text, asked.params, asked.run)
            yield _encoded(table, None, None, max_result_bytes)


def _answer_text(shelf: Shelf, asked: Text, max_result_bytes: int) -> Iterator[bytes]:
    if asked.format not in ("json", "arrow"):
        raise UsageError(f'format is "json" or "arrow", not "{asked.format}"')
    reader = shelf.reader(shelf.pins(asked.run))
    if asked.text.lstrip().lower().startswith(("select", "with", "from", "(")):
        table = sql.answer(reader, asked.text, asked.params, asked.run)
    else:
        box = Region.parse(asked.box) if asked.box else None
        steps = request.StepSet.parse(asked.steps) if asked.steps else None
        filters = {"var": asked.var, "box": box, "steps": steps}
        table = reader.ask(lambda: request.parse(asked.text, asked.run, asked.params, **filters))
    names = asked.columns or table.columns
    if asked.format == "arrow":
        yield _encoded(table, names, asked.rows, max_result_bytes)
        return
    chosen = _chosen(table, names, asked.rows, max_result_bytes)
    yield b'{"length":%d,"columns":%b,"rows":[' % (len(table), msgspec.json.encode(names))
    size_bytes = 0
    for first in range(0, len(chosen), _ROWS_A_FRAME):
        page = chosen[first : first + _ROWS_A_FRAME]
        rows = [json_value(row) for row in zip(*map(page.values, names), strict=True)]
        data = b"," * bool(first) + msgspec.json.encode(rows)[1:-1]
        _check_size(size_bytes := size_bytes + len(data), max_result_bytes)
        yield data
    yield b"]}"


def _chosen(table: Table, names: tuple[str, ...], rows: Any, max_result_bytes: int) -> Table:
    if private := PRIVATE_COLUMNS.intersection(set(names) - set(table.columns)):
        raise UsageError(f'the column "{private.pop()}" stays on the server')
    chosen = table if rows is None else table[slice(*rows)]
    for size_bytes in itertools.accumulate(chosen[name].nbytes for name in names):
        _check_size(size_bytes, max_result_bytes)
    return chosen


def _check_size(size_bytes: int, max_result_bytes: int) -> None:
    if size_bytes > max_result_bytes:
        raise RefusedError(
            f"the answer is larger than the server's limit of {size_text(max_result_bytes)}; "
            "ask for fewer rows or columns, or stream cells with find_batches"
        )


def _encoded(
    table: Table, names: tuple[str, ...] | None, rows: Any, max_result_bytes: int
) -> bytes:
    hidden = tuple(name for name in table.hidden if name not in PRIVATE_COLUMNS)
    names = table.columns + hidden if names is None else names
    chosen = _chosen(table, names, rows, max_result_bytes)
    notes = {
        "kind": type(table).__name__,
        "length": len(table),
        "columns": table.columns,
        "hidden": hidden,
    }
    data = tables.encode({name: chosen[name] for name in names}, notes)
    _check_size(len(data), max_result_bytes)  # only now is the size of its texts known
    return data


def main(path: str, max_result_bytes: int, max_memory_bytes: int) -> None:
    shelf = Shelf(path)
    tables.encode({"": np.zeros(1)}, {})  # Arrow's late imports must not count as a query's time
    confined.serve(Request, lambda asked: answer(shelf, asked, max_result_bytes), max_memory_bytes)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
