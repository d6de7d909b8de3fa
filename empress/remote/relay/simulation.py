"""Made-up networks to judge the optimiser on, and the true optimum of a small one. No I/O."""

import itertools
import math
import random
from collections.abc import Iterator

from empress.remote.relay.costs import Goal, Metric
from empress.remote.relay.tree import Tree


def network(size: int, seed: int, fan_out: int = 2) -> tuple[Tree, dict[str, Metric]]:
    """Nodes scattered on a plane, each wanting a few of twelve topics, joined at random."""
    chance = random.Random(seed)
    names = [f"n{number}" for number in range(size)]
    places = {name: (chance.random(), chance.random()) for name in names}
    wants = {name: chance.sample(range(12), 3) for name in names}
    rates = [chance.uniform(1, 10) for _ in range(12)]

    def latency(tree: Tree, node: str) -> float:
        return 0.1 * math.dist(places[node], places[tree.parents[node]])

    def traffic(tree: Tree, node: str) -> float:
        return math.fsum(rates[t] for t in {t for each in tree.below(node) for t in wants[each]})

    def bandwidth(tree: Tree, node: str) -> float:
        return 1 / (0.01 + latency(tree, node))

    tree = Tree(names[0])
    for name in names[1:]:
        free = [node for node, children in tree.children.items() if len(children) < fan_out]
        tree.apply({name: chance.choice(free)})
    return tree, {"latency": latency, "traffic": traffic, "bandwidth": bandwidth}


def optimum(tree: Tree, goal: Goal) -> float | None:
    """The best cost among all trees of these nodes that meet the constraints, if any does."""
    costs = [goal.cost.of(each) for each in _all_trees(tree) if not goal.excess(each)]
    return (max if goal.cost.maximise else min)(costs, default=None)


def _all_trees(tree: Tree) -> Iterator[Tree]:
    nodes = list(tree.parents)
    choices = [[other for other in tree.children if other != node] for node in nodes]
    for parents in itertools.product(*choices):
        candidate = Tree(tree.root, dict(zip(nodes, parents, strict=True)))
        if len(candidate.below(tree.root)) > len(nodes):  # or else some hang in a cycle
            yield candidate
