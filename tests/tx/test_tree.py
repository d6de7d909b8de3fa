from hypothesis import given
from hypothesis import strategies as st

from empress.tx.tree import Tree


@given(st.integers(1, 700), st.integers(2, 256))
def test_every_member_reports_to_the_coordinator_within_the_depth(size, group_size):
    tree = Tree(size, group_size)
    assert sorted(c for m in range(size) for c in tree.children(m)) == list(range(1, size))
    for member in range(1, size):
        assert member in tree.children(tree.parent(member))
        assert 1 <= tree.place_in_line(member) < group_size
        hops = 0
        while member:
            member, hops = tree.parent(member), hops + 1
        assert hops <= tree.depth()
