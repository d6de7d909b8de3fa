"""What a tree should achieve, in two levels of aggregates. No I/O.

A metric belongs to the link from a node up to its parent. The first level aggregates it over a
node's path or children, and the second aggregates that over all nodes:

    max(sum(path, latency))         the slowest delivery
    sum(sum(children, traffic))     all the bytes that are sent
    sum(path, latency) <= 0.1       a constraint, which has only the first level
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from empress.core.errors import UsageError, unknown
from empress.remote.relay.tree import Tree

Metric: TypeAlias = Callable[[Tree, str], float]
"""It may depend on the node, its parent, and the nodes below it, but not on their order."""


def _mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


def _variance(values: Sequence[float]) -> float:
    mean = _mean(values)
    return _mean([(value - mean) ** 2 for value in values])


AGGREGATES: dict[str, Callable[[Sequence[float]], float]] = {
    "sum": math.fsum,  # exact, so that the order of children never passes for a gain
    "mean": _mean,
    "min": min,
    "max": max,
    "variance": _variance,
    "count": len,
}

_MEASURE = r"(\w+)\((path|children)(?:,(\w+))?\)"


def _one(tree: Tree, node: str) -> float:
    return 1.0


@dataclass(frozen=True)
class Measure:
    """The first level: one value for each node."""

    aggregate: str
    scope: Literal["path", "children"]
    metric: Metric = _one

    def __post_init__(self) -> None:
        _check(self.aggregate)

    def of(self, tree: Tree, nodes: Iterable[str]) -> dict[str, float]:
        """Nodes with nothing to aggregate have no value, except that an empty sum is 0."""
        aggregate, found = AGGREGATES[self.aggregate], {}
        paths: dict[str, list[float]] = {tree.root: []}
        for node in nodes:
            if self.scope == "children":
                values = [self.metric(tree, child) for child in tree.children[node]]
            elif (above := paths.get(tree.parents.get(node, node))) and node != tree.root:
                values = paths[node] = [*above, self.metric(tree, node)]
            else:
                values = paths[node] = [self.metric(tree, each) for each in tree.path(node)]
            if values or (self.scope == "children" and self.aggregate in ("sum", "count")):
                found[node] = aggregate(values)
        return found


@dataclass(frozen=True)
class Cost:
    """The second level: one value for the tree."""

    aggregate: str
    measure: Measure
    maximise: bool = False

    def __post_init__(self) -> None:
        _check(self.aggregate)

    def over(self, values: Sequence[float]) -> float:
        return AGGREGATES[self.aggregate](values) if values else 0.0

    def of(self, tree: Tree) -> float:
        return self.over(list(self.measure.of(tree, tree.below(tree.root)).values()))


@dataclass(frozen=True)
class Constraint:
    """A bound for every node, or a function that gives each node its own."""

    measure: Measure
    bound: float | Callable[[str], float]
    is_floor: bool = False

    def excess(self, tree: Tree, nodes: Iterable[str]) -> dict[str, float]:
        """Relative to the bound, so that seconds and children can be added up."""
        found = {}
        for node, value in self.measure.of(tree, nodes).items():
            bound = self.bound(node) if callable(self.bound) else self.bound
            if (over := bound - value if self.is_floor else value - bound) > 0:
                found[node] = over / (abs(bound) or 1.0)
        return found


@dataclass(frozen=True)
class Goal:
    """Meeting the constraints comes before any saving in cost."""

    cost: Cost
    constraints: tuple[Constraint, ...] = ()

    @classmethod
    def parse(cls, cost: str, constraints: Iterable[str], metrics: Mapping[str, Metric]) -> "Goal":
        return cls(_cost(cost, metrics), tuple(_constraint(c, metrics) for c in constraints))

    def excess(self, tree: Tree, nodes: Sequence[str] | None = None) -> float:
        nodes = tree.below(tree.root) if nodes is None else nodes
        return math.fsum(x for each in self.constraints for x in each.excess(tree, nodes).values())


def fan_out(most: float | Callable[[str], float]) -> Constraint:
    return Constraint(Measure("count", "children"), most)


def _cost(text: str, metrics: Mapping[str, Metric]) -> Cost:
    found = re.fullmatch(rf"(minimi[sz]e|maximi[sz]e)?(\w+)\({_MEASURE}\)", "".join(text.split()))
    if not found:
        raise UsageError(f'cannot read the cost "{text}"; write one like "max(sum(path, latency))"')
    maximise = (found[1] or "").startswith("max")
    return Cost(found[2], _measure(found.groups()[2:], metrics), maximise)


def _constraint(text: str, metrics: Mapping[str, Metric]) -> Constraint:
    number = r"(\d+\.?\d*(?:e[-+]?\d+)?|\.\d+)"
    if not (found := re.fullmatch(rf"{_MEASURE}(<=|>=){number}", "".join(text.split()))):
        raise UsageError(
            f'cannot read the constraint "{text}"; write one like "sum(path, latency) <= 0.1"'
        )
    return Constraint(_measure(found.groups()[:3], metrics), float(found[5]), found[4] == ">=")


def _measure(words: Sequence[str], metrics: Mapping[str, Metric]) -> Measure:
    aggregate, scope, name = words
    if name is None and aggregate != "count":
        raise UsageError(f"{aggregate}({scope}) needs a metric: one of {', '.join(metrics)}")
    if name is not None and name not in metrics:
        raise unknown("metric", name, metrics)
    return Measure(aggregate, "path" if scope == "path" else "children", metrics.get(name, _one))


def _check(aggregate: str) -> None:
    if aggregate not in AGGREGATES:
        raise unknown("aggregate", aggregate, AGGREGATES)
