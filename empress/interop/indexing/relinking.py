"""Finding indexed files again, after they and their store have moved apart."""

import contextlib
import os
from collections.abc import Iterable, Iterator

from empress.core.errors import NotFoundError, StorageError
from empress.interop.indexing import files
from empress.interop.indexing.ledger import Ledger
from empress.storage.foreign import Original


def candidates(places: Iterable[str]) -> dict[int, list[str]]:
    """Some files, and all those below some folders, by size."""
    by_size: dict[int, list[str]] = {}
    for place in places:
        if not os.path.exists(place):
            raise NotFoundError(f"{os.path.normpath(place)} does not exist")
        below = [os.path.join(top, name) for top, _, names in os.walk(place) for name in names]
        for path in sorted(below or [place], key=files.natural_key):
            if os.path.isfile(path):
                by_size.setdefault(os.path.getsize(path), []).append(files.canonical(path))
    return by_size


def relink(ledger: Ledger, by_size: dict[int, list[str]]) -> list[tuple[str, str | None, str]]:
    """For each indexed file: where it was, where it is, and what was done."""
    users = ledger.users()
    matches = {file: list(_matches(ledger.resolved(file), by_size)) for file in users}
    # A virtual dataset can be checked only with all its sources in their new places.
    guessed = {file.key: ledger.seen_from_run(own[0]) for file, own in matches.items() if own}
    moved, report = {}, []
    for file, commits in users.items():
        before, found = ledger.resolved(file), None
        for match in matches[file]:
            link = {file.key: ledger.seen_from_run(match)}
            is_untouched = match.modified_ns == before.modified_ns
            if is_untouched or ledger.has_values(file, commits, guessed | link):
                found = match
                guessed |= link
                moved.update({} if match == before else link)
                break
        outcome = "relinked" if file.key in moved else "in place"
        if found is None:
            outcome = "changed" if matches[file] or os.path.exists(before.location) else "missing"
        report.append((before.location, found.location if found else None, outcome))
    ledger.link(moved)
    return report


def _matches(wanted: Original, by_size: dict[int, list[str]]) -> Iterator[Original]:
    """Files that look the same: those of the same name, or failing that any others."""
    name, sized = os.path.basename(wanted.location), by_size.get(wanted.size_bytes, [])
    namesakes = [path for path in sized if path.endswith(os.sep + name)]
    for paths in ([*namesakes, wanted.location], sized):
        if found := [file for file in map(_described, paths) if file and file.resembles(wanted)]:
            yield from found
            return


def _described(path: str) -> Original | None:
    with contextlib.suppress(OSError, StorageError):
        return Original.of(path)
    return None
