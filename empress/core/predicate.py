"""Conditions as small trees, which answer two questions about anything that has columns.

`evaluate`: does each row match? `prune`: may anything in a range match, and must everything?
Callers say what a leaf means for their rows; the logic of and, or and not lives here.
"""

import fnmatch
import functools
import operator
import re
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from msgspec import Struct

from empress.core.columns import EXACT_IN_FLOAT, Array
from empress.core.wire import WideInteger


class Field(Struct, frozen=True):
    """A column, a tag or a run's parameter. `magnitude` marks `abs(...)`."""

    name: str
    space: Literal["column", "tag", "param"] = "column"
    magnitude: bool = False

    def __str__(self) -> str:
        return self.name if self.space == "column" else f"{self.space}.{self.name}"


class Check(Struct, frozen=True):
    """An operator, with a constant or with another column.

    Beside the comparisons there are `in`, `like`, `glob`, and three that take no operand:
    `true` (a name on its own), `has` and `isnan`.
    """

    op: str
    value: Any = None
    other: Field | None = None


class Test(Struct, frozen=True, tag=True):
    """All checks hold for one and the same value of the field."""

    field: Field
    checks: tuple[Check, ...]

    @property
    def columns(self) -> set[str]:
        """The columns on either side."""
        fields = (self.field, *(check.other for check in self.checks))
        return {field.name for field in fields if field and field.space == "column"}


class Not(Struct, frozen=True, tag=True):
    operand: "Node"


class And(Struct, frozen=True, tag=True):
    operands: "tuple[Node, ...]"


class Or(Struct, frozen=True, tag=True):
    operands: "tuple[Node, ...]"


Node: TypeAlias = Test | Not | And | Or

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def tests(node: Node | None) -> Iterator[Test]:
    """The leaves of a tree."""
    if isinstance(node, Test):
        yield node
    elif isinstance(node, Not):
        yield from tests(node.operand)
    elif node is not None:
        for operand in node.operands:
            yield from tests(operand)


def evaluate(node: Node, leaf: Callable[[Test], Any]) -> Any:
    """A mask over the rows, or one NumPy bool where all rows agree."""
    if isinstance(node, Test):
        return leaf(node)
    if isinstance(node, Not):
        return np.logical_not(evaluate(node.operand, leaf))
    join = operator.and_ if isinstance(node, And) else operator.or_
    result = evaluate(node.operands[0], leaf)
    for operand in node.operands[1:]:
        if (not result.any()) if isinstance(node, And) else result.all():
            break
        result = join(result, evaluate(operand, leaf))
    return result


class Verdict(NamedTuple):
    """None, some or all: whether a row in the range `may` match, and whether each `must`."""

    may: Any
    must: Any


SOME = Verdict(np.True_, np.False_)


def prune(node: Node, leaf: Callable[[Test], Verdict]) -> Verdict:
    if isinstance(node, Test):
        return leaf(node)
    if isinstance(node, Not):
        may, must = prune(node.operand, leaf)
        return Verdict(np.logical_not(must), np.logical_not(may))
    join = operator.and_ if isinstance(node, And) else operator.or_
    verdicts = [prune(operand, leaf) for operand in node.operands]
    return Verdict(*(functools.reduce(join, side) for side in zip(*verdicts, strict=True)))


def matches(test: Test, column: Callable[[Field], Any], *, exact: bool = False) -> Any:
    """Apply a test to its column, with NumPy's rules.

    With `exact`, integers and floats compare as they do in Python, with no rounding.
    """
    values = column(test.field)
    result = None
    for check in test.checks:
        operand = check.value if check.other is None else column(check.other)
        passed = _check(values, check.op, operand, exact)
        result = passed if result is None else result & passed
    return result


def within_range(test: Test, low: Any, high: Any, *, exact: bool = False) -> Verdict:
    """Prune a test by the least and greatest of some values, none of which is NaN."""
    verdicts = [_range_verdict(check, low, high, exact) for check in test.checks]
    sides = zip(*verdicts, strict=True)
    return Verdict(*(functools.reduce(operator.and_, side) for side in sides))


