"""A table of features, one tag a row, added to a batch of tags."""

import collections
import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from empress.client.afterwards import Tagging
from empress.core.box import Box, Region
from empress.core.errors import NotFoundError, UsageError, unknown
from empress.interop import tag_cells
from empress.interop.sheets import Sheet
from empress.interop.tag_cells import PARSERS, is_blank

_PLAIN = ("name", "value", "step", "var", "box", "start", "stop", "run", "type")
_EXPORTED = ("time", "value_int", "value_text")
_SYNONYMS = {"tag": "name", "variable": "var"}
_CORNER = re.compile(r"(start|stop)_\d+|[xyz][01]")


def prepared(sheet: Sheet, defaults: Mapping[str, Any], ignore: Iterable[str]) -> Sheet:
    """With known columns only. `defaults` stand in for columns that the file lacks."""
    ignored, columns = {name.strip().lower() for name in ignore}, {}
    for given, cells in sheet.columns.items():
        if given in ignored:
            continue
        name = given if _SYNONYMS.get(given) in sheet.columns else _SYNONYMS.get(given, given)
        if name not in _PLAIN + _EXPORTED and not _CORNER.fullmatch(name):
            raise UsageError(f"{sheet.path}: {_unknown_column(name)}")
        columns[name] = cells
    for name, value in defaults.items():
        if value is not None:
            if name in columns:
                raise UsageError(f'{sheet.path} has a column "{name}", so give no other {name}')
            columns[name] = [value] * len(sheet.places)
    if "name" not in columns:
        raise UsageError(f'{sheet.path} has no column "name"; add one, or give the tags\' NAME')
    if "time" in columns and "step" not in columns:
        raise UsageError(f'{sheet.path} has a column "time", but tags are placed by "step"')
    return sheet._replace(columns=columns)


def _unknown_column(name: str) -> str:
    if separator := re.search(r"[;,|\t]", name):
        return f"its column names are separated by {separator[0]!r}; give that as --delimiter"
    if "\0" in name:
        return "it is not UTF-8 text; give --encoding, such as utf-16-le"
    return f"{unknown('column', name, _PLAIN, 'tag files')} (to pass over it: --ignore {name!r})"


def of_one_run(sheet: Sheet, run: str | None) -> tuple[Sheet, str | None]:
    """A transaction is on one run. `run` picks among several, or overrides the only one."""
    cells = _names(sheet, "run")
    runs = sorted(set(filter(None, cells)))
    if len(runs) <= 1:
        return sheet, run or next(iter(runs), None)
    if run not in runs:
        raise UsageError(f"{sheet.path} has tags of the runs {runs}; choose one with --run")
    if None in cells:
        raise sheet.error(cells.index(None), "it names no run")
    rows = [row for row, cell in enumerate(cells) if cell == run]
    columns: dict[str, Sequence[Any]]
    columns = {name: [column[row] for row in rows] for name, column in sheet.columns.items()}
    return sheet._replace(columns=columns, places=[sheet.places[row] for row in rows]), run


def add(sheet: Sheet, batch: Tagging, known_types: Mapping[str, str], replace: bool) -> None:
    names, variables = _names(sheet, "name"), _names(sheet, "var")
    if None in names:
        raise sheet.error(names.index(None), "the tag has no name")
    steps = _parsed(sheet, "step", tag_cells.integer)
    values, boxes = _values(sheet, names, known_types), _boxes(sheet)

    def one(row: int) -> None:
        try:
            if variables[row] is None and boxes[row] is not None:
                raise UsageError('a box needs a variable, in a column "var" or as --var')
            if variables[row] is not None and steps[row] is None:
                raise UsageError(
                    'a tag on a variable needs a step, in a column "step" or as --step'
                )
            box = Box(*boxes[row]) if isinstance(boxes[row], tuple) else boxes[row]
            place = {"var": variables[row], "step": steps[row], "box": box}
            batch.tag(names[row], values[row], replace=replace, **place)
        except (UsageError, NotFoundError) as error:
            raise sheet.error(row, error) from None

    groups = collections.defaultdict(list)
    for row, key in enumerate(zip(names, variables, steps, strict=True)):
        if isinstance(boxes[row], tuple) and None not in key:
            groups[key].append(row)
        else:
            one(row)
    for (name, var, step), rows in groups.items():
        start, stop = zip(*(boxes[row] for row in rows), strict=True)
        own = [values[row] for row in rows]
        try:
            batch.tag_boxes(name, own, var=var, step=step, start=start, stop=stop, replace=replace)
        except (UsageError, NotFoundError):
            for row in rows:  # to find the one at fault
                one(row)
            raise


