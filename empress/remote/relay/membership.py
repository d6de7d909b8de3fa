"""Who is in a live tree, where, and what they have measured. No I/O: the caller gives the time."""

import functools
import math

from msgspec import Struct

from empress.remote.messages import RefusedError
from empress.remote.relay.costs import Constraint, Goal, Measure, Metric, fan_out
from empress.remote.relay.optimiser import Optimiser
from empress.remote.relay.tree import Tree

SOURCE = "source"
REPORT_S = 1.0
MAX_RELAYS = 128

_SILENCE_S = 6 * REPORT_S
_SHUN_S = 30.0  # a link that broke is then given another chance
_UNKNOWN_LATENCY_S = 0.001
_LEAST_GAIN = 0.05  # measurements waver, and each move costs a connection
_PROBES = 2


class Aims(Struct, frozen=True):
    """The goal of a tree, as its user states it."""

    cost: str = "sum(sum(children, traffic))"
    constraints: tuple[str, ...] = ()
    source_fan_out: int = 2

    def check(self) -> None:
        Goal.parse(self.cost, self.constraints, _metrics({}))


class Report(Struct, frozen=True, omit_defaults=True):
    """A relay joins with its first report, and stays for as long as more come."""

    url: str
    machine: str = ""  # given with a loopback URL, which means something else anywhere else
    fan_out: int = 4
    aims: Aims | None = None
    latencies_s: dict[str, float] = {}
    demand: dict[int, float] = {}  # bytes a second that its own subscribers take, by topic
    lost: str | None = None  # the parent that it cannot reach

    @property
    def name(self) -> str:
        return f"{self.url} on {self.machine}" if self.machine else self.url


class Placement(Struct, frozen=True, array_like=True):
    """Pairs of a name and a URL. The source has none: each relay has its own way there."""

    parent: tuple[str, str | None]
    probes: list[tuple[str, str | None]]


class Membership:
    def __init__(self) -> None:
        self.tree = Tree(SOURCE)
        self.aims = Aims()
        self.reports: dict[str, Report] = {}
        self._heard_at_s: dict[str, float] = {}
        self._broken_at_s: dict[tuple[str, str], float] = {}
        self._probed: dict[str, int] = {}

    def hear(self, report: Report, now_s: float) -> Placement:
        self.expire(now_s)
        name = report.name
        if is_new := name not in self.reports:
            if len(self.reports) >= MAX_RELAYS:
                raise RefusedError(f"the tree is at its limit of {MAX_RELAYS} relays", 503)
            if report.aims is not None:
                report.aims.check()
                self.aims = report.aims
        self.reports[name], self._heard_at_s[name] = report, now_s
        if is_cut_off := report.lost != SOURCE and report.lost == self.tree.parents.get(name, ""):
            self._broken_at_s[name, self.tree.parents[name]] = now_s
        if is_new or is_cut_off:
            self.optimiser().place(self.tree, name)
        return self._placement(name)

    def expire(self, now_s: float) -> None:
        self._broken_at_s = {k: t for k, t in self._broken_at_s.items() if now_s - t < _SHUN_S}
        orphans = []
        for name in [name for name, t in self._heard_at_s.items() if now_s - t > _SILENCE_S]:
            orphans += self.tree.remove(name)
            del self.reports[name], self._heard_at_s[name]
            self._probed.pop(name, None)
        for name in orphans:
            if name in self.reports:
                self.optimiser().place(self.tree, name)

    def optimiser(self) -> Optimiser:
        """With what is known now. It shares nothing with this object, so a thread can use it."""
        reports, broken, aims = dict(self.reports), set(self._broken_at_s), self.aims

        def most_children(node: str) -> int:
            return aims.source_fan_out if node == SOURCE else reports[node].fan_out

        def unusable(tree: Tree, node: str) -> float:
            parent = tree.parents[node]
            is_usable = (node, parent) not in broken and _can_reach(reports, node, parent)
            return 0.0 if is_usable else 1e6  # worse than breaking any constraint of the user's

        stated = Goal.parse(aims.cost, aims.constraints, _metrics(reports))
        always = fan_out(most_children), Constraint(Measure("sum", "children", unusable), 0)
        goal = Goal(stated.cost, (*always, *stated.constraints))
        return Optimiser(goal, effort=100 if len(reports) <= 16 else 0, least_gain=_LEAST_GAIN)

    def _placement(self, name: str) -> Placement:
        peers: dict[str, str | None] = {SOURCE: None}
        for other, report in self.reports.items():
            if other != name and _can_reach(self.reports, name, other):
                peers[other] = report.url
        parent = self.tree.parents[name]
        first = self._probed[name] = (self._probed.get(name, -_PROBES) + _PROBES) % len(peers)
        probes = (list(peers.items()) * 2)[first : first + min(_PROBES, len(peers))]
        return Placement((parent, peers[parent]) if parent in peers else (SOURCE, None), probes)


def _can_reach(reports: dict[str, Report], node: str, other: str) -> bool:
    return other == SOURCE or reports[other].machine in ("", reports[node].machine)


def _metrics(reports: dict[str, Report]) -> dict[str, Metric]:
    def latency(tree: Tree, node: str) -> float:
        parent = tree.parents[node]
        back = reports[parent].latencies_s if parent in reports else {}
        return reports[node].latencies_s.get(parent, back.get(node, _UNKNOWN_LATENCY_S))

    @functools.cache
    def merged(nodes: frozenset[str]) -> float:
        """The widest profile of a topic is taken to hold the others, as thresholds do."""
        most: dict[int, float] = {}
        for node in nodes:
            for topic, rate in reports[node].demand.items():
                most[topic] = max(rate, most.get(topic, 0.0))
        return math.fsum(most.values())

    return {"latency": latency, "traffic": lambda tree, node: merged(frozenset(tree.below(node)))}
