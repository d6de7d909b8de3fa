"""One rank's part in a job's transactions: the protocol's machine, driven by MPI and the log."""

import collections
import logging
import os
import time
from collections.abc import Iterable
from typing import TypeAlias

from empress.comm import parting
from empress.comm.group import Group
from empress.comm.roll import Roll, silence
from empress.core import wire
from empress.core.errors import EmpressError, OutcomeUnknownError, describe
from empress.core.text import ranks_text
from empress.server.coordinator import Coordinator
from empress.server.intake import Ballot, Intake, Rows
from empress.server.plan import Plan
from empress.storage import compaction, disk, layout
from empress.storage.layout import RunFolder
from empress.storage.log import Log
from empress.storage.records import Abort, Close, Record
from empress.storage.state import RunState
from empress.tx.protocol import Action, Message, Outcome, Publish, Send, State, Transaction
from empress.tx.tree import Tree

logger = logging.getLogger("empress")

Letter: TypeAlias = tuple[int, Message | Rows]
"""A message, after the serial number of its transaction."""

LONG_WAIT_S = 10.0
MAX_REASON = 1500  # a short message leaves at once, without its sender's further help
_PARTING_S = 0.05
_HEARSAY_S = 2.0  # how long a server waits to learn why a data file has gone
FEW_SERVERS = 8


