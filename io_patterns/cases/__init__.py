"""One module for each case; a new one is found by its file name.

Its docstring is a title and then notes for the report, and `measure(bench)` yields its figures.
With `SPREAD = True` it runs on all ranks, and otherwise on the first. `LOGICAL = True` marks its
figures as coming from logical ranks.
"""

import importlib
import pkgutil
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

from io_patterns.harness.figures import Figure

if TYPE_CHECKING:
    from io_patterns.harness.bench import Bench


class Case(NamedTuple):
    name: str
    title: str
    notes: str
    measure: Callable[["Bench"], Iterable[Figure]]
    is_spread: bool
    is_logical: bool


def names() -> list[str]:
    return [module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__)]


def load(name: str) -> Case:
    module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
    title, _, notes = (module.__doc__ or name).partition("\n")
    spread, logical = (getattr(module, flag, False) for flag in ("SPREAD", "LOGICAL"))
    return Case(name, title.rstrip("."), " ".join(notes.split()), module.measure, spread, logical)
