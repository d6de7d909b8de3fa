"""Tables on standard output: for people, for spreadsheets and for programs."""

import csv
import json
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from empress.core.table import Table
from empress.core.text import aligned, json_value

FORMATS = ("table", "csv", "json")

_ROWS_AT_ONCE = 10_000
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def print_table(table: Table, format: str = "table") -> None:
    if format == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(map(_csv_cell, table.columns))
        writer.writerows(map(_csv_cell, row) for row in _rows(table))
    elif format == "json":
        sys.stdout.write("[")
        for number, row in enumerate(_rows(table)):
            record = dict(zip(table.columns, map(json_value, row), strict=True))
            sys.stdout.write((",\n " if number else "") + json.dumps(record, ensure_ascii=False))
        print("]")
    else:
        for first in range(0, max(1, len(table)), _ROWS_AT_ONCE):
            page = table[first : first + _ROWS_AT_ONCE]
            print("\n".join(aligned(page.columns, [page.values(name) for name in page.columns])))


def _rows(table: Table) -> Iterator[tuple[Any, ...]]:
    for first in range(0, len(table), _ROWS_AT_ONCE):
        page = table[first : first + _ROWS_AT_ONCE]
        yield from zip(*map(page.values, page.columns), strict=True)


def _csv_cell(value: Any) -> Any:
    if isinstance(value, str):
        # An apostrophe keeps a spreadsheet from running the text as a formula.
        # Text that already has one there gets another, so that it can be read back.
        return "'" + value if value.lstrip("'").startswith(_FORMULA_STARTS) else value
    if isinstance(value, tuple | list):
        return str(list(value))
    if isinstance(value, np.floating):
        return float(value)
    return value.hex() if isinstance(value, bytes) else value
