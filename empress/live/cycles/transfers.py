"""Archiving, purging and recalling one file. Each can be killed at any point, and run again.

| action | order |
| --- | --- |
| archive | check the file, publish `verify`; copy, read the copy back, publish `archive` |
| purge | read a copy back; leave a stub, publish `purge`; remove the file |
| recall | fetch, read back, rename; publish `recall`; remove the stub |

So the journal never claims a copy that was not read back, and a file is never gone unexplained.
"""

import contextlib
import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from empress.core.errors import DamagedError, StorageError
from empress.live.cycles.cycle import Move
from empress.live.cycles.files import File, FileCycle
from empress.query import read, verify
from empress.storage import copies, layout, purged, salvage
from empress.storage.copies import Advance, Archive, Archives, Fingerprint
from empress.storage.datareader import DataFile, Source
from empress.storage.records import Commit


class Outcome(NamedTuple):
    action: str
    note: str = ""


def archive(
    cycle: FileCycle, file: File, to: Archive, advance: Advance, *, recheck: bool = False
) -> Outcome | None:
    """None if there was nothing to do."""
    name, expected = file.name, cycle.fingerprint(file.name)
    if (known := cycle.copies(name).get(to.url)) and expected:
        if not recheck and to.size_bytes(name) == file.size_bytes:
            return None
        try:
            to.check(name, expected, advance)
            return None
        except DamagedError as error:
            if purged.is_purged(file.path):
                raise DamagedError(f"{error}, and the file has been purged") from None
    if purged.is_purged(file.path):
        return Outcome("kept", "it is purged; recall it first")
    to.put(file.path, _verified(cycle, file), advance)

    def moves() -> list[Move]:
        if (listed := cycle.copies(name).get(to.url)) and listed != known:
            return []  # another process was quicker
        lost = [Move("lose", name, listed, {"url": to.url})] if listed else []
        return [*_unpurged(cycle, file), *lost, Move("archive", name, 0, {"url": to.url})]

    _publish(cycle, moves)
    return Outcome("archived", to.url)


def _verified(cycle: FileCycle, file: File) -> Fingerprint:
    """The file's checksum, taken before its chunks are found to be the committed ones."""
    if known := cycle.fingerprint(file.name):
        return known
    found = copies.fingerprint(file.path)
    _check_chunks(cycle.folder, file)

    def moves() -> list[Move]:
        if cycle.fingerprint(file.name):
            return []
        return [Move("verify", file.name, 0, {"checksum": found.checksum})]

    _publish(cycle, moves)
    return cycle.fingerprint(file.name) or found


def _check_chunks(folder: layout.RunFolder, file: File) -> None:
    tx, sizes = (
        str(layout.transaction_of(file.name)),
        {layout.file_number(file.name): file.size_bytes},
    )
    commit = Commit(tx=tx, step=file.step, files=sizes)
    with DataFile(Source(file.path, file.size_bytes)) as opened:
        sealed = salvage.describe(folder, tx, [file.name])
        if sealed.faults:
            raise DamagedError("; ".join(sealed.faults))
        for var, rows in sealed.rows.items():
            dtype = sealed.variables[var].dtype
            for chunk in verify.locations(folder, commit, var, dtype, np.concatenate(rows)):
                # All cells are the same one, so a chunk of any size takes no memory.
                values, mask = (
                    np.ndarray(chunk.size, kind, bytearray(32), strides=(0,) * len(chunk.size))
                    for kind in (dtype, "?")
                )
                read.fill_whole(opened, chunk, values, mask)


def hindrance(cycle: FileCycle, file: File, after_analysis: bool) -> str:
    """Why a file cannot be purged yet; empty if it can."""
    if not (cycle.copies(file.name) and cycle.fingerprint(file.name)):
        return "it is the last copy; archive it first"
    if after_analysis and "analysed" not in cycle.marking(file.name):
        return "it has not been analysed"
    return ""


def purge(cycle: FileCycle, file: File, archives: Archives, advance: Advance) -> Outcome:
    name, expected, faults = file.name, cycle.fingerprint(file.name), []
    assert expected is not None
    for url, replica in cycle.copies(name).items():
        try:
            archives[url].check_separate(name, file.path)
            archives[url].check(name, expected, advance)
        except StorageError as error:
            faults.append(str(error))
            if isinstance(error, DamagedError):  # and not merely out of reach
                _lose(cycle, file, replica, {"url": url, "reason": str(error)})
            continue
        stub = purged.Stub(file.step, *expected, [*dict.fromkeys([url, *cycle.copies(name)])])
        purged.leave_stub(file.path, stub)
        move = Move("purge", name, replica, {"url": url})
        _publish(cycle, lambda: [] if cycle.place(name) == "purged" else [move])  # noqa: B023
        cycle.journal.sync()
        purged.remove(file.path, stub)
        return Outcome("purged", "; ".join(faults) or url)
    raise StorageError(f"{name} stays, for it has no other verified copy: {'; '.join(faults)}")


def _lose(cycle: FileCycle, file: File, replica: int, detail: dict[str, str]) -> None:
    """Only while the original is at hand: otherwise even a doubtful copy is worth remembering."""

    def moves() -> list[Move]:
        if os.path.exists(file.path) and replica in cycle.copies(file.name).values():
            return [*_unpurged(cycle, file), Move("lose", file.name, replica, detail)]
        return []

    _publish(cycle, moves)


def _unpurged(cycle: FileCycle, file: File) -> list[Move]:
    """For a file that is here after all, because a purge or a recall was cut short."""
    return [Move("recall", file.name)] if cycle.place(file.name) == "purged" else []


def is_away(cycle: FileCycle, file: File) -> bool:
    """Whether `recall` has something to do."""
    if cycle.place(file.name) == "purged" or purged.has_stub(file.path):
        return True
    return not os.path.exists(file.path) and bool(cycle.copies(file.name))


def recall(
    cycle: FileCycle, file: File, archives: Archives, first: list[str], advance: Advance
) -> Outcome:
    """The archives `first` are tried before those on record."""
    stub = purged.stub_of(file.path)
    expected = cycle.fingerprint(file.name)
    if expected is None and stub is not None:  # the journal is lost, and the stub is not
        expected = Fingerprint(stub.size_bytes, stub.checksum)
    if expected is None:
        raise StorageError(f"{file.name} has never been archived")
    url = ""
    if not _is_right(file.path, expected):
        urls = [*first, *cycle.copies(file.name), *(stub.archives if stub else ())]
        url = archives.get([*dict.fromkeys(urls)], file.path, expected, advance)

    def moves() -> list[Move]:
        kind = "recall" if cycle.place(file.name) == "purged" else "restore" if url else ""
        is_allowed = kind and cycle.net.allows(cycle.marking(file.name), kind)
        return [Move(kind, file.name, 0, {"url": url} if url else None)] if is_allowed else []

    _publish(cycle, moves)
    purged.drop_stub(file.path)
    return Outcome("recalled", url)


def _is_right(path: str, expected: Fingerprint) -> bool:
    with contextlib.suppress(StorageError):
        return copies.fingerprint(path) == expected
    return False


def _publish(cycle: FileCycle, moves: Callable[[], list[Move]]) -> None:
    cycle.transact(lambda: (moves(), {}))
