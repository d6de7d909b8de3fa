"""Tables as HTML, for notebooks. Names and values are users' text, so all of it is escaped."""

import html
from collections.abc import Sequence
from typing import Any

from empress.core.text import cell_text

# Without these, Jupyter would typeset what stands between two dollar signs.
_NO_MATH = "tex2jax_ignore mathjax_ignore"


def escaped(value: Any) -> str:
    return html.escape(cell_text(value))


def block_html(*parts: str) -> str:
    return f'<div class="{_NO_MATH}">{"".join(parts)}</div>'


def table_html(names: Sequence[str], columns: Sequence[Sequence[Any]], length: int) -> str:
    """`columns` hold the first rows of a table of `length`."""
    rows = [_row("td", row) for row in zip(*columns, strict=True)]
    count = f"{length:,} row{'s' * (length != 1)}"
    return block_html(
        f"<table><thead>{_row('th', names)}</thead><tbody>{''.join(rows)}</tbody></table>",
        f"<small>{f'the first {len(rows)} of ' if len(rows) < length else ''}{count}</small>",
    )


def _row(element: str, values: Sequence[Any]) -> str:
    return f"<tr>{''.join(f'<{element}>{escaped(value)}</{element}>' for value in values)}</tr>"
