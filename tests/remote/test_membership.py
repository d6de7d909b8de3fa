from empress.remote.relay.membership import SOURCE, Aims, Membership, Report


def chain(*urls):
    members = Membership()
    for url in urls:
        members.hear(Report(url, fan_out=1, aims=Aims(source_fan_out=1)), 0)
    return members


def test_newcomers_keep_to_every_fan_out():
    assert chain("a", "b", "c").tree.parents == {"a": SOURCE, "b": "a", "c": "b"}


def test_a_silent_relay_is_dropped_and_its_children_are_placed_again():
    members = chain("a", "b", "c")
    for url in "ac":
        members.hear(members.reports[url], 5)
    members.expire(10)
    assert members.tree.parents == {"a": SOURCE, "c": "a"}


def test_a_relay_that_lost_its_parent_gets_another_at_once():
    assert chain("a", "b", "c").hear(Report("c", lost="b"), 1).parent[0] != "b"


def test_a_loopback_url_is_never_given_to_a_relay_on_another_machine():
    members = Membership()
    members.hear(Report("http://127.0.0.1:1", "here", aims=Aims(source_fan_out=1)), 0)
    placement = members.hear(Report("http://127.0.0.1:1", "there"), 0)
    assert {placement.parent, *placement.probes} == {(SOURCE, None)}


def test_measured_traffic_lifts_the_relay_that_takes_most():
    members = chain("a", "b")
    members.hear(Report("a", fan_out=1, demand={1: 10.0}), 1)
    members.hear(Report("b", fan_out=1, demand={1: 1000.0}), 1)
    members.optimiser().converge(members.tree, "bottleneck")
    assert members.tree.parents == {"b": SOURCE, "a": "b"}
