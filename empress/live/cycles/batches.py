"""What a life cycle's journal holds: batches of transitions, and what they add up to."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from empress.live.cycles.net import UNBORN, Marking, Net, Transition

Detail = dict[str, Any]


class Event(NamedTuple):
    """One published transition. `seq` counts them from 1, with no gap."""

    seq: int
    date: float
    item: str
    transition: str
    replica: int
    actor: str
    detail: Detail


class Plan(msgspec.Struct, frozen=True):
    """A net, as the first batch records it."""

    name: str
    transitions: list[tuple[str, dict[str, int], dict[str, int], dict[str, int]]]
    create: str
    created: str
    deleted: tuple[str, ...]

    @classmethod
    def of(cls, net: Net) -> "Plan":
        rows = [(r.name, dict(r.takes), dict(r.gives), dict(r.needs)) for r in net.transitions]
        return cls(net.name, rows, net.create, net.created, net.deleted)

    def net(self) -> Net:
        rows = [Transition(*row) for row in self.transitions]
        return Net(self.name, rows, create=self.create, created=self.created, deleted=self.deleted)


class Batch(msgspec.Struct, omit_defaults=True):
    """Transitions that were published together, as columns."""

    nonce: bytes
    date: float
    actor: str
    seq: int  # of the first
    transitions: list[str]
    items: list[str]
    chosen: list[int]  # the replica that the publisher named, or 0
    replicas: list[int]  # the one that moved or was made
    details: dict[int, Detail] = {}  # by position
    marks: dict[str, int] = {}
    net: Plan | None = None

    def events(self) -> Iterator[Event]:
        rows = zip(self.items, self.transitions, self.replicas, strict=True)
        for at, row in enumerate(rows):
            yield Event(self.seq + at, self.date, *row, self.actor, self.details.get(at, {}))


decode_batch = msgspec.msgpack.Decoder(Batch).decode


class _Summary(msgspec.Struct):
    net: Plan
    seq: int
    markings: list[tuple[Marking, list[str]]]
    details: dict[str, dict[int, Detail]]
    marks: dict[str, int]


class State:
    """Every item's tokens, as of the batch `head`."""

    def __init__(self, net: Net) -> None:
        self.net = net
        self.head = 0
        self.seq = 0
        self.markings: dict[str, Marking] = {}
        self.details: dict[str, dict[int, Detail]] = {}
        """What each replica has been told by the transitions that moved it."""
        self.marks: dict[str, int] = {}

    def apply(self, batch: Batch, outcome: dict[str, Marking] | None = None) -> None:
        """A publisher has worked out the `outcome` already, unless there are details to place."""
        markings, fire = self.markings, self.net.fire
        if outcome is not None and not batch.details:
            markings.update(outcome)
        else:
            moves = zip(batch.items, batch.transitions, batch.chosen, strict=True)
            for at, (item, name, chosen) in enumerate(moves):
                markings[item], _, given = fire(markings.get(item, UNBORN), name, chosen)
                if detail := batch.details.get(at):
                    known = self.details.setdefault(item, {})
                    for replica in given:
                        known[replica] = known.get(replica, {}) | detail
        self.marks.update(batch.marks)
        self.head, self.seq = self.head + 1, self.seq + len(batch.items)

    def encode(self) -> bytes:
        groups: dict[Marking, list[str]] = {}
        for item, marking in self.markings.items():
            groups.setdefault(marking, []).append(item)
        plan = Plan.of(self.net)
        return msgspec.msgpack.encode(
            _Summary(plan, self.seq, list(groups.items()), self.details, self.marks)
        )

    @classmethod
    def decode(cls, head: int, data: bytes) -> "State":
        summary = msgspec.msgpack.decode(data, type=_Summary)
        state = cls(summary.net.net())
        state.head, state.seq = head, summary.seq
        state.details, state.marks = summary.details, summary.marks
        for marking, items in summary.markings:
            state.markings.update(dict.fromkeys(items, marking))
        return state