class Member:
    """A client, a server or both. `serial` numbers the transaction that is next, or under way."""

    def __init__(self, group: Group, plan: Plan, state: RunState) -> None:
        """`group` carries the messages: with dedicated servers, it is wider than the clients."""
        self.plan = plan
        self.state = state
        self.log = Log(RunFolder(os.fsdecode(plan.folder)))
        self.index = plan.addresses.index(group.rank)
        self.serial = 1
        self.ended: tuple[int, Outcome] | None = None
        """From which serial number on, and why, nothing more can be committed."""
        self._group = group
        self._post = group.post
        self._tree = plan.tree
        self._server = plan.servers.index(self.index) if self.index in plan.servers else None
        self._clients = [rank for rank, s in enumerate(plan.server_of) if s == self._server]
        self._members = {address: member for member, address in enumerate(plan.addresses)}
        self._coordinator = Coordinator(self.log.folder, state)
        self._letters: dict[int, list[tuple[int, Message | Rows]]] = collections.defaultdict(list)
        self._machine: Transaction | None = None
        self._rows: dict[int, Rows] = {}
        self._began_s = self._complain_s = 0.0
        self._began_at = state.head
        self._compaction_is_due = False
        self._roll = self._roll_of("roll", plan.clients)
        self._occasion = 0, 0  # of the last roll call: a serial number, and a count within it
        self._absence: Outcome | None = None
        self._farewell: Roll | None = None

    @property
    def tx(self) -> str:
        return layout.transaction_name(self.plan.job, self.serial)

    @property
    def is_over(self) -> bool:
        return self.ended is not None and self.serial >= self.ended[0]

    @property
    def is_past_the_end(self) -> bool:
        """Whether this member took part in the transaction that ended the job's commits."""
        return self.ended is not None and self.serial > self.ended[0]

    def commit(self, rows: Rows) -> Outcome:
        """Hand over this client's rows, vote yes, and wait for the outcome."""
        machine = self._begin()
        server = self.plan.servers[self.plan.server_of[self.index]]
        if server == self.index:
            self._letters[self.serial].append((self.index, rows))
        else:
            self._send(server, rows)
        if self._server is None:
            self._act(machine.vote())
        try:
            self._post.wait(self._poll)
        except BaseException as error:
            # Interrupted after voting: too late to refuse, so the log must decide.
            reason = f"rank {self.index} was interrupted by {describe(error)}"
            self._act(machine.decided(machine.outcome or self._settle(reason)))
            self._conclude()
            raise
        outcome = self._conclude()
        self._post.wait(self._has_parted)
        return outcome

    def refuse(self, reason: str, *, final: bool = False) -> Outcome:
        """Vote no, and wait for nobody. With `final`, this rank takes no further part."""
        final = final or self.plan.background
        outcome = Outcome("aborted", reason[:MAX_REASON], (self.index,), final=final)
        self._act(self._begin().refuse(outcome.reason, final=final))
        self._roll.excuse(self._next_occasion(), outcome.reason)  # others may be in a query
        if final:
            self._end(self.serial, outcome)
        return self._conclude()

    def serve(self) -> bool:
        """On a dedicated server: do what can be done now. True once the job has left the run."""
        self._collect()
        while self._machine is not None or self._letters.get(self.serial):
            if self._machine is None:
                self._begin()
            if not self._poll():
                break
            self._conclude()
        return self.is_over and self._has_parted()

    def absence(self) -> Outcome | None:
        """Collective over the clients: why they cannot all make a collective call now, if so."""
        # Whoever has missed one roll call is not expected before the next transaction.
        if self._absence is None or self._occasion[0] != self.serial:
            if departure := self._departure():
                return departure  # without answering, or the others might go ahead
            self._roll.answer(self._next_occasion())
            self._post.wait(lambda: self._departure() or self._roll.poll())
            outcome = self._departure() or self._roll.poll()
            assert outcome is not None
            self._note(outcome)
            self._absence = None if outcome.result == "committed" else outcome
        return self._absence

    def leave(self) -> None:
        self._post.close(self.plan.job)
        self._roll.leave()

    def _departure(self) -> Outcome | None:
        """Ranks that know of the job's end leave without a word, so none may be waited for."""
        self._collect()
        if self.ended is None or not self.is_over:
            return None
        return self.ended[1] if self.is_past_the_end or self.ended[1].culprits else None

    def _roll_of(self, purpose: str, members: int) -> Roll:
        plan, tree = self.plan, Tree(members, self.plan.group_size)
        return Roll(self._post, f"{plan.job} {purpose}", plan.addresses, tree, plan.timeout_s)

    def _next_occasion(self) -> tuple[int, int]:
        serial, count = self._occasion
        self._occasion, self._absence = (
            (self.serial, count + 1 if serial == self.serial else 0),
            None,
        )
        return self._occasion

    def _has_parted(self) -> bool:
        """No later transaction would notice a member that failed after its vote to close."""
        if self._farewell is not None and (outcome := self._farewell.poll()):
            self._farewell.leave()
            self._farewell = None
            self._note(outcome)
            if outcome.silent:
                logger.warning('run "%s" is closed, but %s', self.log.folder.name, outcome.reason)
        return self._farewell is None

    def _note(self, outcome: Outcome) -> None:
        """What an outcome tells of the other members."""
        if outcome.result != "committed":
            self._post.disturbed = True
        if outcome.silent:
            parting.suspect(self._group, outcome.reason, self.plan.timeout_s)

    def _begin(self) -> Transaction:
        self._began_s, self._began_at = time.monotonic(), self.state.head
        self._complain_s = self._began_s + LONG_WAIT_S
        timeout_s = self.plan.timeout_s
        self._machine = Transaction(self._tree, self.index, self._began_s, timeout_s, self._clients)
        return self._machine

    def _send(self, member: int, message: Message | Rows, serial: int | None = None) -> None:
        self._post.send(
            self.plan.addresses[member], self.plan.job, (serial or self.serial, message)
        )

    def _collect(self) -> None:
        for address, (serial, message) in self._post.collect(self.plan.job, Letter):
            if isinstance(message, Outcome) and message.final:
                self._end(serial, message)
            if serial >= self.serial:
                self._letters[serial].append((self._members[address], message))
        if len(self.plan.addresses) > self.plan.clients:
            for address, reason in self._group.deserters().items():
                if address in self._members:  # it has never voted, so nothing can have committed
                    self._end(self.serial, Outcome("aborted", reason, final=True))

    def _end(self, serial: int, outcome: Outcome) -> None:
        """Pass on that a rank has left, even if another's refusal has already ended that step."""
        if self.ended is None or serial < self.ended[0]:
            self.ended = serial, outcome
            for neighbour in self._tree.neighbours(self.index):
                self._send(neighbour, outcome, serial)

    def _poll(self) -> bool:
        """Feed the machine whatever has happened. True once it has an outcome."""
        machine = self._machine
        assert machine is not None
        now_s = time.monotonic()  # taken first: whatever had arrived by then is delivered below
        self._collect()
        if self.ended is not None and self.is_over:
            self._act(machine.decided(self.ended[1]))
        letters = self._letters.pop(self.serial, ())
        for sender, message in letters:
            if isinstance(message, Rows):
                self._rows[sender] = message
                machine.clients.discard(sender)
            else:
                self._act(machine.receive(sender, message))
        if self._server is not None and machine.awaits_own_vote and not machine.clients:
            self._act(self._prepare(machine, self._server))
        elif not letters:
            self._act(machine.tick(now_s))
            self._complain(machine, now_s)
        return machine.state is State.DONE

    def _complain(self, machine: Transaction, now_s: float) -> None:
        # Of the ranks that wait for one leader, the first speaks for all.
        speaks = machine.state is State.VOTING or self._tree.place_in_line(self.index or 1) == 1
        if now_s >= self._complain_s and speaks and (awaited := machine.awaited()):
            waited_s = now_s - self._began_s
            self._complain_s = now_s + waited_s
            logger.warning(
                'run "%s": rank %d has waited %.0f s for %s to commit',
                *(self.log.folder.name, self.index, waited_s, ranks_text(awaited)),
            )

    def _act(self, actions: Iterable[Action]) -> None:
        assert self._machine is not None
        for action in actions:
            if isinstance(action, Send):
                self._send(action.to, action.message)
            elif isinstance(action, Publish):
                self._act(self._machine.decided(self._publish(action.ballots)))
            else:
                reason = silence(action.silent, self.plan.timeout_s)
                self._act(self._machine.decided(self._settle(reason, action.silent, silent=True)))

    def _prepare(self, machine: Transaction, server: int) -> list[Action]:
        folder, rows, self._rows = self.log.folder, self._rows, {}
        try:
            intake = Intake(rows)
            ballot = intake.prepare(folder, self.state, self.tx, server)
            ballot.files = intake.seal(folder, self.state, self.tx, self.plan.file_of)
            vote = wire.encode(ballot)
        except Exception as error:
            # A client that hears of an abort first removes its file. That is not the cause.
            files = (self._data_path(rank) for rank, each in rows.items() if each.file_end)
            if not all(map(os.path.exists, files)) and self._post.wait(self._has_heard, _HEARSAY_S):
                return []
            return machine.decided(self._aborted(error))
        return machine.vote((vote,))

    def _has_heard(self) -> bool:
        """Whether an outcome awaits the next poll."""
        self._collect()
        return self.is_over or any(isinstance(m, Outcome) for _, m in self._letters[self.serial])

    def _data_path(self, client: int) -> str:
        return f"{self.log.folder.data}/{layout.data_name(self.tx, self.plan.file_of[client])}"

    def _aborted(self, error: Exception) -> Outcome:
        reason = describe(error)[:MAX_REASON]
        return Outcome("aborted", reason, final=self.plan.background or self._is_fenced())

    def _is_fenced(self) -> bool:
        return layout.is_job(self.plan.job) and self.state.writer != self.plan.job

    def _publish(self, ballots: tuple[bytes, ...]) -> Outcome:
        try:
            found = sorted((wire.decode(data, Ballot) for data in ballots), key=lambda b: b.server)
            return self._append(self._coordinator.record(self.tx, found))
        except OutcomeUnknownError as error:
            return self._settle(describe(error))
        except Exception as error:
            return self._aborted(error)  # only the coordinator can commit, and it has not

    def _settle(
        self, reason: str, culprits: tuple[int, ...] = (), *, silent: bool = False
    ) -> Outcome:
        try:
            return self._append(Abort(tx=self.tx, reason=reason, culprits=culprits, silent=silent))
        except EmpressError as error:
            reason = f"{reason}, and the log cannot tell the outcome: {error}"
            return Outcome("unknown", reason[:MAX_REASON], culprits, silent, final=True)

    def _append(self, record: Record) -> Outcome:
        """What the log says of the transaction, after trying to add `record`."""
        news = self.log.records(self._began_at + 1, self.state.head)
        if not any(each.tx == record.tx for each in news):
            news += self.log.append(self.state, record)
        self._compaction_is_due |= any(each.number % compaction.SMALLEST_SPAN == 0 for each in news)
        verdict = next(each for each in news if each.tx == record.tx)
        if not isinstance(verdict, Abort):
            return Outcome("committed", news=wire.encode(news))
        return Outcome(
            "aborted", verdict.reason, verdict.culprits, verdict.silent, self.plan.background
        )

    def _conclude(self) -> Outcome:
        outcome = self._machine.outcome if self._machine else None
        assert outcome is not None
        if outcome.result == "committed":
            self.learn(wire.decode(outcome.news, list[Record]))
            parting.acquit(self._group)
        self._note(outcome)
        if outcome.final:
            self._end(self.serial, outcome)
        # Whoever waits for a commit is listening, and a long message needs our help to leave.
        patience_s = self.plan.timeout_s if outcome.result == "committed" else _PARTING_S
        listeners = {self.plan.addresses[member] for member in self._tree.neighbours(self.index)}
        self._post.wait(lambda: not self._post.unsent(self.plan.job) & listeners, patience_s)
        if outcome.result == "aborted":
            self._clean_up(outcome)
        self._letters.pop(self.serial, None)
        self._machine, self._rows = None, {}
        self.serial += 1
        self._compact()
        return outcome

    def learn(self, news: list[Record]) -> None:
        if news[0].number > self.state.head + 1:
            news = self.log.records(self.state.head + 1, news[-1].number)
        for record in news:
            if record.number > self.state.head:
                self.state.apply(record)
            if isinstance(record, Close) and record.tx == self.tx:
                self.ended = self.serial + 1, Outcome("aborted", "the run is closed")
                if self.plan.timeout_s is not None:
                    self._farewell = self._roll_of("farewell", len(self.plan.addresses))
                    self._farewell.answer((self.serial, 0))

    def _clean_up(self, outcome: Outcome) -> None:
        """Free the space at once, for the disk may be full. Whatever is missed here, `gc` finds."""
        folder = self.log.folder
        if self.index < self.plan.clients:
            disk.discard(self._data_path(self.index))
        if self._server is not None:
            disk.discard(f"{folder.shards}/{layout.shard_name(self.tx, self._server)}")
        if self.index == 0:
            disk.discard(f"{folder.shards}/{layout.shard_name(self.tx, len(self.plan.servers))}")
            if layout.is_job(self.plan.job) and not outcome.silent and not self._is_fenced():
                # For `empress log`. The outcome does not depend on it.
                self._settle(outcome.reason, outcome.culprits)

    def _compact(self) -> None:
        # Whoever opens the run next should not have to open a shard for every server and step.
        tail = (
            self.index == 0 and self.state.writer is None and len(self.plan.servers) > FEW_SERVERS
        )
        if self._compaction_is_due or tail:
            self._compaction_is_due = False
            compaction.compact_if_possible(self.log, tail=tail)
