"""The doubly distributed transaction (D2T), as one state machine that every member runs.

A member is a rank: a client, a metadata server, or both. It feeds its machine events and
carries out the actions that come back. The machine itself reads no clock and touches no file.

When all goes well
    A member votes once its own work is durable. `Yes` goes to its leader when its children
    have said so too, carrying the servers' ballots. The coordinator, with every vote in,
    is told to `Publish` the commit record. The `Outcome` then travels down the tree.

When a member refuses
    Its `Yes` will never exist, so no commit can. It decides "aborted" on the spot, and the
    outcome spreads along the tree in both directions. Nobody waits for anybody.

When a member falls silent
    A member always awaits somebody: children that have not voted, clients whose rows it lacks,
    or its leader. After `timeout_s` it probes them. Whoever is in the transaction answers at
    once, and is waiting for somebody else with a deadline of its own; whoever stays silent has
    failed. The member then takes the lead: it is told to `Settle`, and spreads the result to the
    failed members' neighbours as well as its own. Members of a group wait longer the later they
    stand in line, so the next live one normally acts alone.

Why there is never a split outcome
    Silence proves nothing: the coordinator may be publishing at this very moment. So nobody
    decides on a timeout. `Settle` tries to append an abort record, `Publish` a commit record,
    the log takes only the first for a transaction, and both report what the log holds.
    Any number of members may believe that they lead; that costs time, never safety.

    state     event                        actions                   next state
    VOTING    own vote and all children's  Send(Yes), or Publish     PREPARED, or DECIDING
    VOTING    refuse                       Send(Outcome)...          DONE
    PREPARED  (waits for the outcome)
    not DONE  deadline                     Send(Probe)...
    not DONE  probes unanswered            Settle                    DECIDING
    not DONE  Outcome, or the log's word   Send(Outcome)...          DONE
"""

import enum
from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct

from empress.tx.tree import Tree


class Yes(Struct, frozen=True, tag=True, array_like=True):
    """The sender and everyone under it are prepared. Ballots are opaque to the protocol."""

    ballots: tuple[bytes, ...] = ()


class Outcome(Struct, frozen=True, tag=True, array_like=True):
    """How the transaction ended. `culprits` refused or, if `silent`, failed to answer.

    `final` says that a member has left, so no later transaction can commit either.
    `news` is opaque to the protocol: what the log gained.
    """

    result: Literal["committed", "aborted", "unknown"]
    reason: str = ""
    culprits: tuple[int, ...] = ()
    silent: bool = False
    final: bool = False
    news: bytes = b""


class Probe(Struct, frozen=True, tag=True, array_like=True):
    """Are you in this transaction?"""


class Alive(Struct, frozen=True, tag=True, array_like=True):
    """The answer to a probe."""


Message: TypeAlias = Yes | Outcome | Probe | Alive


class Send(NamedTuple):
    to: int
    message: Message


class Publish(NamedTuple):
    """Try to append the commit record, and report the log's word to `decided`."""

    ballots: tuple[bytes, ...]


class Settle(NamedTuple):
    """Try to append an abort record, and report the log's word to `decided`."""

    silent: tuple[int, ...]


Action: TypeAlias = Send | Publish | Settle


class State(enum.Enum):
    VOTING = enum.auto()
    PREPARED = enum.auto()
    DECIDING = enum.auto()
    DONE = enum.auto()


class Transaction:
    """One member's part in one transaction."""

    def __init__(
        self,
        tree: Tree,
        member: int,
        now_s: float,
        timeout_s: float | None,
        clients: Iterable[int] = (),
    ) -> None:
        self.clients = set(clients)
        """On a server, the clients whose rows have not come yet. The server takes them out."""
        self.state = State.VOTING
        self.outcome: Outcome | None = None
        self.deadline_s = None if timeout_s is None else now_s + timeout_s
        self._tree = tree
        self._member = member
        self._timeout_s = timeout_s or 0.0
        self._parent = tree.parent(member)
        self._children = tree.children(member)
        self._unvoted = {member, *self._children}
        self._ballots: dict[int, tuple[bytes, ...]] = {}
        self._probed: set[int] = set()

    def awaited(self) -> set[int]:
        """The other members that this one is waiting for."""
        if self.state is State.VOTING:
            return (self._unvoted | self.clients) - {self._member}
        if self.state is State.PREPARED and self._parent is not None:
            return {self._parent}
        return set()

    @property
    def awaits_own_vote(self) -> bool:
        return self.state is State.VOTING and self._member in self._unvoted

    def vote(self, ballots: tuple[bytes, ...] = ()) -> list[Action]:
        """This member's own work is durable."""
        return self._count(self._member, ballots)

    def refuse(self, reason: str, *, final: bool = False) -> list[Action]:
        """This member says no. It must not have voted."""
        assert self.state is State.DONE or self.awaits_own_vote
        return self.decided(Outcome("aborted", reason, (self._member,), final=final))

    def decided(self, outcome: Outcome) -> list[Action]:
        """The result of this member's `Publish` or `Settle`."""
        # A failed member passes nothing on, so its neighbours hear from this one.
        bereaved = [other for failed in self._probed for other in self._tree.neighbours(failed)]
        return self._finish(outcome, [*self._tree.neighbours(self._member), *bereaved])

    def receive(self, sender: int, message: Message) -> list[Action]:
        if isinstance(message, Yes):
            return self._count(sender, message.ballots)
        if isinstance(message, Outcome):
            return self._finish(message, set(self._tree.neighbours(self._member)) - {sender})
        if isinstance(message, Probe):
            return [Send(sender, self.outcome or Alive())]
        self._probed.discard(sender)
        return []

    def tick(self, now_s: float) -> list[Action]:
        """Time has passed. Call it only after delivering the messages that have arrived."""
        if self.deadline_s is None or now_s < self.deadline_s:
            return []
        awaited = self.awaited()
        self._probed &= awaited
        if self._probed:
            self.state, self.deadline_s = State.DECIDING, None
            return [Settle(tuple(sorted(self._probed)))]
        self._probed = awaited
        self.deadline_s = now_s + self._patience_s()
        return [Send(other, Probe()) for other in sorted(awaited)]

    def _patience_s(self) -> float:
        """How long a probe may go unanswered. Doubling turns get past a whole dead node fast."""
        turn = self._tree.place_in_line(self._member) if self.state is State.PREPARED else 1
        return min(self._timeout_s / 4, 5.0) * turn.bit_length()

    def _count(self, voter: int, ballots: tuple[bytes, ...]) -> list[Action]:
        if self.state is not State.VOTING:
            return []
        self._unvoted.remove(voter)
        self._probed.discard(voter)
        self._ballots[voter] = ballots
        if self._unvoted:
            return []
        gathered = tuple(b for voter in sorted(self._ballots) for b in self._ballots[voter])
        if self._parent is None:
            self.state, self.deadline_s = State.DECIDING, None
            return [Publish(gathered)]
        self.state = State.PREPARED
        return [Send(self._parent, Yes(gathered))]

    def _finish(self, outcome: Outcome, audience: Iterable[int]) -> list[Action]:
        if self.state is State.DONE:
            return []
        self.state, self.outcome, self.deadline_s = State.DONE, outcome, None
        return [Send(other, outcome) for other in sorted(set(audience) - {self._member})]
