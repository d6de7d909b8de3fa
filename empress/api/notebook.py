"""Stores and runs as a notebook shows them.

Showing a handle is never collective, and opens no data file: both work on a plain copy of it.
"""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from empress.core.errors import EmpressError
from empress.core.markup import block_html, escaped, table_html

if TYPE_CHECKING:
    from empress.api.run import Run
    from empress.api.store import Store

_ROWS = 30


def store_html(store: "Store") -> str:
    title = f"<p><b>Empress store</b> {escaped(store.path)}</p>"
    try:
        runs = copy.copy(store).runs()
        rows = [tuple(row[name] for name in runs.columns) for row in runs]
    except EmpressError as error:
        return block_html(title, f"<p>{escaped(error)}</p>")
    return block_html(title, _listing(runs.columns, rows))


def run_html(run: "Run") -> str:
    title = f"<b>Empress run</b> {escaped(run.name)}"
    try:
        run = copy.copy(run)
        steps = run.steps()
        variables = [
            (v.name, v.dtype, v.shape, v.units, v.axes and ", ".join(axis.name for axis in v.axes))
            for v in run.variables.values()
        ]
        tags = [(tag.name, tag.type, tag["count"]) for tag in run.tag_types()]
    except EmpressError as error:
        return block_html(f"<p>{title}: {escaped(error)}</p>")
    span = f", from {steps[0].step} to {steps[-1].step}" if steps else ""
    return block_html(
        f"<p>{title}: {len(steps):,} step{'s' * (len(steps) != 1)}{span}</p>",
        _listing(("variable", "dtype", "shape", "units", "axes"), variables),
        _listing(("tag", "type", "count"), tags),
        _listing(("parameter", "value"), list(run.params.items())),
    )


def _listing(names: Sequence[str], rows: Sequence[tuple[Any, ...]]) -> str:
    return table_html(names, list(zip(*rows[:_ROWS], strict=True)), len(rows)) if rows else ""
