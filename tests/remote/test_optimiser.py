import itertools

import pytest

from empress.core.errors import EmpressError
from empress.remote.relay import tree as trees
from empress.remote.relay.costs import Goal
from empress.remote.relay.optimiser import Optimiser
from empress.remote.relay.simulation import network, optimum
from empress.remote.relay.tree import Tree

MANNERS = "bottleneck", "opportunistic"
TWO = "count(children) <= 2"


@pytest.mark.parametrize(
    ("cost", "constraints"),
    [
        ("sum(sum(path, latency))", [TWO]),
        ("max(sum(path, latency))", [TWO]),
        ("sum(sum(children, traffic))", [TWO, "sum(path, latency) <= 0.12"]),
        ("max(sum(children, traffic))", []),
        ("maximise min(min(path, bandwidth))", [TWO]),
        ("mean(sum(children, latency))", ["count(path) <= 2"]),
    ],
)
def test_small_trees_come_within_five_percent_of_the_optimum(cost, constraints):
    for seed in range(2):
        start, metrics = network(6, seed)
        goal = Goal.parse(cost, constraints, metrics)
        best = optimum(start, goal)
        for manner in MANNERS if best is not None else ():
            tree = Tree(start.root, start.parents)
            assert Optimiser(goal).converge(tree, manner)[-1] == pytest.approx(best, rel=0.05)
            assert not goal.excess(tree)


@pytest.mark.parametrize("manner", MANNERS)
def test_a_hundred_nodes_converge_and_no_round_makes_things_worse(manner):
    tree, metrics = network(100, 1, fan_out=3)
    goal = Goal.parse("max(sum(path, latency))", ["count(children) <= 3"], metrics)
    optimiser = Optimiser(goal, effort=0)
    costs = optimiser.converge(tree, manner)
    assert all(after <= before for before, after in itertools.pairwise(costs))
    assert costs[-1] < costs[0] / 2
    assert len(tree.below(tree.root)) == 100
    assert not goal.excess(tree)
    assert optimiser.round(tree, manner) == []


@pytest.mark.parametrize("manner", MANNERS)
def test_a_broken_constraint_is_mended_even_at_a_cost(manner):
    start, metrics = network(12, 0)
    star = Tree(start.root, dict.fromkeys(start.parents, start.root))
    goal = Goal.parse("sum(sum(path, latency))", [TWO], metrics)
    costs = Optimiser(goal, effort=100).converge(star, manner)
    assert max(map(len, star.children.values())) == 2
    assert costs[-1] > costs[0]


def test_a_child_moves_alone_and_a_subtree_whole():
    tree = Tree("r", {"a": "r", "b": "a", "c": "b", "s": "a"})
    unit = set(tree.children)
    assert list(trees.promote_subtree(tree, "b", unit)) == [{"b": "r"}]
    assert list(trees.promote_child(tree, "b", unit)) == [{"b": "r", "c": "a"}]
    assert list(trees.demote_subtree(tree, "b", unit)) == [{"b": "s"}]
    assert list(trees.demote_child(tree, "b", unit)) == [{"b": "s", "c": "a"}]
    assert list(trees.promote_subtree(tree, "b", unit - {"r"})) == []


@pytest.mark.parametrize(
    ("cost", "constraint", "message"),
    [
        ("latency", TWO, "cannot read the cost"),
        ("max(sum(path, latncy))", TWO, 'did you mean "latency"'),
        ("most(sum(path, latency))", TWO, "no aggregate"),
        ("max(sum(path))", TWO, "needs a metric"),
        ("max(count(path))", "count(children) is 2", "cannot read the constraint"),
    ],
)
def test_a_bad_goal_says_what_is_wrong(cost, constraint, message):
    with pytest.raises(EmpressError, match=message):
        Goal.parse(cost, [constraint], network(2, 0)[1])
