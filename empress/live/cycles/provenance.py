"""A journal's transitions as a table, under the conditions that every other query takes."""

import datetime
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from empress.core import columns, predicate
from empress.core.columns import Array
from empress.core.errors import unknown
from empress.core.parser import parse_condition
from empress.core.predicate import Field
from empress.core.table import Table
from empress.live.cycles.batches import Event, decode_batch
from empress.storage.journal import Journal

_ROWS_AT_ONCE = 2**16


def history(journal: Journal, item: str | None, where: str | None, params: Any) -> Table:
    """Filtered piece by piece, so that only the answer has to fit in memory."""
    tables, rows = [], list[tuple[Any, ...]]()
    for _, data in journal.read(0):
        batch = decode_batch(data)
        if item is None or item in batch.items:
            moment = datetime.datetime.fromtimestamp(batch.date, datetime.UTC)
            date = moment.isoformat(timespec="milliseconds")
            rows += [(e.seq, date, *e[2:]) for e in batch.events() if item in (None, e.item)]
        if len(rows) >= _ROWS_AT_ONCE:
            part = select(Event._fields, rows, where, params)
            tables.append(Table.of(part.arrays()))
            rows = []
    return Table.concatenate([*tables, select(Event._fields, rows, where, params)])


def select(
    names: tuple[str, ...], rows: Sequence[tuple[Any, ...]], where: str | None, params: Any
) -> Table:
    """The rows that meet a condition on their columns, or on `detail.KEY`."""
    table = Table.of_rows(names, rows)
    if where is None:
        return table

    def column(field: Field) -> Array:
        space, dot, key = str(field).partition(".")
        if dot and space == "detail" and space in names:
            values = columns.objects([detail.get(key) for detail in table.values("detail")])
        elif str(field) in names:
            values = table[field.name]
        else:
            raise unknown("column", field, names)
        if field.magnitude:
            sizes = [abs(v) if isinstance(v, int | float) else None for v in values.tolist()]
            return columns.objects(sizes)
        return values

    def leaf(test: predicate.Test) -> Any:
        if test.checks[0].op == "has":
            return np.array([value is not None for value in column(test.field).tolist()], bool)
        return predicate.matches(test, functools.cache(column), exact=True)

    condition = parse_condition(where, params)
    for test in predicate.tests(condition):  # a slip must not hide behind a short cut
        column(test.field)
    return table[np.broadcast_to(predicate.evaluate(condition, leaf), len(table))]
