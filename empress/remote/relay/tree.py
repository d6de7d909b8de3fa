"""A rooted tree of named nodes, and the ways to rearrange one. No I/O."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TypeAlias

Move: TypeAlias = dict[str, str]
"""The new parent of each node that gets one."""


class Tree:
    def __init__(self, root: str, parents: Mapping[str, str] | None = None) -> None:
        self.root = root
        self.parents: dict[str, str] = {}
        self.children: dict[str, list[str]] = {root: []}
        self.apply(parents or {})

    def apply(self, move: Mapping[str, str]) -> Move:
        """Returns the move that undoes it. Nodes that are new are added."""
        undo = {node: self.parents[node] for node in move if node in self.parents}
        for node, parent in undo.items():
            self.children[parent].remove(node)
        for node, parent in move.items():
            self.parents[node] = parent
            self.children.setdefault(node, [])
            self.children.setdefault(parent, []).append(node)
        return undo

    def remove(self, node: str) -> list[str]:
        """Its children go to its parent, and are returned."""
        orphans = list(self.children[node])
        self.apply(dict.fromkeys(orphans, self.parents[node]))
        self.children[self.parents.pop(node)].remove(node)
        del self.children[node]
        return orphans

    def below(self, node: str) -> list[str]:
        """The node and its descendants, level by level."""
        found = [node]
        for each in found:
            found += self.children[each]
        return found

    def path(self, node: str) -> list[str]:
        """The node and its ancestors, without the root: one name for each link on the way."""
        found = []
        while node != self.root:
            found.append(node)
            node = self.parents[node]
        return found


Rule: TypeAlias = Callable[[Tree, str, Collection[str]], Iterator[Move]]
"""The moves of one node. New parents must be in the unit, which is the third argument."""


def promote_subtree(tree: Tree, node: str, unit: Collection[str]) -> Iterator[Move]:
    """To its grandparent, with all that is below it."""
    if (grandparent := tree.parents.get(tree.parents[node])) in unit:
        assert grandparent is not None
        yield {node: grandparent}


def demote_subtree(tree: Tree, node: str, unit: Collection[str]) -> Iterator[Move]:
    """Under a sibling, with all that is below it."""
    for sibling in tree.children[tree.parents[node]]:
        if sibling != node and sibling in unit:
            yield {node: sibling}


def promote_child(tree: Tree, node: str, unit: Collection[str]) -> Iterator[Move]:
    """To its grandparent, alone."""
    return _alone(tree, node, promote_subtree(tree, node, unit))


def demote_child(tree: Tree, node: str, unit: Collection[str]) -> Iterator[Move]:
    """Under a sibling, alone."""
    return _alone(tree, node, demote_subtree(tree, node, unit))


def _alone(tree: Tree, node: str, moves: Iterator[Move]) -> Iterator[Move]:
    if left := dict.fromkeys(tree.children[node], tree.parents[node]):
        yield from (move | left for move in moves)


def swap_with_parent(tree: Tree, node: str, unit: Collection[str]) -> Iterator[Move]:
    """A promotion and a demotion at once, which a full grandparent would allow in no order."""
    parent = tree.parents[node]
    for move in promote_subtree(tree, node, unit):
        move = move | {parent: node}
        yield move
        siblings = {each: node for each in tree.children[parent] if each != node}
        yield move | siblings | dict.fromkeys(tree.children[node], parent)


def swap_with_uncle(tree: Tree, node: str, unit: Collection[str]) -> Iterator[Move]:
    """Two subtrees trade places, or the node goes over to its uncle."""
    parent = tree.parents[node]
    for move in promote_subtree(tree, node, unit):
        for uncle in tree.children[move[node]]:
            if uncle != parent and uncle in unit:
                yield {node: uncle}
                yield move | {uncle: parent}


RULES: tuple[Rule, ...] = (
    promote_child,
    demote_child,
    promote_subtree,
    demote_subtree,
    swap_with_parent,
    swap_with_uncle,
)
