import os
import random

import pytest

from tests.tx.simulator import Scenario, World, at_scale

SCHEDULES = int(os.environ.get("EMPRESS_SCHEDULES", 3000))


def simulate(seed, world=World):
    rng = random.Random(seed)
    return world(Scenario.random(rng), rng).run()


def violation(world):
    """The first promise that a finished world breaks, if any."""
    results = {outcome.result for outcome in world.outcomes.values()}
    everyone = set(range(world.scenario.size))
    committed = world.log is not None and world.log.result == "committed"
    if len(results) > 1 or (results and ("committed" in results) != committed):
        return "split outcome"
    if committed and world.voted != everyone:
        return "committed without every vote"
    if committed and sorted(map(int, world.published_ballots)) != world.scenario.servers:
        return "a ballot was lost or repeated"
    if set(world.machines) - world.dead - set(world.outcomes):
        return "a survivor hangs"
    return None


@pytest.mark.timeout(3600)
def test_no_schedule_splits_the_outcome_or_hangs_a_survivor():
    seen = set()
    for seed in range(SCHEDULES):
        world = simulate(seed)
        assert violation(world) is None, f"replay with simulate({seed})"
        seen.add(
            (
                world.log and world.log.result,
                bool(world.settlers),
                world.published_ballots is not None,
            )
        )
    # The schedules reach the races that matter: a commit and a timeout, won by each side.
    assert {("committed", True, True), ("aborted", True, True), (None, False, False)} <= seen


def test_the_simulator_catches_a_timeout_that_bypasses_the_log():
    class Reckless(World):
        def append(self, proposal):
            super().append(proposal)
            return proposal

    assert any(violation(simulate(seed, Reckless)) == "split outcome" for seed in range(500))


@pytest.mark.parametrize("servers", [[0, 6], [12, 13]], ids=["hosted", "dedicated"])
def test_any_member_that_dies_at_any_point_is_named_by_every_survivor(servers):
    for member in range(max(12, servers[-1] + 1)):
        for deeds in range(12):
            scenario = Scenario(12, servers, group_size=3, crashes={member: deeds})
            world = World(scenario, random.Random(deeds)).run()
            assert violation(world) is None
            told = {world.outcomes[m] for m in set(world.outcomes) - {member}}
            assert len(told) == 1
            outcome = told.pop()
            assert outcome.result == "committed" or outcome.culprits == (member,)


def test_the_next_live_member_of_a_group_takes_over_its_lead():
    scenario = Scenario(16, [16], group_size=8, latency_s=(1e-4, 1e-3), crashes={0: 1, 1: 2})
    scenario.arrivals = {8: 0.5}  # the other group is in no hurry
    world = World(scenario, random.Random(0)).run()
    assert violation(world) is None
    assert 2 in world.settlers
    assert not {4, 5, 6, 7} & set(world.settlers)


def test_without_a_timeout_a_slow_member_is_waited_for():
    scenario = Scenario(9, [0], group_size=3, timeout_s=None, arrivals={7: 500.0})
    world = World(scenario, random.Random(0)).run()
    assert {outcome.result for outcome in world.outcomes.values()} == {"committed"}


def test_a_member_that_refuses_waits_for_nobody():
    scenario = Scenario(9, [0], group_size=3, timeout_s=None, refusals={3})
    scenario.arrivals = {member: 100.0 for member in range(9) if member != 3}
    world = World(scenario, random.Random(0)).run()
    assert world.decided_s[3] == 0
    assert {world.outcomes[member].culprits for member in range(9)} == {(3,)}


def test_at_65536_ranks_nobody_hears_from_more_than_two_groups():
    world = at_scale()
    assert violation(world) is None
    assert world.log.result == "committed"
    assert world.tree.depth() == 2
    assert max(len(set(senders)) for senders in world.heard.values()) <= 2 * 256
    assert world.sent.total() < 3 * 65536
