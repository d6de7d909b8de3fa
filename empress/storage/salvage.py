"""What can still be read of a damaged catalog, and what the data files say of themselves.

Only a DamagedError counts as a loss here. A file that the system refuses to read may be whole.
"""

import collections
import contextlib
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec
import numpy as np

from empress.core.columns import Array
from empress.core.errors import DamagedError
from empress.core.variable import Definition, Variable
from empress.storage import disk, layout, records
from empress.storage.batch import Placed, batches
from empress.storage.datafile import PAGE_BYTES
from empress.storage.datareader import DataFile, Source
from empress.storage.layout import RunFolder
from empress.storage.log import entries
from empress.storage.records import Record
from empress.storage.schema import all_columns, chunk_row
from empress.storage.shard import Segment, Shard


@dataclass
class Sealed:
    """A transaction as its data files describe it."""

    tx: str
    attributes: dict[str, Any] = field(default_factory=dict)
    files: dict[int, int] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    definitions: dict[str, Definition] = field(default_factory=dict)
    rows: dict[str, list[Array]] = field(default_factory=dict)  # without statistics
    faults: list[str] = field(default_factory=list)

    @property
    def job(self) -> str:
        return layout.split_transaction(self.tx)[0]

    @property
    def follows(self) -> int:
        """The newest record that its writers knew."""
        return self.attributes["follows"]

    @property
    def previous(self) -> str | None:
        """The transaction of the step that was committed last before it."""
        return self.attributes.get("previous")

    def cells(self, var: str) -> int:
        return sum(int(rows["size"].prod(axis=1).sum()) for rows in self.rows.get(var, ()))


class Remains(NamedTuple):
    """A log's sound records, the highest number that a file is named for, and what is wrong."""

    records: dict[int, Record]
    head: int
    run: str
    faults: list[str]


def remains_of_log(folder: RunFolder) -> Remains:
    found: list[tuple[str, Record]] = []
    head, faults = 0, []
    for first, last, name in entries(disk.names_in(folder.log)):
        path = f"{folder.log}/{name}"
        if first > head + 1:
            faults.append(missing_records(folder, head + 1, first - 1))
        head = max(head, last or first)
        try:
            texts = _texts(path, first, last)
        except DamagedError as error:
            faults.append(str(error))
            continue
        for number, text in texts:
            try:
                found.append((path, records.decode(text or b"", number, path)))
            except DamagedError as error:
                faults.append(str(error))
    run = _own_run(folder, [record for _, record in found])
    foreign = sorted({path for path, record in found if record.run != run})
    faults += [str(records.damaged(path, "it belongs to another run")) for path in foreign]
    # Covers come first, and outrank what follows.
    own = {record.number: record for _, record in reversed(found) if record.run == run}
    return Remains(dict(sorted(own.items())), head, run, faults)


def missing_records(folder: RunFolder, first: int, last: int) -> str:
    if first == last:
        return str(records.damaged(f"{folder.log}/{first:012d}.json", "it is missing"))
    return str(records.damaged(folder.log, f"the records {first} to {last} are missing"))


def _texts(path: str, first: int, last: int) -> list[tuple[int, bytes]]:
    if last:
        shard = Shard(path, os.path.basename(path))
        return shard.select("select number, cast(record as blob) from records")
    with disk.failing_to("read", path), open(path, "rb") as file:
        return [(first, file.read())]


def _own_run(folder: RunFolder, found: list[Record]) -> str:
    """The run that most of the files belong to: a record of another passes its checksum too."""
    data = files_by_transaction(folder.data)
    present = data.keys() | files_by_transaction(folder.shards).keys()
    votes = [record.run for record in found if record.tx in present]
    if not votes:
        described = (describe(folder, *entry) for entry in data.items())
        votes = [sealed.attributes["run"] for sealed in described if sealed.attributes]
    counts = collections.Counter(votes or [record.run for record in found])
    return max(counts, key=counts.__getitem__, default="")


def readable_rows(
    shard: Shard, commit: int | None
) -> Iterator[tuple[Segment, dict[str, Array] | None]]:
    """Each segment of a shard with its columns, or with None if one fails its checksum."""
    for segment in map(Segment.of, shard.segments):
        (batch,) = batches([Placed(segment, shard, commit)])
        arrays = None
        with contextlib.suppress(DamagedError):
            arrays = {name: batch.uncached(name) for name in all_columns(segment.series)}
        yield segment, arrays


def files_by_transaction(folder: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name in sorted(disk.names_in(folder)):
        if tx := layout.transaction_of(name):
            found.setdefault(tx, []).append(name)
    return {tx: sorted(names, key=layout.file_number) for tx, names in found.items()}


def forgotten(folder: RunFolder, unrecorded: Collection[str]) -> list[Sealed]:
    """Those of some transactions without a record that a later one knows to have committed.

    This is the only trace of a log that has lost its end. Name only transactions whose files
    were there before the log was read.
    """
    if len(unrecorded) < 2:
        return []
    data = files_by_transaction(folder.data)
    found = [describe(folder, tx, names) for tx, names in data.items() if tx in unrecorded]
    confirmed = {sealed.previous for sealed in found}
    return [sealed for sealed in found if sealed.tx in confirmed]


def describe(folder: RunFolder, tx: str, names: list[str]) -> Sealed:
    sealed = Sealed(tx)
    for name in names:
        path, writer = f"{folder.data}/{name}", layout.file_number(name)
        size_bytes = 0  # opening it says that it is missing
        with disk.failing_to("read", path), contextlib.suppress(FileNotFoundError):
            size_bytes = os.path.getsize(path)
        try:
            with DataFile(Source(path, size_bytes)) as file:
                if size_bytes < PAGE_BYTES:
                    raise file.damaged("it ends too early")
                file.check_index()
                _read_description(file.library(), writer, sealed)
            sealed.files[writer] = size_bytes
        except DamagedError as error:
            sealed.faults.append(str(error))
    return sealed


def _read_description(hdf5: Any, writer: int, sealed: Sealed) -> None:
    follows = sealed.attributes.get("follows", 0)  # servers learn of aborts at different times
    for key, value in hdf5.attrs.items():
        sealed.attributes[key] = value.decode() if isinstance(value, bytes) else value.item()
    sealed.attributes["follows"] = max(follows, sealed.follows)
    for name, group in hdf5.items():
        var = unquote(name)
        variable = msgspec.json.decode(bytes(group.attrs["variable"]), type=Variable)
        if var not in sealed.variables or variable.shape is not None:
            sealed.variables[var] = variable
        sealed.definitions[var] = msgspec.json.decode(
            bytes(group.attrs["definition"]), type=Definition
        )
        table = group["chunks"][...]
        rows = np.zeros(len(table), chunk_row(variable.dtype, variable.ndim))
        for column in table.dtype.names:
            rows[column] = table[column]
        rows["file"] = writer
        sealed.rows.setdefault(var, []).append(rows)