def _range_verdict(check: Check, low: Any, high: Any, exact: bool) -> Verdict:
    def holds(end: Any, op: str, value: Any = check.value) -> Any:
        return _check(end, op, value, exact)

    if check.other is not None:
        return SOME
    if check.op in ("<", "<="):
        return Verdict(holds(low, check.op), holds(high, check.op))
    if check.op in (">", ">="):
        return Verdict(holds(high, check.op), holds(low, check.op))
    if check.op in ("==", "!="):
        inside = holds(low, "<=") & holds(high, ">=")
        only = holds(low, "==") & holds(high, "==")
        return Verdict(inside, only) if check.op == "==" else Verdict(~only, ~inside)
    if check.op == "in":
        spans = (holds(low, "<=", value) & holds(high, ">=", value) for value in check.value)
        return Verdict(functools.reduce(operator.or_, spans, np.False_), np.False_)
    if check.op == "true":
        return _range_verdict(Check("!=", 0), low, high, exact)
    if check.op == "isnan":
        return Verdict(np.False_, np.False_)
    return SOME


def _check(values: Array, op: str, operand: Any, exact: bool) -> Any:
    if op == "has":
        return np.ones(values.shape, bool)
    if op == "in":
        hits = (_check(values, "==", item, exact) for item in operand)
        return functools.reduce(operator.or_, hits, np.zeros(values.shape, bool))
    if isinstance(operand, np.ndarray) and object in (values.dtype, operand.dtype):
        return _check_columns(values, op, operand, exact)
    if values.dtype == object:
        return _check_objects(values, op, operand)
    if op == "true":
        return values != 0
    if op == "isnan":
        return np.isnan(values)
    if isinstance(operand, np.generic) and exact:
        operand = operand.item()
    if not isinstance(operand, int | float | np.generic | np.ndarray):
        return np.zeros(values.shape, bool)
    if isinstance(operand, int | float) and not abs(operand) < 65504:  # float16's greatest
        return _compare_large(values, op, operand, exact)
    return COMPARISONS[op](values, operand)


def _check_columns(values: Array, op: str, others: Array, exact: bool) -> Any:
    """Two columns, at least one of Python objects. A column of one stands for all rows."""
    if others.size == 1:
        return _check(values, op, others.item(), exact)
    pairs = zip(*(column.tolist() for column in np.broadcast_arrays(values, others)), strict=True)
    return np.array([_comparison(op, other)(value) for value, other in pairs], bool)


def _comparison(op: str, operand: Any) -> Callable[[Any], bool]:
    compare = COMPARISONS[op]
    kind = (int, float) if isinstance(operand, int | float) else type(operand)

    def holds(value: Any) -> bool:
        try:
            return isinstance(value, kind) and compare(value, operand)
        except TypeError:  # None with None, or sequences of different things
            return False

    return holds


def _compare_large(values: Array, op: str, operand: int | float, exact: bool) -> Any:
    if isinstance(operand, WideInteger):
        operand = int(operand)  # NumPy gives only a plain int its rules for Python scalars
    if isinstance(operand, int) and operand.bit_length() >= 1024:  # beyond any float
        operand = np.inf if operand > 0 else -np.inf
    mixed = isinstance(operand, int) == (values.dtype.kind == "f")
    if exact and mixed and EXACT_IN_FLOAT <= abs(operand) < np.inf:
        return _check_objects(np.asarray(values).astype(object), op, operand)
    with np.errstate(over="ignore"):  # 1e300 becomes infinity beside a float32
        return COMPARISONS[op](values.astype("u1") if values.dtype == bool else values, operand)


def _check_objects(values: Array, op: str, operand: Any) -> Array:
    """Python's rules, except that values which cannot be compared do not match."""
    if isinstance(operand, np.generic):
        operand = operand.item()
    if isinstance(operand, list):
        operand = tuple(operand)  # MessagePack does not tell them apart
    holds: Callable[[Any], Any]
    if op == "true":
        holds = bool
    elif op == "isnan":
        holds = lambda value: value != value  # noqa: E731
    elif op in ("like", "glob"):
        match = _pattern(op, operand).match
        holds = lambda value: isinstance(value, str) and match(value) is not None  # noqa: E731
    else:
        holds = _comparison(op, operand)
    if values.size > 1 and values.strides == (0,):
        return np.full(values.shape, holds(values[0]), bool)
    return np.fromiter(map(holds, values.ravel().tolist()), bool, values.size).reshape(values.shape)


@functools.lru_cache(maxsize=256)
def _pattern(op: str, text: str) -> re.Pattern[str]:
    """`like` goes through fnmatch, whose expressions never backtrack for long."""

    def translate(match: re.Match[str]) -> str:
        wildcard = {"%": "*", "_": "?"}.get(match[0])
        return wildcard or (f"[{match[0][-1]}]" if match[0][-1] in "*?[" else match[0][-1])

    if op == "like":
        text = re.sub(r"\\[%_\\]|[%_*?\[]", translate, text)
    return re.compile(fnmatch.translate(text))
