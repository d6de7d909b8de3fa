"""One condition that holds wherever either of two does, and stays small. No I/O."""

from collections.abc import Callable

from empress.core import predicate
from empress.core.columns import EXACT_IN_FLOAT
from empress.core.predicate import And, Check, Node, Or, Test

MAX_CHECKS = 64  # past this, everything is asked for: a relay's work for a row stays bounded

# A constant is rounded to its column's type, so `>= 2` need not imply `> 1.9999999999`.
_IMPLIED_BY = {">": (">",), ">=": (">", ">=", "=="), "<": ("<",), "<=": ("<", "<=", "==")}


def either(first: Node | None, second: Node | None) -> Node | None:
    """None always holds. The result is `first` itself when that covers `second`."""
    if first is None or second is None:
        return None
    if implies(second, first):
        return first
    kept: list[Node] = []
    for node in (*_alternatives(first), *_alternatives(second)):
        if not any(implies(node, other) for other in kept):
            kept = [*(other for other in kept if not implies(other, node)), node]
    merged = kept[0] if len(kept) == 1 else Or(tuple(kept))
    return merged if size(merged) <= MAX_CHECKS else None


def implies(narrow: Node, wide: Node) -> bool:
    """True only if that is sure. It goes by form, and so misses some."""
    known: dict[tuple[int, int], bool] = {}  # or nested conditions would take exponential time

    def follows(ours: Node, theirs: Node) -> bool:
        if (pair := (id(ours), id(theirs))) not in known:
            known[pair] = _implies(ours, theirs, follows)
        return known[pair]

    return follows(narrow, wide)


def _implies(narrow: Node, wide: Node, follows: Callable[[Node, Node], bool]) -> bool:
    if isinstance(narrow, Or):
        return all(follows(each, wide) for each in narrow.operands)
    if isinstance(wide, And):
        return all(follows(narrow, each) for each in wide.operands)
    if isinstance(wide, Or) and any(follows(narrow, each) for each in wide.operands):
        return True
    if isinstance(narrow, And):
        return any(follows(each, wide) for each in narrow.operands)
    if isinstance(narrow, Test) and isinstance(wide, Test):
        return narrow.field == wide.field and all(
            any(_check_implies(ours, theirs) for ours in narrow.checks) for theirs in wide.checks
        )
    return narrow == wide


def size(node: Node | None) -> int:
    return sum(len(test.checks) for test in predicate.tests(node))


def is_plain(test: Test) -> bool:
    """A column against Python numbers, which mean the same as integers and as floats."""
    return (
        test.field.space == "column"
        and not test.field.magnitude
        and all(
            (check.op in _IMPLIED_BY or check.op == "==")
            and type(check.value) in (int, float)
            and (abs(check.value) < EXACT_IN_FLOAT)
            for check in test.checks
        )
    )


def _alternatives(node: Node) -> tuple[Node, ...]:
    if not isinstance(node, Or):
        return (node,)
    return tuple(each for operand in node.operands for each in _alternatives(operand))


def _check_implies(narrow: Check, wide: Check) -> bool:
    if narrow.op not in _IMPLIED_BY.get(wide.op, ()):
        return narrow == wide
    return bool(narrow.value >= wide.value if wide.op[0] == ">" else narrow.value <= wide.value)
