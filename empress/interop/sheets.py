"""A CSV or Parquet file as named columns, with the place of each row."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from empress.core.errors import UsageError
from empress.core.values import MAX_VALUE_BYTES
from empress.storage import disk


class Sheet(NamedTuple):
    """Names are in lower case. The cells of a CSV file are all text."""

    path: Path
    columns: dict[str, Sequence[Any]]
    places: Sequence[int]
    is_csv: bool

    def error(self, row: int, problem: object) -> UsageError:
        place = f"{'line' if self.is_csv else 'row'} {self.places[row]}"
        return UsageError(f"{self.path}, {place}: {problem}; nothing was tagged")


def read(path: Path, delimiter: str, encoding: str) -> Sheet:
    with disk.failing_to("read", str(path)):
        if path.suffix.lower() in (".parquet", ".pq"):
            return _parquet(path)
        return _csv(path, "\t" if delimiter in ("tab", r"\t") else delimiter, encoding)


def _parquet(path: Path) -> Sheet:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with open(path, "rb") as file:
            table = pq.ParquetFile(file).read()
    except pa.ArrowException as error:
        raise UsageError(f"cannot read {path} as Parquet: {error}") from None
    columns = _named(path, table.column_names, [column.to_pylist() for column in table.columns])
    return Sheet(path, columns, range(1, len(table) + 1), False)


def _csv(path: Path, delimiter: str, encoding: str) -> Sheet:
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise UsageError(f'--delimiter takes one character, or "tab", not {delimiter!r}')
    csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_VALUE_BYTES))
    rows, lines, line = [], [], 1
    try:
        with open(path, newline="", encoding=encoding) as file:
            reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
            for row in reader:
                if "".join(row).strip():
                    rows.append(row)
                    lines.append(line)
                line = reader.line_num + 1
    except (UnicodeError, LookupError) as error:
        raise UsageError(
            f"cannot read {path} as {encoding} text ({error}); give --encoding, such as cp1252 "
            "or utf-16, or end a Parquet file's name in .parquet"
        ) from None
    except csv.Error as error:
        raise UsageError(
            f"{path}, line {line}: {error}; check its quotes, and --delimiter"
        ) from None
    if not rows:
        raise UsageError(f"{path} is empty; it needs a line of column names, and one for each tag")
    sheet = Sheet(path, {}, lines[1:], True)
    header, *body = rows
    for number, row in enumerate(body):
        if len(row) != len(header):
            raise sheet.error(
                number,
                f"it has {len(row)} cells, but the column names on line {lines[0]} are "
                f"{len(header)}: {header}. The names must come first, a cell that holds "
                f'"{delimiter}" needs double quotes, and another separator needs --delimiter',
            )
    return sheet._replace(columns=_named(path, header, list(zip(*body, strict=True))))


def _named(path: Path, names: list[str], columns: Sequence[Any]) -> dict[str, Sequence[Any]]:
    if not columns or not len(columns[0]):
        raise UsageError(f"{path} has no row below its column names")
    found: dict[str, Sequence[Any]] = {}
    for given, cells in zip(names, columns, strict=True):
        if (name := given.strip().lower()) in found:
            raise UsageError(f'{path} has two columns named "{name}"')
        if name or any(cells):
            found[name] = cells
    return found
