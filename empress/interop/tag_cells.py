"""The cells of a tag file as values. A cell that cannot be one raises a `UsageError`."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from empress.core.box import HIGHEST, LOWEST
from empress.core.columns import EXACT_IN_FLOAT
from empress.core.errors import UsageError

_ESCAPED = re.compile(r"'+[=+\-@\t\r]")
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)", re.IGNORECASE)
_NEARLY_A_NUMBER = re.compile(r"[-+\u2212($€£]*\s*\d[\d.,'\s]*(e[-+]?\d+)?[-%)€]?", re.IGNORECASE)
_TRUTHS = {"true": True, "false": False, "1": True, "0": False, "1.0": True, "0.0": False}


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def unescaped(cell: str) -> str:
    """Without the apostrophe that `--format csv` puts before what looks like a formula."""
    return cell[1:] if _ESCAPED.match(cell) else cell


def number(cell: Any) -> int | float:
    if isinstance(cell, Decimal):
        cell = str(cell)
    if not isinstance(cell, str):
        if not isinstance(cell, int | float):
            raise UsageError(f"{cell!r} is not a number")
        return cell
    if not _NUMBER.fullmatch(text := cell.strip()):
        raise UsageError(f"{cell!r} is not a number such as 12 or -1.5e3")
    return int(text) if len(text) < 100 and text.lstrip("+-").isdigit() else float(text)


def integer(cell: Any) -> int:
    """3.0 is one too: pandas writes that in a column with gaps."""
    value = number(cell)
    if isinstance(value, float) and not (value.is_integer() and abs(value) < EXACT_IN_FLOAT):
        raise UsageError(f"{cell!r} is not a whole number")
    if not LOWEST <= value <= HIGHEST:
        raise UsageError(f"{cell!r} does not fit a signed 64-bit integer")
    return int(value)


def _items(cell: Any) -> Any:
    if isinstance(cell, str):
        inner = cell.strip().strip("[]()").strip().removesuffix(",")
        return inner.split("," if "," in inner else None)
    return cell if isinstance(cell, list) else [cell]


def index(cell: Any) -> tuple[int, ...]:
    try:
        if isinstance(cell, str):
            return tuple(map(int, _items(cell)))  # the usual form, at twice the speed
    except ValueError:
        pass
    return tuple(map(integer, _items(cell)))


def _truth(cell: Any) -> bool:
    text = cell.strip().lower() if isinstance(cell, str) else str(integer(cell))
    if text not in _TRUTHS:
        raise UsageError(f"{cell!r} is neither true nor false")
    return _TRUTHS[text]


def _nothing(cell: Any) -> None:
    if not is_blank(cell):
        raise UsageError(f"{cell!r} is a value, and this tag takes none")


def _bytes(cell: Any) -> bytes:
    try:
        return cell if isinstance(cell, bytes) else bytes.fromhex(cell)
    except (TypeError, ValueError):
        raise UsageError(f"{cell!r} is not bytes in hexadecimal") from None


def _sequence(cell: Any) -> tuple[int | float, ...]:
    if is_blank(cell):
        raise UsageError("the cell is empty; an empty sequence is []")
    return tuple(map(number, _items(cell)))


PARSERS: dict[str, Callable[[Any], Any]] = {
    "none": _nothing,
    "bool": _truth,
    "number": number,
    "text": lambda cell: cell,
    "bytes": _bytes,
    "sequence": _sequence,
}


def apparent_type(cell: str) -> str:
    """What a CSV cell looks like. 1,5 counts as a number, to be refused and not kept as text."""
    text = cell.strip()
    if not text:
        return "none"
    if _NUMBER.fullmatch(text) or _NEARLY_A_NUMBER.fullmatch(text):
        return "number"
    if text.lower() in _TRUTHS:
        return "bool"
    return "sequence" if text[0] + text[-1] == "[]" else "text"
