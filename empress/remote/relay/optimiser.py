"""Improving a tree by local moves. No I/O, and no chance: the same tree gives the same moves.

A unit is a node with its children and grandchildren. A move within it changes the values of the
unit and of those below it, and of no other node, so only those are looked at to judge it.

In the bottleneck manner, only the units that can change the tree's cost are tried, and the best
move of all is made: every round is a gain. In the opportunistic manner, each unit makes the move
that is best for itself, which also helps nodes before they become the bottleneck.
"""

import heapq
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from empress.remote.relay.costs import Goal
from empress.remote.relay.tree import RULES, Move, Rule, Tree

Manner: TypeAlias = Literal["bottleneck", "opportunistic"]

_SMALL_UNIT = 8  # a thin unit reaches further down, until it has this many nodes
_NOISE = 1e-9


class _Score(NamedTuple):
    """Lower is better. After the cost come the next worst nodes, to get across a tie."""

    excess: float
    costs: tuple[float, ...]


@dataclass(frozen=True)
class Optimiser:
    goal: Goal
    rules: Sequence[Rule] = RULES
    effort: int = 1000  # the arrangements that a stuck unit tries, in chains of moves
    least_gain: float = _NOISE  # relative; measured metrics need more, or the tree never rests

    def round(self, tree: Tree, manner: Manner) -> list[Move]:
        """Change the tree, and return the moves. If there are none, it has converged."""
        for effort in (0, self.effort) if self.effort else (0,):
            act = self._bottleneck if manner == "bottleneck" else self._opportunistic
            if moves := act(tree, effort):
                return moves
        return []

    def converge(self, tree: Tree, manner: Manner) -> list[float]:
        """The cost at the start, and after each round that changed something."""
        costs = [self.goal.cost.of(tree)]
        while self.round(tree, manner):
            costs.append(self.goal.cost.of(tree))
        return costs

    def place(self, tree: Tree, node: str) -> None:
        """Put a newcomer, or a node with its subtree, under the parent that suits the goal best."""
        own = set(tree.below(node)) if node in tree.parents else set()

        def score(parent: str) -> _Score:
            tree.apply({node: parent})
            return self._score(tree, tree.below(tree.root), [])

        tree.apply({node: min([n for n in tree.below(tree.root) if n not in own], key=score)})

    def _opportunistic(self, tree: Tree, effort: int) -> list[Move]:
        moves = []
        for top in tree.below(tree.root):
            # The part's variance or mean could fall while the whole's rises, and never settle.
            is_separable = self.goal.cost.aggregate in ("sum", "min", "max")
            if found := self._best(tree, top, effort, in_whole=not is_separable):
                tree.apply(found[1])
                moves.append(found[1])
        return moves

    def _bottleneck(self, tree: Tree, effort: int) -> list[Move]:
        found = (self._best(tree, top, effort, in_whole=True) for top in self._critical(tree))
        if (best := min(filter(None, found), key=lambda each: each[0], default=None)) is None:
            return []
        tree.apply(best[1])
        return [best[1]]

    def _critical(self, tree: Tree) -> list[str]:
        """The tops of the units above the nodes that set the cost, or that break a constraint."""
        cost, nodes = self.goal.cost, tree.below(tree.root)
        if cost.aggregate != ("min" if cost.maximise else "max"):
            return nodes
        values = cost.measure.of(tree, nodes)
        worst = cost.over(list(values.values()))
        critical = [node for node, value in values.items() if value == worst]
        critical += [node for each in self.goal.constraints for node in each.excess(tree, nodes)]
        above = {tree.root, *(each for node in critical for each in tree.path(node))}
        return [node for node in nodes if node in above]

    def _best(
        self, tree: Tree, top: str, effort: int, *, in_whole: bool
    ) -> tuple[_Score, Move] | None:
        """Every single move is tried, and with `effort` left, further ones from the best so far."""
        unit = _unit(tree, top)
        if len(unit) < 3:
            return None
        affected, others = self._affected(tree, unit), []
        if in_whole:
            inside = set(affected)
            rest = [node for node in tree.below(tree.root) if node not in inside]
            others = list(self.goal.cost.measure.of(tree, rest).values())
        now = self._score(tree, affected, others)
        best: tuple[_Score, Move] = now, {}
        order = itertools.count()
        frontier: list[tuple[_Score, int, Move]] = [(now, next(order), {})]
        seen: set[frozenset[tuple[str, str]]] = {frozenset()}
        while frontier:
            for move in list(self._after(tree, heapq.heappop(frontier)[2], unit)):
                if (key := frozenset(move.items())) not in seen:
                    seen.add(key)
                    undo = tree.apply(move)
                    score = self._score(tree, affected, others)
                    tree.apply(undo)
                    heapq.heappush(frontier, (score, next(order), move))
                    if score < best[0] and self._gains(score, now):
                        best = score, move
            if len(seen) > effort:
                break
        if not best[1]:
            return None
        # As a change, since units differ in the excess that they can see.
        return best[0]._replace(excess=round(best[0].excess - now.excess, 9)), best[1]

    def _after(self, tree: Tree, first: Move, unit: dict[str, None]) -> Iterator[Move]:
        """`first`, joined with each move that can follow it."""
        undo = tree.apply(first)
        members = itertools.islice(unit, 1, None)
        moves = [move for node in members for rule in self.rules for move in rule(tree, node, unit)]
        tree.apply(undo)
        for move in moves:
            yield {node: to for node, to in (first | move).items() if tree.parents[node] != to}

    def _affected(self, tree: Tree, unit: dict[str, None]) -> list[str]:
        measures = [self.goal.cost.measure, *(each.measure for each in self.goal.constraints)]
        if any(measure.scope == "path" for measure in measures):
            return tree.below(next(iter(unit)))
        return list(unit)

    def _score(self, tree: Tree, nodes: list[str], others: list[float]) -> _Score:
        cost = self.goal.cost
        values = [*cost.measure.of(tree, nodes).values(), *others]
        sign = -1.0 if cost.maximise else 1.0
        if cost.aggregate in ("min", "max"):
            costs = sorted(values, reverse=cost.aggregate == "max")
        else:
            costs = [cost.over(values)]
        return _Score(round(self.goal.excess(tree, nodes), 9), tuple(sign * c for c in costs))

    def _gains(self, new: _Score, old: _Score) -> bool:
        if new.excess != old.excess:
            return new.excess < old.excess
        for ours, theirs in zip(new.costs, old.costs, strict=False):
            if ours > theirs:
                return False
            if not math.isclose(ours, theirs, rel_tol=self.least_gain):
                return True
        return False


def _unit(tree: Tree, top: str) -> dict[str, None]:
    """An ordered set, with the top first."""
    children = tree.children[top]
    size = 1 + len(children) + sum(len(tree.children[child]) for child in children)
    return dict.fromkeys(tree.below(top)[: max(size, _SMALL_UNIT)])