def _parsed(sheet: Sheet, column: str, parse: Callable[[Any], Any]) -> list[Any]:
    """None for a blank cell, and for a column that is not there."""
    if column not in sheet.columns:
        return [None] * len(sheet.places)

    def cell_value(cell: Any) -> Any:
        return None if is_blank(cell) else parse(cell)

    each = functools.cache(cell_value) if sheet.is_csv else cell_value
    found: list[Any] = []
    try:
        for cell in sheet.columns[column]:
            found.append(each(cell))
    except UsageError as error:
        raise sheet.error(len(found), f'in the column "{column}", {error}') from None
    return found


def _names(sheet: Sheet, column: str) -> list[Any]:
    if sheet.is_csv:
        return _parsed(sheet, column, lambda cell: tag_cells.unescaped(str(cell).strip()))
    return _parsed(sheet, column, str)


def _values(sheet: Sheet, names: list[str], known_types: Mapping[str, str]) -> list[Any]:
    """A tag's type is the row's `type`, or the run's, or that of its first value."""
    absent = [None] * len(names)
    cells = [sheet.columns.get(name, absent) for name in ("value_int", "value_text", "value")]
    stated, types, found = _names(sheet, "type"), dict(known_types), []
    for row, (name, whole, text, cell) in enumerate(zip(names, *cells, strict=True)):
        kind = stated[row]
        if text not in (None, "") or (text == "" and kind in ("none", "text", "bytes")):
            cell = text  # beside it, a value that was NULL in SQL is written as nan
        elif not is_blank(whole):
            cell = whole
        if sheet.is_csv:
            cell = tag_cells.unescaped(cell or "")
            kind = kind or types.get(name) or types.setdefault(name, tag_cells.apparent_type(cell))
        if kind is not None and kind not in PARSERS:
            raise sheet.error(row, unknown("type", kind, PARSERS))
        is_guess = sheet.is_csv and not stated[row] and name not in known_types
        try:
            if is_guess and kind == "text" and tag_cells.apparent_type(cell) in ("number", "bool"):
                raise UsageError(f"{cell!r} does not look like text")
            found.append(cell if kind is None else PARSERS[kind](cell))
        except UsageError as error:
            hint = ' by its first value (to say otherwise, add a column "type" or give --type)'
            raise sheet.error(
                row, f'{error}, and tag "{name}" has the type {kind}{hint * is_guess}'
            ) from None
    return found


def _boxes(sheet: Sheet) -> list[Any]:
    """For each row a start and a stop, a region that has yet to meet its variable, or None."""
    given = {n for n in sheet.columns if n in ("box", "start", "stop") or _CORNER.fullmatch(n)}
    if given <= {"box"}:
        return _parsed(sheet, "box", _region)
    axes = range(len(given) // 2)
    if given == {"start", "stop"}:
        ends = [_parsed(sheet, end, tag_cells.index) for end in ("start", "stop")]
    else:
        forms = (
            [[f"{end}_{axis}" for axis in axes] for end in ("start", "stop")],
            [[f"{axis}{end}" for axis in "xyz"[: len(axes)]] for end in "01"],
        )
        form = next((form for form in forms if given == {*form[0], *form[1]}), None)
        if form is None:
            raise UsageError(
                f"{sheet.path}: the columns {', '.join(sorted(given))} do not make a box; give "
                "box, or start and stop, or start_0, stop_0, start_1, ..., or x0, x1, y0, ..."
            )
        ends = [_corners(sheet, names) for names in form]
    boxes: list[Any] = []
    for row, (start, stop) in enumerate(zip(*ends, strict=True)):
        if (start is None) != (stop is None) or None in (start or ()) or None in (stop or ()):
            raise sheet.error(row, "a cell of the box is empty")
        boxes.append(None if start is None else (start, stop))
    return boxes


def _corners(sheet: Sheet, names: list[str]) -> list[Any]:
    """A variable with fewer axes leaves the last columns empty."""
    found = []
    for corner in zip(*(_parsed(sheet, name, tag_cells.integer) for name in names), strict=True):
        while corner and corner[-1] is None:
            corner = corner[:-1]
        found.append(corner or None)
    return found


def _region(cell: Any) -> Region:
    return Region.parse(tag_cells.unescaped(str(cell)))
