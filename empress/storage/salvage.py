"""What can still be read of a damaged catalog, and what the data files say of themselves."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import msgspec
import numpy as np

from empress.core.columns import Array
from empress.core.errors import StorageError
from empress.core.variable import Definition, Variable
from empress.storage import layout, records
from empress.storage.batch import Placed, batches
from empress.storage.datareader import DataFile, Source
from empress.storage.layout import RunFolder
from empress.storage.log import Log, entries
from empress.storage.records import Record
from empress.storage.schema import Series, all_columns, chunk_row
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
    is_whole: bool = True


def readable_records(log: Log) -> tuple[dict[int, Record], int]:
    """The records that pass their checksum, and the highest number that any file is named for."""
    found: dict[int, Record] = {}
    head = 0
    for first, last, name in entries(os.listdir(log.folder.log)):
        head, path = max(head, last or first), f"{log.folder.log}/{name}"
        texts: list[tuple[int, Any]] = []
        with contextlib.suppress(StorageError, OSError):
            if last:
                texts = Shard(path, name).select("select number, cast(record as blob) from records")
            else:
                with open(path, "rb") as file:
                    texts = [(first, file.read())]
        for number, text in texts:
            with contextlib.suppress(StorageError):
                found.setdefault(number, records.decode(text or b"", number, path))
    return found, head


def readable_rows(
    path: str, identity: str, commit: int | None
) -> Iterator[tuple[Series, dict[str, Array]] | None]:
    """Each segment of a shard that passes its checksums, and None for whatever does not."""
    segments: list[Segment] = []
    try:
        shard = Shard(path, identity)
        segments = shard.segments
        shard.check_attachments()
    except StorageError:
        yield None
    for segment in segments:
        (batch,) = batches([Placed(segment, shard, commit)])
        try:
            arrays = {name: batch.uncached(name) for name in all_columns(segment.series)}
        except StorageError:
            yield None
        else:
            yield segment.series, arrays


def files_by_transaction(folder: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name in os.listdir(folder):
        if tx := layout.transaction_of(name):
            found.setdefault(tx, []).append(name)
    return {tx: sorted(names, key=layout.file_number) for tx, names in found.items()}


def describe(folder: RunFolder, tx: str, names: list[str]) -> Sealed:
    sealed = Sealed(tx)
    for name in names:
        path, writer = f"{folder.data}/{name}", layout.file_number(name)
        try:
            with DataFile(Source(path, size_bytes := os.path.getsize(path))) as file:
                file.check_index()
                _read_description(file.library(), writer, sealed)
            sealed.files[writer] = size_bytes
        except StorageError:
            sealed.is_whole = False
    return sealed


def _read_description(hdf5: Any, writer: int, sealed: Sealed) -> None:
    for key, value in hdf5.attrs.items():
        sealed.attributes[key] = value.decode() if isinstance(value, bytes) else value.item()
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
