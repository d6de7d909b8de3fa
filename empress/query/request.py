"""A query as a value: built from a user's arguments, sent anywhere, and answered the same."""

import math
import numbers
import operator
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from msgspec import Struct

from empress.core.box import HIGHEST, LOWEST, Region, as_index
from empress.core.columns import Array
from empress.core.errors import UsageError, unknown
from empress.core.parser import SortKey, parse_condition, parse_order, parse_statement
from empress.core.predicate import Node

TIME_TOLERANCE = 1e-12


def step_number(step: Any) -> int:
    if type(step) is int and LOWEST <= step <= HIGHEST:
        return step
    if isinstance(step, bool) or not isinstance(step, numbers.Integral):
        raise UsageError(f"a step's number is an integer, not {step!r}")
    return as_index(step, "the step number")[0]


def time_value(time: Any) -> float:
    if isinstance(time, np.ndarray) and not time.ndim:
        time = time[()]
    if not isinstance(time, numbers.Real) or not math.isfinite(time):
        raise UsageError(f"a step's time is a finite number, not {time!r}")
    return float(time)


class StepSet(Struct, frozen=True):
    """Step numbers: a range, or those `listed`. Numbers that no step has are passed over."""

    start: int = LOWEST
    stop: int = HIGHEST
    stride: int = 1
    listed: tuple[int, ...] | None = None

    @classmethod
    def of(cls, steps: Any) -> "StepSet":
        if type(steps) is int and LOWEST <= steps <= HIGHEST:
            return cls(listed=(steps,))
        if isinstance(steps, StepSet):
            return steps
        if isinstance(steps, range):
            rising = steps if steps.step > 0 else steps[::-1]
            steps = slice(rising.start, min(rising.stop, HIGHEST), rising.step)
        if not isinstance(steps, slice):
            try:
                many = isinstance(steps, Iterable) and getattr(steps, "ndim", 1) > 0
                listed = list(steps) if many else [steps]
                if bool in map(type, listed):  # a mask, which must not pass for steps 0 and 1
                    raise UsageError
                return cls(listed=tuple(sorted(set(as_index(listed, "steps")))))
            except UsageError:
                raise UsageError(
                    "steps takes a step's number, or a list, a range or a slice of them "
                    f'(of a table, its column ["step"]), not {steps!r}'
                ) from None
        ends = zip((steps.start, steps.stop, steps.step), (LOWEST, HIGHEST, 1), strict=True)
        start, stop, stride = as_index([b if a is None else a for a, b in ends], "steps")
        if stride < 1:
            raise UsageError(f"a slice of steps must rise, and {steps} does not")
        return cls(start, stop, stride)

    @classmethod
    def parse(cls, text: str) -> "StepSet":
        """Read the command line's form: `5`, `1,4,9`, `10:20` or `0::100`."""
        try:
            if ":" in text:
                return cls.of(
                    slice(*(int(end) if end.strip() else None for end in text.split(":")))
                )
            return cls.of([int(step) for step in text.split(",")])
        except (TypeError, ValueError):
            raise UsageError(f'cannot read the steps "{text}"; write 5, 1,4,9 or 10:20') from None

    def __str__(self) -> str:
        if self.listed is not None:
            return ",".join(map(str, self.listed))
        ends = ("" if end in (LOWEST, HIGHEST) else str(end) for end in (self.start, self.stop))
        return ":".join(ends) + (f":{self.stride}" if self.stride > 1 else "")

    def rows(self, steps: Array) -> Array | slice:
        """The positions of the members among rising `steps`."""
        if self.listed is not None and len(self.listed) == 1:
            row = int(steps.searchsorted(self.listed[0]))
            return slice(row, row + (row < len(steps) and steps.item(row) == self.listed[0]))
        if self.listed is None:
            rows = np.arange(*steps.searchsorted((self.start, self.stop)))
            phase = 0 if self.start == LOWEST else self.start % self.stride
            return rows if self.stride == 1 else rows[steps[rows] % self.stride == phase]
        listed = np.array(self.listed, np.int64)
        rows = steps.searchsorted(listed)
        return rows[rows < steps.searchsorted(listed, "right")]


class Query(Struct, frozen=True, tag=True):
    """Every filter is optional. `text` is what the user typed, for errors to point into."""

    subject: str
    run: str | None = None
    where: Node | None = None
    text: str = ""
    name: str | None = None
    var: str | None = None
    region: Region | None = None
    steps: StepSet | None = None
    times: tuple[float, float] | None = None
    also: tuple[str, ...] = ()  # more variables to show at the cells that are found
    order_by: tuple[SortKey, ...] = ()
    limit: int | None = None


def build(
    subject: str,
    run: str | None,
    where: str | None = None,
    params: Mapping[str, Any] | None = None,
    order_by: str | None = None,
    limit: int | None = None,
    **filters: Any,
) -> Query:
    """The query for a call such as `run.chunks(...)`."""
    return Query(
        subject,
        run,
        None if where is None else parse_condition(where, params),
        where or "",
        *_filters(**filters),
        () if order_by is None else parse_order(order_by),
        None if limit is None else _limit(limit),
    )


def parse(text: str, run: str | None, params: Mapping[str, Any] | None, **filters: Any) -> Query:
    """The query for a whole statement, such as `chunks where max > 900`."""
    subject, where, order_by, limit = parse_statement(text, params)
    return Query(subject, _name(run, "run"), where, text, *_filters(**filters), order_by, limit)


def dealable(query: Query, deal: bool) -> Query:
    """Ranks that share a search see only their own cells, so none could keep a limit on all."""
    if deal and query.subject == "cells" and query.limit is not None:
        raise UsageError("a search for cells takes deal=True or a limit, but not both")
    return query


def _filters(
    name: Any = None,
    var: Any = None,
    box: Any = None,
    steps: Any = None,
    time: Any = None,
    also: Any = None,
    **others: Any,
) -> tuple[str | None, str | None, Region | None, StepSet | None, Any, Any]:
    for other in others:
        raise unknown("filter", other, ("name", "var", "box", "steps", "time", "also"))
    return (
        _name(name, "tag"),
        _name(var, "variable"),
        None if box is None else Region.of(box),
        None if steps is None else StepSet.of(steps),
        None if time is None else _times(time),
        () if also is None else _names(also),
    )


def _times(time: Any) -> tuple[float, float]:
    """One time, or a pair with both ends included, of which None is open."""
    if isinstance(time, slice) and time.step is None:
        time = time.start, time.stop
    if not isinstance(time, tuple | list | slice):
        return (time_value(time),) * 2
    if not isinstance(time, tuple) or len(time) != 2:
        raise UsageError(f"time= takes a number or a tuple (first, last), not {time!r}")
    first, last = (
        far if end is None or (isinstance(end, float) and end == far) else time_value(end)
        for end, far in zip(time, (-math.inf, math.inf), strict=True)
    )
    if first > last:
        raise UsageError(f"the times {first} to {last} fall; give the earlier one first")
    return first, last


def _names(names: Any) -> tuple[str | None, ...]:
    listed = names if np.iterable(names) and not isinstance(names, str) else [names]
    return tuple(_name(name, "variable") for name in listed if name is not None)


def _name(name: Any, what: str) -> str | None:
    if name is None or type(name) is str:
        return name
    if not isinstance(name, str):
        raise UsageError(f"a {what} is named by text, not by {name!r}")
    return str(name)


def _limit(limit: Any) -> int:
    if not isinstance(limit, int | np.integer) or limit < 0:
        raise UsageError(f"limit is a whole number of rows, not {limit!r}")
    return min(operator.index(limit), HIGHEST)
