import pytest

import empress
from empress.live.cycles import FILES, IllegalTransitionError, Net, Transition, compose, draw
from empress.live.cycles.net import UNBORN

MIRROR = Net(
    "mirror",
    [
        Transition("copy", "created", {"stored": 3}),
        Transition("drop", "stored", "deleted", needs="stored"),
        Transition("pack", {"stored": 2}, "packed"),
        Transition("split", "packed", {"stored": 2}),
    ],
)


def after(net, *names):
    marking = UNBORN
    for name in names:
        marking = net.fire(marking, name).after
    return marking


def test_weights_make_and_join_replicas_whose_numbers_are_never_reused():
    assert after(MIRROR, "create", "copy").replicas("stored") == [1, 2, 3]
    assert after(MIRROR, "create", "copy", "pack").tokens == ((1, "packed"), (3, "stored"))
    assert after(MIRROR, "create", "copy", "pack", "split").replicas("stored") == [1, 3, 4]


def test_a_chosen_replica_is_the_one_that_moves():
    assert MIRROR.fire(after(MIRROR, "create", "copy"), "drop", 2).after.replicas("deleted") == [2]
    with pytest.raises(IllegalTransitionError, match="no replica 7"):
        MIRROR.fire(after(MIRROR, "create", "copy"), "drop", 7)


@pytest.mark.parametrize(
    ("names", "reason"),
    [
        (["copy"], "no such item"),
        (["create", "create"], "exists already"),
        (["create", "pack"], r'needs tokens in "stored" \(2\), but it has tokens in "created"'),
        (["create", "copy", "drop", "drop", "drop"], r'"stored" \(2\)'),
        (["create", "cpoy"], 'did you mean "copy"'),
    ],
)
def test_an_illegal_transition_is_refused_with_the_reason(names, reason):
    with pytest.raises(empress.EmpressError, match=reason):
        after(MIRROR, *names)


@pytest.mark.parametrize("row", [("t", {"created": 0}), ("t", "nowhere"), ("create",), ("",)])
def test_a_malformed_net_is_refused(row):
    with pytest.raises(empress.UsageError):
        Net("bad", [row])


def test_a_composed_life_cycle_ends_when_both_of_its_parts_have():
    outer = Net("a", [("finish", "created", "done"), ("forget", "done", "deleted")])
    inner = Net("b", [("store", "created", "safe"), ("drop", "safe", "deleted")])
    net = compose(outer, inner, start="done", stop="safe")

    assert not net.allows(after(net, "create"), "b.store")
    assert "b.created" in after(net, "create", "finish")
    assert "deleted" in after(net, "create", "finish", "b.store")
    assert not net.has_ended(after(net, "create", "finish", "b.store", "forget"))
    with pytest.raises(IllegalTransitionError, match="has ended"):
        after(net, "create", "finish", "b.store", "forget", "b.drop", "finish")


def test_no_order_of_transitions_purges_a_file_without_a_copy():
    seen, frontier = set(), [after(FILES, "commit")]
    while frontier:
        marking = frontier.pop()
        assert "archived" in marking or not FILES.allows(marking, "purge")
        if marking not in seen and marking.made < 5:
            seen.add(marking)
            frontier += [
                FILES.fire(marking, n).after for n in FILES.names if FILES.allows(marking, n)
            ]
    assert {place for marking in seen for _, place in marking.tokens} == set(FILES.places)


def test_a_drawing_shows_the_weights():
    assert "2 stored -> packed" in draw(MIRROR, "text")
    assert 'label="3"' in draw(MIRROR)
