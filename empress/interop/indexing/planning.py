"""What is left to do for some files, given what the run has indexed already."""

import os
from collections.abc import Iterable

from msgspec import Struct

from empress.core.errors import ConflictError, DamagedError
from empress.interop.indexing.ledger import Ledger
from empress.interop.indexing.rules import Rules
from empress.interop.indexing.survey import survey
from empress.storage import disk
from empress.storage.foreign import Original
from empress.storage.records import Commit


class Work(Struct):
    """`pending` gives the first part still to do of each file. `undone` steps must go first."""

    pending: list[tuple[str, int]]
    undone: dict[int, int] = {}
    time_units: str | None = None


def plan(ledger: Ledger, paths: list[str], rules: Rules, *, update: bool) -> Work:
    ledger.catch_up()
    known = ledger.by_path()
    _refuse_moved(ledger, [path for path in paths if path not in known])
    changed = _changed(ledger, {c.number for path in paths for c in known.get(path, ())}, update)
    if changed:
        return again(ledger, min(changed), paths, rules)
    pending = []
    for path in paths:
        last = known[path][-1].indexed if path in known else None
        if last is None or last.part + 1 < last.parts:
            pending.append((path, last.part + 1 if last else 0))
    pending.sort(key=lambda entry: not entry[1])  # a file that was begun is finished first
    return Work(pending, {}, _time_units(ledger, ledger.state.head + 1))


def again(ledger: Ledger, first: int, paths: Iterable[str], rules: Rules) -> Work:
    """The work if the steps from the file of commit `first` on are indexed anew."""
    known = ledger.by_path()
    first = next(own[0].number for own in known.values() if own[-1].number >= first)
    redone = [path for path, own in known.items() if own[-1].number >= first]
    for path in redone:
        survey(path, rules)  # nothing is deleted that could not be put back
    undone = {
        number: commit.step or 0
        for number, (commit, _) in ledger.steps.items()
        if number >= first and ledger.state.holds(number)
    }
    pending = [(path, 0) for path in (*redone, *(path for path in paths if path not in known))]
    return Work(pending, undone, _time_units(ledger, first))


def _time_units(ledger: Ledger, before: int) -> str | None:
    earlier = (indexed for number, (_, indexed) in ledger.steps.items() if number < before)
    return next((indexed.time_units for indexed in earlier if indexed.time_units), None)


def _changed(ledger: Ledger, numbers: set[int], update: bool) -> list[int]:
    """Those of some commits whose files have changed. Without `update`, that is an error."""
    changed: list[int] = []
    copied: dict[str, Original] = {}
    for file, commits in ledger.users().items():
        if commits[-1].number in numbers or commits[0].number in numbers:
            try:
                copied |= _check(ledger, file, commits)
            except DamagedError:
                if not update:
                    raise
                changed.append(commits[0].number)
    ledger.link(copied)
    return changed


def _check(ledger: Ledger, file: Original, commits: list[Commit]) -> dict[str, Original]:
    """A file with a new date is read once more, and if it is the same, that date is recorded."""
    if (before := ledger.resolved(file)).check():
        return {}
    now = Original.of(before.location)
    ledger.check_values(file, commits, {})
    return {file.key: ledger.seen_from_run(now)}


def _refuse_moved(ledger: Ledger, new: list[str]) -> None:
    """A file that has moved must not become a second step."""
    recorded = (ledger.resolved(indexed.files[0]) for _, indexed in ledger.steps.values())
    by_name = {os.path.basename(file.location): file for file in recorded}
    for path in new:
        old = by_name.get(os.path.basename(path))
        with disk.failing_to("read", path):
            if old and not os.path.exists(old.location) and old.resembles(Original.of(path)):
                raise ConflictError(
                    f"{path} was indexed as {old.location}, and has moved; "
                    f"run `empress relink STORE {os.path.dirname(path)}` first"
                )
