"""A net and its journal: publishing transitions, and asking where each item is."""

import contextlib
import operator
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import msgspec

from empress.core.errors import ConflictError, NotFoundError, StorageError, UsageError
from empress.core.table import Table
from empress.live.cycles import provenance
from empress.live.cycles.batches import Batch, Detail, Plan, State, decode_batch
from empress.live.cycles.drawing import draw
from empress.live.cycles.net import UNBORN, IllegalTransitionError, Marking, Net
from empress.storage import layout
from empress.storage.journal import Journal

Decide = Callable[[], tuple[Iterable[tuple[Any, ...]], Mapping[str, int]]]

_MIN_REPLAY = 4096
_BATCH_COST = 16  # replaying a batch costs about as much as this many transitions


class Move(NamedTuple):
    """A transition to publish. The tokens that it gives keep its `detail`."""

    transition: str
    item: str
    replica: int = 0
    detail: Detail | None = None


class LifeCycle:
    """Any number of processes and threads may share a journal's folder.

    The journal records its net, so `net` is needed only to begin one. `actor` goes into the
    provenance of what this handle publishes; it is the program's name by default.
    """

    def __init__(self, folder: Any, net: Net | None = None, *, actor: str | None = None) -> None:
        self.journal = Journal(layout.store_path(folder))
        program = os.path.basename(sys.argv[0] if sys.argv else "").removeprefix("-c")
        self.actor = str(actor or program or "python")
        self._lock = threading.RLock()
        self._replay_cost = 0
        self._recorded: tuple[int, bytes] | None = None  # the state beneath what is only supposed
        head, summary = self.journal.checkpoint()
        if head:
            self._state = State.decode(head, summary)
            self._check_net(Plan.of(self._state.net), net)
        elif net is not None:
            self._state = State(net)
        elif (first := next(self.journal.read(0), None)) and (plan := decode_batch(first[1]).net):
            self._state = State(plan.net())
        else:
            raise NotFoundError(f"there is no journal in {self.journal.folder}; a net begins one")
        self.net = self._state.net
        self.refresh()

    def _check_net(self, recorded: Plan, net: Net | None) -> None:
        if net is not None and Plan.of(net) != recorded:
            raise ConflictError(
                f'the journal {self.journal.folder} follows another net, "{recorded.name}"; '
                "open it without a net, or begin a journal in a new folder"
            )

    def refresh(self) -> None:
        """See what others have published, and what `feed` has to add."""
        self._catch_up()
        self.feed()

    def feed(self) -> None:
        """A life cycle that mirrors another system publishes that system's news here."""

    def suppose(self, decide: Decide) -> None:
        """As `transact`, but only in this handle's memory, and until the next `refresh`."""
        with self._lock:
            batch, outcome = self._checked(*decide())
            if batch.items or batch.marks:
                self._recorded = self._recorded or (self._state.head, self._state.encode())
                self._state.apply(batch, outcome)

    def _catch_up(self) -> None:
        with self._lock:
            if self._recorded:
                self._state, self._recorded = State.decode(*self._recorded), None
            for _, data in self.journal.read(self._state.head):
                if (batch := decode_batch(data)).net is not None:
                    self._check_net(batch.net, self._state.net)
                self._state.apply(batch)
                self._replay_cost += len(batch.items) + _BATCH_COST

    def publish(
        self,
        transition: str,
        items: str | Iterable[str],
        *,
        replica: int = 0,
        detail: Detail | None = None,
    ) -> int:
        """Fire a transition on one item or many, as `publish_all` does."""
        names = [items] if isinstance(items, str) or not isinstance(items, Iterable) else items
        return self.publish_all([(transition, item, replica, detail) for item in names])

    def publish_all(self, moves: Iterable[tuple[Any, ...]]) -> int:
        """Fire `Move`s, or tuples like them, in order: all of them durably, or none.

        Returns the `seq` of the journal's last transition.
        """
        listed = list(moves)
        self.feed()
        return self.transact(lambda: (listed, {}))

    def transact(self, decide: Decide) -> int:
        """Publish the moves and marks that `decide` returns, with nobody else's in between.

        It is called again whenever another process was quicker. Marks are named numbers, such as
        a place in a log, which thus advance together with the moves.
        """
        with self._lock:
            while True:
                self._catch_up()
                batch, outcome = self._checked(*decide())
                if not batch.items and not batch.marks:
                    return self._state.seq
                if self.journal.publish(self._state.head + 1, msgspec.msgpack.encode(batch)):
                    self._state.apply(batch, outcome)
                    self._checkpoint_if_due(len(batch.items) + _BATCH_COST)
                    return self._state.seq

    def _checked(
        self, moves: Iterable[tuple[Any, ...]], marks: Mapping[str, int]
    ) -> tuple[Batch, dict[str, Marking]]:
        state, fire = self._state, self._state.net.fire
        batch = Batch(os.urandom(8), time.time(), self.actor, state.seq + 1, [], [], [], [])
        batch.marks, batch.net = dict(marks), None if state.head else Plan.of(state.net)
        outcome: dict[str, Marking] = {}
        for move in moves:
            try:
                name, item, chosen, detail = move if len(move) == 4 else Move(*move)
                if type(item) is not str:
                    item = str.__str__(item)  # NumPy's texts pass; anything else raises
                before = outcome.get(item) or state.markings.get(item, UNBORN)
                outcome[item], replica, _ = fire(before, name, chosen := operator.index(chosen))
                if detail is not None:  # as every other process will see it
                    encoded = msgspec.msgpack.encode(detail, enc_hook=_plain)
                    batch.details[len(batch.items)] = msgspec.msgpack.decode(encoded, type=Detail)
            except IllegalTransitionError as error:
                raise IllegalTransitionError(f'cannot {name} "{item}": {error}') from None
            except (TypeError, OverflowError, msgspec.ValidationError) as error:
                raise UsageError(
                    "a move is a transition's name, an item's name, and perhaps a replica's number "
                    f"and a dict of plain values, not {move!r} ({error})"
                ) from None
            batch.transitions.append(name)
            batch.items.append(item)
            batch.chosen.append(chosen)
            batch.replicas.append(replica)
        return batch, outcome

    def _checkpoint_if_due(self, cost: int) -> None:
        """Opening then takes time in step with the items, however long their history is."""
        self._replay_cost += cost
        if self._replay_cost >= max(_MIN_REPLAY, len(self._state.markings) // 2):
            with contextlib.suppress(StorageError):  # the batch is durable without it
                self.journal.save_checkpoint(self._state.head, self._state.encode())
                self._replay_cost = 0

    def items(self, place: str | None = None) -> list[str]:
        """All, or those with a token in a place. Like `marking`, as of the last `refresh`."""
        with self._lock:
            markings = self._state.markings.items()
            return sorted(item for item, held in markings if place is None or place in held)

    def marking(self, item: str) -> Marking:
        return self._state.markings.get(item, UNBORN)

    def detail(self, item: str, replica: int = 1) -> Detail:
        """The details of the transitions that have moved a replica; later ones prevail."""
        return dict(self._state.details.get(item, {}).get(replica, {}))

    def mark(self, name: str) -> int:
        return self._state.marks.get(name, 0)

    def tokens(self, where: str | None = None, *, params: Any = None) -> Table:
        """A row for each replica: item, replica, place and detail."""
        with self._lock:
            self.refresh()
            rows = [
                (item, replica, place, self.detail(item, replica))
                for item in self.items()
                for replica, place in self.marking(item).tokens
            ]
        return provenance.select(("item", "replica", "place", "detail"), rows, where, params)

    def history(
        self, item: str | None = None, where: str | None = None, *, params: Any = None
    ) -> Table:
        """The provenance of one item or of all, such as where="transition = 'purge'"."""
        return provenance.history(self.journal, item, where, params)

    def draw(self, style: str = "dot") -> str:
        """The net, with the number of tokens in each place."""
        return draw(self.net, style, Counter(self.tokens().values("place")))

    def __repr__(self) -> str:
        items = len(self._state.markings)
        return f'<life cycle "{self.net.name}": {items} items, {self._state.seq} transitions>'


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's scalars and arrays
        return value.tolist()
    raise TypeError(f"{type(value).__name__} cannot be stored")
