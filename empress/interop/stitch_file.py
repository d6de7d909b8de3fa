"""Reading the SQLite files that SPPARKS writes with the Stitch library."""

import contextlib
import math
import os
import sqlite3
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np

from empress.core.box import Box
from empress.core.columns import Array
from empress.core.errors import DamagedError, FormatError, NotFoundError, UsageError
from empress.core.variable import check_name, checked_fill
from empress.storage import disk

_MAGIC = b"SQLite format 3\0"
_DTYPES = {1: "<i4", 2: "<i8", 3: "<f8"}
_CORNERS = ("x_min", "y_min", "z_min", "x_max", "y_max", "z_max")
_COLUMNS = {
    "times": ("timestamp", "time"),
    "fields": ("field_id", "field", "type", "length", "no_value_int", "no_value_real"),
    "blocks": ("field_id", "timestamp", *_CORNERS, "state"),
}


class Field(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    length: int  # values a site
    fill: Any


class Block(NamedTuple):
    row: int
    box: Box


class StitchFile:
    """All but the values is checked on opening.

    `blocks` has each time, rising, and for each field's id its blocks in the order of their rows.
    """

    def __init__(self, path: str, database: sqlite3.Connection) -> None:
        self._path, self._database = path, database
        self._check_structure()
        self.fields = {row[0]: self._field(*row[1:]) for row in self._select("fields")}
        if len({field.name for field in self.fields.values()}) < len(self.fields):
            raise _damaged(path, "two fields have the same name")
        times = dict(self._select("times"))
        for stamp, time in times.items():
            if not isinstance(time, int | float) or not math.isfinite(time):
                raise _damaged(path, f"timestamp {stamp} has the time {time!r}")
        self.blocks: dict[float, dict[int, list[Block]]] = {t: {} for t in sorted(times.values())}
        listing = f"rowid, field_id, timestamp, typeof(state), length(state), {', '.join(_CORNERS)}"
        for row, field, stamp, kind, size_bytes, *corners in database.execute(
            f"select {listing} from blocks order by rowid"
        ):
            if field not in self.fields or stamp not in times:
                raise _damaged(path, f"block {row} belongs to a field or a time that is not listed")
            box = self._box(row, corners, self.fields[field], size_bytes if kind == "blob" else 0)
            if box.size:
                self.blocks[times[stamp]].setdefault(field, []).append(Block(row, box))

    def values(self, field: Field, block: Block) -> Array:
        """Indexed [x, y, z], and then by a site's value if there are several."""
        query = "select state from blocks where rowid = ?"
        (state,) = self._database.execute(query, (block.row,)).fetchone()
        stored = np.frombuffer(state, field.dtype).reshape(*block.box.shape[::-1], field.length)
        values = stored.transpose(2, 1, 0, 3)
        return values[..., 0] if field.length == 1 else values

    def _select(self, table: str) -> list[Any]:
        return self._database.execute(
            f"select {', '.join(_COLUMNS[table])} from {table}"
        ).fetchall()

    def _check_structure(self) -> None:
        for table, wanted in _COLUMNS.items():
            found = {row[1] for row in self._database.execute(f"pragma table_info({table})")}
            if missing := [column for column in wanted if column not in found]:
                what = f"column {table}.{missing[0]}" if found else f'table "{table}"'
                raise FormatError(f"{self._path} is not a Stitch file: it has no {what}")
        (page_bytes,) = self._database.execute("pragma page_size").fetchone()
        if os.path.getsize(self._path) % page_bytes:  # SQLite would read the rest as zeros
            raise _damaged(self._path, "it ends in the middle of a page")
        if (verdict := self._database.execute("pragma quick_check(1)").fetchone()[0]) != "ok":
            raise _damaged(self._path, " ".join(verdict.split()))

    def _field(self, name: Any, kind: Any, length: Any, no_int: Any, no_real: Any) -> Field:
        if kind not in _DTYPES or not isinstance(length, int) or length < 1:
            raise _damaged(self._path, f"field {name!r} has type {kind!r} and length {length!r}")
        dtype = np.dtype(_DTYPES[kind])
        if dtype.kind == "f":
            fill = math.nan if no_real is None else no_real  # SQLite stores NaN as NULL
        else:
            fill = 0 if no_int is None else no_int
        try:
            name = check_name(name, "field")
            return Field(name, dtype, length, checked_fill(f'field "{name}"', fill, dtype))
        except UsageError as error:
            raise _damaged(self._path, str(error)) from None

    def _box(self, row: int, corners: list[Any], field: Field, size_bytes: int) -> Box:
        try:
            box = Box(tuple(corners[:3]), tuple(corners[3:]))
        except UsageError as error:
            raise _damaged(self._path, f"in block {row}, {error}") from None
        if size_bytes != (needed := box.size * field.length * field.dtype.itemsize):
            raise _damaged(
                self._path,
                f'block {row}, {box} of "{field.name}", has {size_bytes} bytes instead of {needed}',
            )
        return box


@contextlib.contextmanager
def opened(path: str) -> Iterator[StitchFile]:
    if not os.path.exists(path):
        raise NotFoundError(f"there is no file {path}")
    with disk.failing_to("read", path), open(path, "rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise FormatError(f"{path} is not a Stitch file: it is not a SQLite database")
    # Without a journal beside it, the file is all there is, and needs no lock.
    has_journal = any(os.path.exists(path + ending) for ending in ("-wal", "-journal"))
    address = f"file:{quote(os.fsencode(path))}?mode=ro&immutable={int(not has_journal)}"
    try:
        with contextlib.closing(sqlite3.connect(address, uri=True)) as database:
            database.execute("begin")  # one view, even if a job is still writing
            yield StitchFile(path, database)
    except (sqlite3.Error, UnicodeDecodeError) as error:
        raise _damaged(path, str(error)) from error


def _damaged(path: str, problem: str) -> DamagedError:
    return DamagedError(f"the Stitch file {path} is damaged: {problem}; nothing was imported")
