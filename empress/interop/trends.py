"""What a picture of a statistic over time shows. It comes from the catalog alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from empress.core.columns import Array
from empress.core.errors import UsageError, unknown
from empress.interop.fields import Readable, names_of
from empress.interop.slices import with_units
from empress.query.checking import STATISTICS


@dataclass(frozen=True)
class Trend:
    """Each line has a position and a value for each of its points."""

    run: str
    along: str  # "time", or "step" if some step has none
    label: str
    lines: dict[str, tuple[Array, Array]]


def gather_trend(
    run: Readable, var: str | None, statistics: Any, *, box: Any = None, steps: Any = None
) -> Trend:
    """`statistics` names one or several of min, max, mean, nans and tag.NAME."""
    names = names_of(statistics)
    tables = {name: _table(run, var, name, box, steps) for name in names}
    if not any(len(table) for table, _ in tables.values()):
        raise UsageError(f'none of the chosen steps of run "{run.name}" has a value to draw')
    along = "step" if any(np.isnan(t["time"]).any() for t, _ in tables.values()) else "time"
    lines = {
        name: (table[along], _numbers(name, table.values(column)))
        for name, (table, column) in tables.items()
    }
    label = ", ".join(names)
    if var is not None and set(names) <= {"min", "max", "mean"}:
        label = with_units(var if names[1:] else f"{label} of {var}", run.variables[var].units)
    elif var is not None:
        label = f"{label} of {var}"
    return Trend(run.name, along, label, lines)


def _table(run: Readable, var: str | None, name: str, box: Any, steps: Any) -> tuple[Any, str]:
    if name.startswith("tag."):
        tags = run.tags(name.removeprefix("tag."), var=var, box=box, steps=steps)
        return tags[np.array([step is not None for step in tags.values("step")], bool)], "value"
    if name not in STATISTICS:
        raise unknown("statistic", name, [*STATISTICS, "tag.NAME"])
    if var is None:
        raise UsageError(f"say which variable to draw the {name} of")
    # Ordering by a statistic adds its column.
    return run.steps(var=var, box=box, steps=steps, order_by=f"step, {name}"), name


def _numbers(name: str, values: list[Any]) -> Array:
    if not all(isinstance(value, int | float | np.number | None) for value in values):
        raise UsageError(f"the values of {name} are not numbers, so they cannot be drawn")
    return np.array([np.nan if value is None else value for value in values], np.float64)
