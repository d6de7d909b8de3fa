"""Working out a run's history from the records that are left, and from its data files.

Each data file names the newest record that its writers knew, and the step committed before it.
So every step but the last is vouched for by the next, and an aborted one is passed over by it.
"""

import math

import numpy as np
from msgspec.structs import replace

from empress.core import overlap
from empress.core.overlap import Boxes
from empress.storage import layout, records, salvage
from empress.storage.layout import RunFolder
from empress.storage.log import numbered
from empress.storage.records import Abort, Commit, Record, Supersede
from empress.storage.salvage import Sealed
from empress.storage.state import RunState

_NOBODY = "a" + "0" * 12


class Recovery:
    """`records` holds those that survived, and a commit for each step that the files prove."""

    def __init__(self, folder: RunFolder) -> None:
        self.data = salvage.files_by_transaction(folder.data)
        remains = salvage.remains_of_log(folder)
        self.run, self.head = remains.run, remains.head
        # What an earlier rebuild gave up may be found now, if files have come back since.
        self.records = {n: r for n, r in remains.records.items() if not records.is_lost(r)}
        self.recovered: set[int] = set()
        self.unconfirmed: set[int] = set()  # recovered only because they look complete
        self.incomplete: set[int] = set()  # committed, but some of their files seem to be gone
        self.doubtful: list[int] = []  # steps that are neither proved nor ruled out
        self.has_lost_records = len(remains.records) < remains.head or not remains.head
        unrecorded = self.data.keys() - {record.tx for record in self.records.values()}
        if len(self.records) < self.head or not self.head or salvage.forgotten(folder, unrecorded):
            described = (salvage.describe(folder, *entry) for entry in self.data.items())
            self._recover({sealed.tx: sealed for sealed in described}, unrecorded)
        self.is_damaged = bool(remains.faults or self.recovered) or len(remains.records) < self.head

    def _recover(self, described: dict[str, Sealed], unrecorded: set[str]) -> None:
        own = [s for s in described.values() if s.attributes.get("run") == self.run]
        own.sort(key=lambda sealed: (sealed.follows, sealed.tx))
        # Of the attempts to follow one step, only the last can have committed.
        last_attempts = {sealed.previous: sealed for sealed in own}
        # Only a run's first step follows none, so whatever came earlier was deleted with the run.
        begins = last_attempts[None].follows if None in last_attempts else 0
        writers: dict[str, set[int]] = {}
        for sealed in own:
            writers.setdefault(sealed.job, set()).update(sealed.files)
        surviving_head = self.head
        for sealed in own:
            if sealed.tx not in unrecorded or sealed.follows < begins:
                continue
            is_confirmed = sealed.tx in last_attempts
            if not is_confirmed and last_attempts[sealed.previous] is not sealed:
                continue
            if (number := self._place(sealed)) is None:
                continue
            # If the run went on, the step that vouched for this one was superseded and collected.
            gaps_are_meant = sealed is not own[-1] and sealed.files.keys() == writers[sealed.job]
            before = sealed if gaps_are_meant else described.get(sealed.previous or "")
            is_complete = _looks_complete(sealed, before)
            if is_confirmed:
                if sealed.faults or (sealed.files.keys() < writers[sealed.job] and not is_complete):
                    self.incomplete.add(number)
            elif number > self.head == surviving_head > 0:
                continue  # nothing says that the log has lost its end: the job died in this step
            elif is_complete:
                self.unconfirmed.add(number)
            else:
                self.doubtful.append(sealed.attributes["step"])
                self.head = max(self.head, number)  # its place is marked, so that gc keeps it
                continue
            self.records[number] = _commit_of(sealed, number)
            self.recovered.add(number)
            self.head = max(self.head, number)

    def _place(self, sealed: Sealed) -> int | None:
        """The lost number that it may have had: only analysts and aborts can have come between."""
        number = sealed.follows + 1
        while (record := self.records.get(number)) is not None:
            if layout.is_job(record.tx) and not isinstance(record, Abort):
                return None
            number += 1
        return number

    def lost(self) -> list[int]:
        return [number for number in range(1, self.head + 1) if number not in self.records]

    def replay(self) -> tuple[RunState, list[Record]]:
        """A record for every number, each made to fit those before it, and what they add up to."""
        state, history = RunState(run=self.run), []
        for number in range(1, self.head + 1):
            record = self.records.get(number) or filler(state, records.LOST)
            if isinstance(record, Commit):
                record = self._fitted_commit(record, state)
            elif isinstance(record, Supersede):
                record = self._fitted_edit(record, state)
            state.apply(record)
            history.append(record)
        return state, history

    def _fitted_commit(self, commit: Commit, state: RunState) -> Commit:
        last = state.last_step(commit.rewind)
        if commit.step is not None and last is not None and commit.step <= last:
            commit = replace(commit, rewind=commit.step)  # a lost record removed those steps
        if commit.number not in self.recovered:
            return commit
        variables = {
            var: replace(variable, shape=state.variables[var].shape)
            if variable.shape is None and var in state.variables
            else variable
            for var, variable in commit.variables.items()
        }
        return replace(commit, epoch=state.epoch, variables=variables)

    def _fitted_edit(self, edit: Supersede, state: RunState) -> Supersede:
        """A recovered commit may have another number than it had, so go by the steps."""
        commits = dict(zip(state.steps.tolist(), state.commits.tolist(), strict=True))
        commits |= {step: commit for commit, (step, _) in state.hidden.items()}

        def known(steps: dict[int, int]) -> dict[int, int]:
            return {commits[step]: step for step in steps.values() if step in commits}

        return replace(
            edit, deleted=known(edit.deleted), hidden=known(edit.hidden), shown=known(edit.shown)
        )


def filler(state: RunState, reason: str) -> Record:
    """The next record, where there must be one and nothing happened."""
    tx = layout.transaction_name(_NOBODY, state.head + 1)
    return numbered(state, Abort(tx=tx, reason=reason))


def _commit_of(sealed: Sealed, number: int) -> Commit:
    known = sealed.attributes
    return Commit(
        tx=sealed.tx,
        number=number,
        run=known["run"],
        step=known["step"],
        time=known.get("time"),
        rewind=known.get("rewind"),
        variables=sealed.variables,
        definitions=sealed.definitions,
        files=sealed.files,
    )


def _looks_complete(sealed: Sealed, previous: Sealed | None) -> bool:
    """Each variable has every cell once, or as many as in the step before, and no file is gone."""
    before = previous or Sealed("")
    if sealed.faults or (
        before.files.keys() - sealed.files.keys() and before.rows.keys() - sealed.rows.keys()
    ):
        return False
    for var, variable in sealed.variables.items():
        rows = np.concatenate(sealed.rows[var])
        whole = None if variable.shape is None else math.prod(variable.shape)
        if sealed.cells(var) not in (whole, before.cells(var)):
            return False
        if overlap.first_overlap(Boxes(rows["start"], rows["start"] + rows["size"])):
            return False
    return True
