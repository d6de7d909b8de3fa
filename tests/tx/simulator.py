"""A seeded world for the real protocol code: delays, reordering, pauses and crashes.

`python -m tests.tx.simulator` reports one transaction at 65,536 ranks.
"""

import collections
import heapq
import itertools
import random
from dataclasses import dataclass, field

from empress.tx.protocol import Outcome, Publish, Send, State, Transaction
from empress.tx.tree import Tree

ROWS = "rows"


@dataclass
class Scenario:
    """Times are in seconds. A member's `crashes` entry counts the things it does before it dies."""

    clients: int
    servers: list[int]  # members; those from `clients` on are dedicated
    group_size: int
    timeout_s: float | None = 1.0
    latency_s: tuple[float, float] = (1e-4, 0.05)
    handling_s: float = 0.0
    work_s: float = 0.05
    arrivals: dict[int, float] = field(default_factory=dict)
    refusals: set[int] = field(default_factory=set)
    crashes: dict[int, int] = field(default_factory=dict)
    pauses: dict[int, tuple[int, float]] = field(default_factory=dict)

    @property
    def size(self):
        return max(self.clients, self.servers[-1] + 1)

    def server_of(self, client):
        return self.servers[client * len(self.servers) // self.clients]

    @classmethod
    def random(cls, rng):
        clients, count = rng.randint(1, 20), rng.randint(1, 3)
        count = min(count, clients)
        hosted = [-(-clients * n // count) for n in range(count)]
        servers = hosted if rng.random() < 0.5 else list(range(clients, clients + count))
        scenario = cls(clients, servers, group_size=rng.choice([2, 3, 4, 8, 256]))
        scenario.arrivals = {client: rng.uniform(0, 0.3) for client in range(clients)}
        leaders = [0, 0, *servers, *range(0, scenario.size, scenario.group_size)]
        for _ in range(rng.choice([0, 1, 1, 1, 2, 3, 6])):
            member = rng.choice(leaders) if rng.random() < 0.6 else rng.randrange(scenario.size)
            deeds = rng.randint(
                0, 3 + 2 * len(Tree(scenario.size, scenario.group_size).children(member))
            )
            fault = rng.choice(["crash", "crash", "pause", "pause", "refuse", "late"])
            if fault == "crash":
                scenario.crashes[member] = deeds
            elif fault == "pause":
                scenario.pauses[member] = deeds, rng.uniform(0.5, 4)
            elif fault == "refuse":
                scenario.refusals.add(member)
            elif member < clients:
                scenario.arrivals[member] = rng.uniform(0.5, 4)
        if rng.random() < 0.15:
            scenario.latency_s = (1e-4, 2.0)  # so slow that live members are taken for dead
        return scenario


class World:
    """Drives one transaction as `Member` does, with one variable for the log."""

    def __init__(self, scenario, rng):
        self.scenario, self.rng = scenario, rng
        self.tree = Tree(scenario.size, scenario.group_size)
        self.now_s = 0.0
        self.log = None
        self.machines = {}
        self.dead = set()
        self.voted = set()
        self.settlers = []
        self.published_ballots = None
        self.decided_s = {}
        self.sent = collections.Counter()
        self.heard = collections.defaultdict(list)
        self._clients = collections.defaultdict(list)
        for client in range(scenario.clients):
            self._clients[scenario.server_of(client)].append(client)
        self._events = []
        self._order = itertools.count()
        self._inbox = collections.defaultdict(collections.deque)
        self._agenda = collections.defaultdict(collections.deque)
        self._deeds = collections.Counter()
        self._busy_until_s = collections.defaultdict(float)
        self._preparing = set()
        self._alarms = {}

    def run(self):
        for client in range(self.scenario.clients):
            self._at(self.scenario.arrivals.get(client, 0.0), self._enter, client)
        while self._events:
            self.now_s, _, event, arguments = heapq.heappop(self._events)
            assert self.now_s < 1000, "the transaction never ends"
            event(*arguments)
        return self

    @property
    def outcomes(self):
        """What each member has told its caller, even if it died afterwards."""
        return {member: self.machines[member].outcome for member in self.decided_s}

    def _at(self, time_s, event, *arguments):
        heapq.heappush(self._events, (time_s, next(self._order), event, arguments))

    def _enter(self, member):
        timeout_s, clients = self.scenario.timeout_s, self._clients.get(member, ())
        machine = self.machines[member] = Transaction(
            self.tree, member, self.now_s, timeout_s, clients
        )
        if member < self.scenario.clients:
            if member in self.scenario.refusals:
                self._agenda[member] += machine.refuse("no")
            else:
                self._agenda[member].append(Send(self.scenario.server_of(member), ROWS))
                if member not in self._clients:
                    self.voted.add(member)
                    self._agenda[member] += machine.vote()
        self._wake(member)

    def _deliver(self, sender, member, message):
        self._inbox[member].append((sender, message))
        self.heard[member].append(sender)
        if member >= self.scenario.clients and member not in self.machines:
            self._enter(member)
        elif member in self.machines:
            self._wake(member)

    def _wake(self, member):
        """Let a member do everything that it can do now."""
        machine, agenda, inbox = self.machines[member], self._agenda[member], self._inbox[member]
        while member not in self.dead and self._busy_until_s[member] <= self.now_s:
            if agenda:
                if self._is_unharmed(member):
                    self._perform(member, agenda.popleft())
            elif machine.state is State.DONE:
                self.decided_s.setdefault(member, self.now_s)
                return  # back in the simulation, where it answers nobody
            elif inbox:
                sender, message = inbox.popleft()
                if message is ROWS:
                    machine.clients.discard(sender)
                else:
                    agenda += machine.receive(sender, message)
                self._occupy(member, self.scenario.handling_s)
            elif member in self._clients and machine.awaits_own_vote and not machine.clients:
                agenda += self._prepare(member, machine)
            elif actions := machine.tick(self.now_s):
                agenda += actions
            else:
                if machine.deadline_s not in (None, self._alarms.get(member)):
                    self._alarms[member] = machine.deadline_s
                    self._at(machine.deadline_s, self._wake, member)
                return

    def _prepare(self, member, machine):
        if member not in self._preparing:
            self._preparing.add(member)
            self._occupy(member, self.rng.uniform(0.5, 1) * self.scenario.work_s)
            return []
        if member in self.scenario.refusals:
            return machine.refuse("no")
        self.voted.add(member)
        return machine.vote((str(member).encode(),))

    def _occupy(self, member, duration_s):
        if duration_s:
            self._busy_until_s[member] = self.now_s + duration_s
            self._at(self.now_s + duration_s, self._wake, member)

    def _is_unharmed(self, member):
        """Faults strike between any two things that a member does."""
        if self.scenario.crashes.get(member) == self._deeds[member]:
            self.dead.add(member)
            # What a dead process had sent may never leave its node.
            lost = [e for e in self._events if e[2] == self._deliver and e[3][0] == member]
            for event in self.rng.sample(lost, self.rng.randint(0, len(lost))):
                self._events.remove(event)
            heapq.heapify(self._events)
            return False
        deeds, duration_s = self.scenario.pauses.get(member, (None, 0))
        if deeds == self._deeds[member]:
            self._deeds[member] += 1
            self._occupy(member, duration_s)
            return False
        self._deeds[member] += 1
        return True

    def _perform(self, member, action):
        if isinstance(action, Send):
            self.sent[member] += 1
            arrival_s = self.now_s + self.rng.uniform(*self.scenario.latency_s)
            self._at(arrival_s, self._deliver, member, action.to, action.message)
            self._occupy(member, self.scenario.handling_s)
            return
        if isinstance(action, Publish):
            self.published_ballots, proposal = action.ballots, Outcome("committed")
        else:
            self.settlers.append(member)
            proposal = Outcome("aborted", "silence", action.silent, silent=True)
        self._agenda[member] += self.machines[member].decided(self.append(proposal))

    def append(self, proposal):
        """The log takes the first record for a transaction, and no other."""
        self.log = self.log or proposal
        return self.log


def at_scale(ranks=65536):
    """A network of 2 µs a hop, 10 µs for Python to handle a message, and no disk."""
    scenario = Scenario(
        ranks, list(range(0, ranks, 128)), 256, None, (2e-6, 2e-6), handling_s=10e-6, work_s=0
    )
    return World(scenario, random.Random(0)).run()


if __name__ == "__main__":
    world = at_scale()
    print(f"{world.tree.size:,} ranks, tree depth {world.tree.depth()}")
    mean, most = world.sent.total() / world.tree.size, max(world.sent.values())
    print(f"messages sent by a rank: {mean:.2f} on average, {most} at most")
    print(f"most ranks that one hears from: {max(len(set(s)) for s in world.heard.values())}")
    print(
        f"last rank decides after {max(world.decided_s.values()) * 1e3:.1f} ms. {at_scale.__doc__}"
    )
