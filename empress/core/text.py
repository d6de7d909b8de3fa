"""Values, sizes and tables as text for people."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

_MAX_CELL_WIDTH = 60


def cell_text(value: Any) -> str:
    """One value on one line. Control characters in users' text never reach a terminal."""
    if value is None:
        return "-"
    if isinstance(value, float | np.floating):
        return f"{value:.7g}"
    text = str(value)
    text = text if text.isprintable() else repr(text)[1:-1]
    return text if len(text) <= _MAX_CELL_WIDTH else text[: _MAX_CELL_WIDTH - 3] + "..."


def json_value(value: Any) -> Any:
    """Strict JSON, which has no NaN, no infinity and no bytes."""
    if isinstance(value, float | np.floating):
        if math.isinf(value):
            return "Infinity" if value > 0 else "-Infinity"
        return None if math.isnan(value) else float(value)
    if isinstance(value, dict):
        return {key: json_value(item) for key, item in value.items()}
    if isinstance(value, complex):
        value = value.real, value.imag
    if isinstance(value, tuple | list):
        return [json_value(item) for item in value]
    return value.hex() if isinstance(value, bytes) else value


def aligned(names: Sequence[str], columns: Sequence[Sequence[Any]]) -> list[str]:
    """A header and rows, with numbers to the right and everything else to the left."""
    padded = []
    for name, values in zip(names, columns, strict=True):
        cells = [name, *map(cell_text, values)]
        width = max(map(len, cells))
        numeric = all(isinstance(value, int | float | np.number | None) for value in values)
        padded.append([cell.rjust(width) if numeric else cell.ljust(width) for cell in cells])
    return ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]


def size_text(size_bytes: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if size_bytes < 1024 or unit == "TiB":
            break
        size_bytes /= 1024
    return f"{size_bytes:.{0 if unit == 'B' else 1}f} {unit}"


def ranks_text(ranks: Iterable[int]) -> str:
    """`rank 3`, or `ranks 1, 2, 5`, cut short where there are many."""
    ordered = sorted(ranks)
    more = f" and {len(ordered) - 16} more" if len(ordered) > 16 else ""
    return f"rank{'s' * (len(ordered) > 1)} {', '.join(map(str, ordered[:16]))}{more}"
