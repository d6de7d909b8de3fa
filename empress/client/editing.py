"""Deleting and hiding. Each is one record in the log; files go only at `gc`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from empress.core.errors import NotFoundError, unknown
from empress.core.variable import check_name
from empress.query.checking import knows_variable
from empress.query.request import StepSet
from empress.storage import compaction, layout
from empress.storage.log import Log
from empress.storage.records import Record, Supersede
from empress.storage.snapshot import Snapshot
from empress.storage.state import RunState

Edit = Callable[[Snapshot, str], Supersede]
"""Makes the record, for a transaction of that name, from what the caller's snapshot shows."""


def commit(log: Log, state: RunState, record: Callable[[str], Supersede]) -> list[Record]:
    """Advance `state` past the edit, and return the records that it gained."""
    news = log.append(state, record(layout.transaction_name(layout.new_job("analyst"), 1)))
    if any(each.number % compaction.SMALLEST_SPAN == 0 for each in news):
        compaction.compact_if_possible(log)
    return news


def delete_steps(steps: Any) -> Edit:
    return lambda snapshot, tx: Supersede(tx=tx, deleted=_steps(snapshot, steps, "step", True))


def hide(steps: Any) -> Edit:
    return lambda snapshot, tx: Supersede(tx=tx, hidden=_steps(snapshot, steps, "step", True))


def show(steps: Any) -> Edit:
    return lambda snapshot, tx: Supersede(
        tx=tx, shown=_steps(snapshot, steps, "hidden step", False)
    )


def delete_variable(name: Any) -> Edit:
    def edit(snapshot: Snapshot, tx: str) -> Supersede:
        if not knows_variable(snapshot, check_name(name, "variable")):
            raise unknown("variable", name, snapshot.variables, f'run "{snapshot.name}"')
        return Supersede(tx=tx, variables=(str(name),))

    return edit


def delete_tag_type(name: Any) -> Edit:
    def edit(snapshot: Snapshot, tx: str) -> Supersede:
        if check_name(name, "tag") not in snapshot.state.tag_types:
            raise unknown("tag", name, snapshot.state.tag_types, f'run "{snapshot.name}"')
        return Supersede(tx=tx, tag_types=(str(name),))

    return edit


def delete_run(snapshot: Snapshot, tx: str) -> Supersede:
    return Supersede(tx=tx, everything=True)


def _steps(snapshot: Snapshot, steps: Any, what: str, visible: bool) -> dict[int, int]:
    """Commits with their step numbers. A step that is named must exist; a range must hit one."""
    state, wanted = snapshot.state, StepSet.of(steps)
    known = {step: commit for commit, (step, _) in state.hidden.items()}
    if visible:
        known |= zip(state.steps.tolist(), state.commits.tolist(), strict=True)
    numbers = np.array(sorted(known), np.int64)
    chosen = numbers[wanted.rows(numbers)].tolist()
    if missing := sorted(set(wanted.listed or ()) - set(chosen)):
        raise NotFoundError(
            f'run "{snapshot.name}" has no {what} {missing[0]}; nothing was changed'
        )
    if not chosen and wanted.listed is None:
        raise NotFoundError(f'run "{snapshot.name}" has no {what} in the range {wanted}')
    return {known[step]: step for step in chosen}
