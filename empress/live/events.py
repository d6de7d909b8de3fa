"""What a watch yields: scalars and a table, which can be sent to another process as they are."""

from typing import Any, Literal, TypeAlias

import msgspec
import numpy as np

from empress.core import wire
from empress.core.table import Table
from empress.live.follow import Entry
from empress.query.find import Cells
from empress.query.hits import Chunks, Tags
from empress.storage.records import Commit, Supersede

Kind: TypeAlias = Literal[
    "match", "rewind", "delete", "hide", "show", "untag", "collected", "gap", "error"
]

NO_ROWS = Table((), 0, lambda name: np.empty(0))

_TABLES: dict[str, type[Table]] = {kind.__name__: kind for kind in (Table, Chunks, Tags, Cells)}


class Event(msgspec.Struct, frozen=True):
    """What record `seq` of a run means to one query. Only a match has rows."""

    seq: int
    run: str
    kind: Kind
    step: int | None = None
    time: float | None = None
    rows: Table = NO_ROWS
    date: float = 0.0  # when the record was made, in seconds since 1970
    steps: tuple[int, ...] = ()  # those that were rewound, deleted, hidden or shown
    detail: str = ""
    more: bool = False  # another event of this record follows, so a cursor must not pass it yet
    since: int | None = None  # a gap covers the records after this one, up to `seq`

    def to_bytes(self) -> bytes:
        """MessagePack, with the hidden columns that let chunks be read."""
        scalars, rows = msgspec.structs.asdict(self), self.rows
        del scalars["rows"]
        return wire.encode((scalars, type(rows).__name__, rows.columns, len(rows), rows.arrays()))

    @classmethod
    def from_bytes(cls, data: bytes) -> "Event":
        layout = tuple[dict[str, Any], str, tuple[str, ...], int, dict[str, Any]]
        scalars, kind, names, length, arrays = wire.decode(data, layout)
        hidden = tuple(name for name in arrays if name not in names)
        rows = _TABLES.get(kind, Table)(names, length, arrays.__getitem__, hidden)
        return msgspec.structs.replace(msgspec.convert(scalars, cls), rows=rows)


def event_of(entry: Entry, kind: Kind, step: int | None = None, **fields: Any) -> Event:
    return Event(entry.record.number, entry.run, kind, step, date=entry.record.date, **fields)


def notices(entry: Entry) -> list[Event]:
    """What a record takes back or brings back, which is the same for every query."""
    record, before = entry.record, entry.before
    found = []
    if isinstance(record, Commit):
        if (cut := record.rewind) is not None:
            known = [*before.steps.tolist(), *(step for step, _ in before.hidden.values())]
            steps = tuple(sorted(step for step in known if step >= cut))
            detail = f"supersedes the steps from {cut} on"
            found.append(event_of(entry, "rewind", cut, steps=steps, detail=detail))
        if record.removals:
            detail = f"removes tags {', '.join(record.removals)}"
            found.append(event_of(entry, "untag", detail=detail))
    elif isinstance(record, Supersede):
        deleted = before.steps.tolist() if record.everything else record.deleted.values()
        changes: dict[Kind, Any] = {
            "delete": deleted,
            "hide": record.hidden.values(),
            "show": record.shown.values(),
        }
        deletes_more = record.everything or record.variables or record.tag_types
        for kind, changed in changes.items():
            if (steps := tuple(sorted(changed))) or (kind == "delete" and deletes_more):
                first = steps[0] if steps else None
                found.append(event_of(entry, kind, first, steps=steps, detail=record.summary()))
    return found
