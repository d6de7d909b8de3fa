"""One rank's sequence of transactions on a run."""

import concurrent.futures
import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

from empress.client import editing, placing
from empress.client.draft import Draft
from empress.client.joining import Joined
from empress.client.stitching import Memory, Stitcher
from empress.client.tags import Tagger
from empress.comm import world
from empress.comm.group import Group
from empress.core.coordinates import check_fit, coordinates
from empress.core.errors import (
    AbortedError,
    EmpressError,
    OutcomeUnknownError,
    UsageError,
    describe,
)
from empress.core.variable import Definition, check_name, stitched_as, stored_dtype
from empress.query.request import step_number, time_value
from empress.server.claims import Intent
from empress.server.intake import Rows
from empress.server.member import Member, logger
from empress.server.plan import Plan
from empress.storage import codec, layout
from empress.storage.appender import Appender
from empress.storage.log import Log
from empress.storage.records import Record, Supersede
from empress.storage.state import RunState
from empress.tx.protocol import Outcome
from empress.tx.tree import MAX_GROUP_SIZE

_UNDEFINED = Definition()
_PARTING_S = 30.0  # how long a rank that is leaving with an error lets a background commit finish


class Writer:
    """Every transaction begins with `_begin`, and ends in a commit or a refusal, on every rank."""

    def __init__(self, group: Group, carrier: Group, joined: Joined) -> None:
        """`group` holds the clients, and `carrier` any dedicated servers as well."""
        self.member = Member(carrier, joined.plan, joined.state)
        self.state = joined.state
        self.name = self.member.log.folder.name
        self.rewinding: int | None = None
        self.is_closed = False
        self._group = group
        self._carrier = carrier
        self._is_parallel = carrier.size > 1
        self._pool_number = carrier.pools_ended
        self._joined = joined
        self._file_writer = joined.plan.file_of[group.rank]
        self._shares_file = joined.plan.file_of.count(self._file_writer) > 1
        self.definitions: dict[str, Definition] = {}  # those that no commit has carried yet
        self._draft: Draft | None = None
        self._windows = Memory(self.member.log)
        self._pending: concurrent.futures.Future[None] | None = None
        self._background = (
            concurrent.futures.ThreadPoolExecutor(1) if joined.plan.background else None
        )
        self._reported: set[int] = set()
        self._knows_the_end = False

    @classmethod
    def analyst(cls, log: Log, state: RunState) -> "Writer":
        """A writer of tags, on this process alone, beside whatever job is running."""
        folder = os.fsencode(log.folder.path)
        plan = Plan(layout.new_job("analyst"), folder, [0], [0], [0], [0], MAX_GROUP_SIZE)
        return cls(group := Group(), group, Joined(plan, state, 0, 0))

    def definition(self, var: str) -> Definition:
        return self.definitions.get(var) or self.state.definitions.get(var, _UNDEFINED)

    def define(
        self,
        var: str,
        shape: Any,
        dtype: Any,
        units: Any,
        compression: Any,
        axes: tuple[Any, ...],
        stitch: Any = None,
        fill: Any = None,
    ) -> None:
        self._check_open()
        self.wait()
        var = check_name(var, "variable")
        if units is not None and not (isinstance(units, str) and units.isprintable()):
            raise UsageError(f'the units of "{var}" must be printable text, not {units!r}')
        if compression is not None:
            codec.filter_options(compression)
        new = Definition(
            None if dtype is None else stored_dtype(dtype, var).name,
            None if shape is None else placing.as_shape(shape, var),
            None if units is None else str(units),
            compression,
            coordinates(var, *axes),
        )
        known = self.state.variables.get(var)
        if known and not known.provisional and new.dtype not in (None, known.dtype):
            raise UsageError(f'"{var}" is {known.dtype} in this run, and cannot become {new.dtype}')
        if known and new.shape is not None and len(new.shape) != known.ndim:
            raise UsageError(
                f'"{var}" has {known.ndim} axes, and cannot take the shape {new.shape}'
            )
        old = self.definition(var)
        if old.dtype is not None and new.dtype not in (None, old.dtype):
            raise UsageError(f'"{var}" is defined as {old.dtype}, and cannot become {new.dtype}')
        is_written = known is not None or bool(self._draft and var in self._draft.variables)
        new = stitched_as(var, old.updated(new), stitch, fill, is_written=is_written)
        if new.shape is not None:
            check_fit(var, new.axes, len(new.shape), new.shape)
        # Said again, it would revive a stitched variable that has lost its layers to a deletion.
        if new.fill is None or new != old:
            self.definitions[var] = new

    def rewind(self, step: Any) -> None:
        self._check_between_steps("rewind")
        self.wait()
        step = step_number(step)
        self.rewinding = step if self.rewinding is None else min(step, self.rewinding)

    def begin_step(self, step: Any, time: Any) -> Draft:
        def intent() -> Intent:
            number, at = step_number(step), None if time is None else time_value(time)
            self.state.check_step(number, at, self.rewinding, self.name)
            return Intent("step", number, at, self.rewinding)

        return self._begin(intent)

    @contextlib.contextmanager
    def tagging(self) -> Iterator[Tagger]:
        """Commit some tags; inside a step, they commit with it. Rank 0's values are stored."""
        own_transaction = self._draft is None
        draft = self._draft or self._begin(lambda: Intent("tag", rewind=self.rewinding))
        try:
            mine = Tagger(self.state, {}, self.definition)
            yield mine
            draft.add_collective(mine, keep=self._group.rank == 0)
        except BaseException as error:
            if own_transaction:
                self.end(error)
            raise
        if own_transaction:
            self.end(None)

    def edit(self, record: Callable[[str], Supersede]) -> None:
        """Collective. Rank 0 appends the record, and all ranks learn of it."""
        self._check_between_steps("delete or hide anything")
        self.muster()

        def append(offers: list[bool]) -> list[Record]:
            return editing.commit(self.member.log, self.state.copy(), record)

        self.member.learn(self._group.decide(lambda: True, bool, append, list[Record]))

    def close(self, error: BaseException | None = None) -> None:
        """With an `error`, leave without waiting for anybody."""
        if self.is_closed:
            return
        try:
            if not world.is_failure(error) and not world.is_exiting(error):
                self._close_together()
            else:
                assert error is not None
                self._abort_if_exiting(error)
                concurrent.futures.wait([self._pending] if self._pending else [], _PARTING_S)
                if not self.member.is_over and not (self._pending and self._pending.running()):
                    self._refuse(error, "left the run with", final=True)
        finally:
            if self._draft is None:
                self.is_closed = True
                self.member.leave()
                self._group.counters.busy.discard(self._joined.slot)
                if self._background:
                    self._background.shutdown(wait=False)

    def _close_together(self) -> None:
        self._check_between_steps("close")
        self.wait()
        # News that a rank has left reaches some ranks early. They must raise like the others.
        if self.member.is_over and (self._knows_the_end or self.member.is_past_the_end):
            return
        if self.rewinding is not None and self._group.rank == 0:
            logger.warning(
                'run "%s": no commit followed rewind(%d), so no step was superseded',
                self.name,
                self.rewinding,
            )
        self._begin(lambda: Intent("close"))
        try:
            self.end(None)
            self.wait()
        except AbortedError as error:
            if not error.ranks or not self._reported.issuperset(error.ranks):
                raise  # otherwise the caller already knows that these ranks are gone
        finally:
            if not self.member.is_over:
                self.member.refuse(f"rank {self._group.rank} has closed the run", final=True)

    def wait(self) -> None:
        """Let a background commit finish, and raise its error if it had one."""
        pending, self._pending = self._pending, None
        if pending is not None:
            pending.result()

    def muster(self) -> None:
        """Collective. Raise unless every rank has come to a call that is not a transaction."""
        self.wait()
        if self._group.size > 1 and (absence := self.member.absence()):
            if absence.silent:
                self._reported.update(absence.culprits)
            raise AbortedError(
                f'a collective call on run "{self.name}" was given up: {absence.reason}; '
                "a handle from empress.open(path) needs no other rank",
                absence.culprits,
            )

    def _check_open(self) -> None:
        if self.is_closed:
            raise UsageError(
                f'run "{self.name}" is closed; continue it with create(..., resume=True)'
            )

    def _check_between_steps(self, call: str) -> None:
        self._check_open()
        if self._draft is not None:
            raise UsageError(f"cannot {call} while {self._draft.intent} is still open")

    def _begin(self, intent: Callable[[], Intent]) -> Draft:
        self._check_between_steps("begin a step")
        self.wait()
        if self._carrier is not self._group and self._carrier.pools_ended != self._pool_number:
            raise UsageError(
                f'the dedicated servers of run "{self.name}" have stopped; '
                "write and close it inside the `with` block of dedicated_servers"
            )
        if self.member.ended is not None and self.member.is_over:
            outcome, self._knows_the_end = self.member.ended[1], True
            raise AbortedError(
                f'run "{self.name}" can take no more commits from this job: {outcome.reason}',
                outcome.culprits,
            )
        if self._is_parallel:
            world.carry_on()
        try:
            checked = intent()
        except BaseException as error:
            self._refuse(error)  # the other ranks may have better arguments, and be waiting
            raise
        name = layout.data_name(self.member.tx, self._file_writer)
        file = Appender(f"{self.member.log.folder.data}/{name}", self._page_counter())
        self._draft = Draft(
            checked,
            self.state,
            self.definition,
            file,
            lambda: Stitcher(self._windows, self.state, checked, self.member.tx),
        )
        return self._draft

    def _page_counter(self) -> Callable[[int], int] | None:
        if self._shares_file:
            place = (
                self._file_writer,
                self._joined.slot,
                self._joined.generation + self.member.serial,
            )
            return lambda pages: self._group.counters.advance(*place, pages)
        return None

    def end(self, error: BaseException | None) -> None:
        """Commit the open transaction or, with an `error`, refuse it and wait for nobody."""
        draft, self._draft = self._draft, None
        assert draft is not None
        if error is not None:
            draft.file.abandon()
            self._refuse(error)
            self._abort_if_exiting(error)
            return
        # The last packs are written here, while the caller's shapes and definitions stand still.
        rows = self._guarded(
            draft, lambda: draft.rows(self._group.rank, self._file_writer, self.definitions)
        )
        if self._background:
            self._pending = self._background.submit(self._commit, draft, rows)
        else:
            self._commit(draft, rows)

    def _abort_if_exiting(self, error: BaseException) -> None:
        if self._is_parallel:
            world.abort_if_exiting(error)

    def _guarded(self, draft: Draft, work: Callable[[], Any]) -> Any:
        """Do part of this rank's preparation, and refuse if that or anything before it failed."""
        try:
            if draft.spoiled is None:
                return work()
        except BaseException as error:
            draft.file.abandon()
            outcome = self._refuse(error)
            if not isinstance(error, EmpressError):
                raise
            raise self._error(draft.intent, outcome) from error
        draft.file.abandon()
        raise self._error(
            draft.intent, self.member.refuse(f"rank {self._group.rank} {draft.spoiled}")
        )

    def _commit(self, draft: Draft, rows: Rows) -> None:
        plan = self.member.plan
        sealed_here = plan.servers[plan.server_of[self._group.rank]] == self._group.rank
        self._guarded(draft, lambda: draft.file.close(sync=not sealed_here))  # sealing syncs too
        outcome = self.member.commit(rows)
        if outcome.result != "committed":
            raise self._error(draft.intent, outcome)
        self.definitions, self.rewinding = {}, None
        self._reported.clear()  # they were only slow

    def _refuse(
        self, error: BaseException, verb: str = "raised", *, final: bool = False
    ) -> Outcome:
        text = describe(error)
        named = f"{type(error).__name__}: {text}" if isinstance(error, EmpressError) else text
        return self.member.refuse(f"rank {self._group.rank} {verb} {named}", final=final)

    def _error(self, intent: Intent, outcome: Outcome) -> EmpressError:
        what = f'{Intent(intent.call, intent.step)} of run "{self.name}"'
        if outcome.result == "unknown":
            return OutcomeUnknownError(
                f"{what} may or may not be committed: {outcome.reason}. It is whole or absent; "
                "to find out, resume the run and look at run.last_step, or run `empress log`"
            )
        if outcome.silent and intent.call != "close":
            self._reported.update(outcome.culprits)
        return AbortedError(f"{what} was aborted: {outcome.reason}", outcome.culprits)
