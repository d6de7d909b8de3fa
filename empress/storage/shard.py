"""A shard: an immutable SQLite file of segments, each a few thousand rows held as columns."""

import contextlib
import functools
import math
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self
from urllib.parse import quote

import msgspec
import numpy as np
from xxhash import xxh3_64_digest

from empress.core import columns
from empress.core.columns import Array, Encoded
from empress.core.errors import StorageError
from empress.storage import disk
from empress.storage.layout import FORMAT
from empress.storage.records import damaged
from empress.storage.schema import TILE_COLUMNS, Series, tile_offsets

SEGMENT_ROWS = 16384
SEGMENT_TILES = 2**18

_INLINE_BYTES = 2048  # a smaller column lives in its segment's row, and comes with it
_SCHEMA = f"""
    pragma user_version = {FORMAT};
    create table segments (
        kind text, name text, var text, type text, ndim integer, rows integer, tiles integer,
        first_commit integer, last_commit integer, low, high, start text, stop text, columns blob
    );
    create table blobs (id integer primary key, data blob);
"""
_BEGIN = "pragma journal_mode = off; pragma synchronous = off; begin"
_CONTENTS = 0  # the blob that vouches for all else


class _Column(Encoded, array_like=True):
    """With a `blob`, `data` is only the checksum of that blob."""

    blob: int = 0


class _Contents(msgspec.Struct, array_like=True):
    identity: str
    segments_checksum: bytes
    attachments: dict[str, tuple[int, bytes]]


class Segment(NamedTuple):
    """A row of `segments`. The commits are those of the steps that its rows belong to."""

    series: Series
    rows: int
    tiles: int
    first_commit: int | None
    last_commit: int | None
    low: Any
    high: Any
    start: str | None
    stop: str | None
    columns: bytes

    @classmethod
    def of(cls, row: tuple[Any, ...]) -> "Segment":
        return cls(Series(*row[:5]), *row[5:])


_decode_columns = msgspec.msgpack.Decoder(dict[str, _Column]).decode


class ShardWriter:
    """Builds one shard. Leaving the `with` block makes it durable, and sets `size_bytes`."""

    def __init__(self, path: str, identity: str, *, large: bool = False) -> None:
        self.size_bytes = 0
        self._path = path
        self._identity = identity
        self._page_bytes = 16384 if large else 4096
        self._segments: list[tuple[Any, ...]] = []
        self._attachments: dict[str, tuple[int, bytes]] = {}
        self._blobs = _CONTENTS
        self._context = self._building()

    def __enter__(self) -> Self:
        self._context.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._context.__exit__(*error)

    @contextlib.contextmanager
    def _building(self) -> Iterator[None]:
        try:
            with disk.failing_to("write", self._path):
                descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
                try:
                    disk.write_at(descriptor, _empty_shard(self._page_bytes), 0)
                    with contextlib.closing(_connect(self._path, "nolock=1")) as self.database:
                        self.database.executescript(_BEGIN)
                        yield
                        self._finish()
                    os.fsync(descriptor)
                    self.size_bytes = os.fstat(descriptor).st_size
                finally:
                    os.close(descriptor)
        except sqlite3.Error as error:
            raise StorageError(f"cannot write {self._path}: {error}") from error

    def add(self, series: Series, arrays: Mapping[str, Array], corners: Any = None) -> None:
        """Store rows. Without a `commit` column, they take the number of their commit record."""
        rows = len(arrays["min" if series.kind == "chunks" else "value"])
        tiles = len(arrays["tile_min"]) if series.kind == "chunks" else 0
        if rows == 1 or (rows <= SEGMENT_ROWS and tiles <= SEGMENT_TILES):
            bounds = _bounds(series, arrays, corners)
            self._segments.append((*series, rows, tiles, *bounds, self._store(arrays)))
            return
        offsets = tile_offsets(arrays["size"], arrays["tile"]) if tiles else np.zeros(rows + 1, int)
        first = 0
        while first < rows:
            fitting = int(offsets.searchsorted(offsets[first] + SEGMENT_TILES, "right")) - 1
            last = min(first + SEGMENT_ROWS, max(fitting, first + 1))
            own, their_tiles = slice(first, last), slice(offsets[first], offsets[last])
            self.add(
                series, {k: a[their_tiles if k in TILE_COLUMNS else own] for k, a in arrays.items()}
            )
            first = last

    def attach(self, name: str, data: bytes) -> None:
        self._attachments[name] = self._blob(data), xxh3_64_digest(data)

    def _store(self, arrays: Mapping[str, Array]) -> bytes:
        stored = {}
        for name, array in arrays.items():
            encoded = columns.encode(array, shrink=True)
            data, blob = encoded.data, 0
            if len(data) > _INLINE_BYTES:
                data, blob = xxh3_64_digest(data), self._blob(data)
            stored[name] = _Column(encoded.dtype, encoded.shape, data, encoded.constant, blob)
        return msgspec.msgpack.encode(stored)

    def _blob(self, data: bytes) -> int:
        self._blobs += 1
        self.database.execute("insert into blobs values (?, ?)", (self._blobs, data))
        return self._blobs

    def _finish(self) -> None:
        self.database.executemany(f"insert into segments values (?{',?' * 13})", self._segments)
        contents = _Contents(self._identity, _checksum(self._segments), self._attachments)
        data = msgspec.msgpack.encode(contents)
        self.database.execute("insert into blobs values (?, ?)", (_CONTENTS, data))
        self.database.execute("commit")


@functools.cache
def _empty_shard(page_bytes: int) -> bytes:
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.executescript(f"pragma page_size = {page_bytes}; {_SCHEMA}")
        return database.serialize()


def _bounds(series: Series, arrays: Mapping[str, Array], corners: Any) -> tuple[Any, ...]:
    """What a query needs to skip a segment: its commits, value range and bounding box."""
    first = last = low = high = None
    owners = arrays.get("commit" if series.kind == "chunks" else "target")
    if owners is not None:
        ends = (owners.min(), owners.max()) if owners.strides[0] else (owners[0], owners[0])
        first, last = map(int, ends)
    least, greatest = ("min", "max") if series.kind == "chunks" else ("value", "value")
    if arrays[least].dtype.kind not in "Ob":
        low = _exact(np.fmin.reduce(arrays[least]).item())
        high = _exact(np.fmax.reduce(arrays[greatest]).item())
    if not series.var:
        return first, last, low, high, None, None
    if corners is None:
        start = arrays["start"].T.astype(np.int64, order="C")
        corners = start.min(axis=1).tolist(), (start + arrays["size"].T).max(axis=1).tolist()
    return first, last, low, high, str(corners[0]), str(corners[1])


def _exact(number: float) -> Any:
    """A number as SQLite holds it: NaN is NULL, and integers beyond 63 bits are text."""
    if isinstance(number, float):
        return None if math.isnan(number) else number
    return number if number < 2**63 else str(number)


def _checksum(rows: Iterable[tuple[Any, ...]]) -> bytes:
    return xxh3_64_digest(msgspec.msgpack.encode(rows))


class Shard:
    """A published shard. Every byte that it hands out has passed a checksum.

    `identity` ends the id that the file must carry; `size_bytes` is checked where it is known.
    """

    def __init__(self, path: str, identity: str, size_bytes: int | None = None) -> None:
        self.path = path
        with self._reading():
            status = os.stat(path)
            self.size_bytes = status.st_size
            self._version = status.st_ino, status.st_size, status.st_mtime_ns
            if size_bytes not in (None, status.st_size):
                raise ValueError(f"it has {status.st_size} bytes instead of {size_bytes}")
            self._contents = msgspec.msgpack.decode(self._blob(_CONTENTS), type=_Contents)
            if not self._contents.identity.endswith(identity):
                raise ValueError(f"it is another file, {self._contents.identity}")

    @functools.cached_property
    def segments(self) -> list[tuple[Any, ...]]:
        """As plain rows: a query looks at few of them."""
        rows = self.select("select * from segments order by rowid")
        if _checksum(rows) != self._contents.segments_checksum:
            raise damaged(self.path, "the checksum of its segments is wrong")
        return rows

    def directory(self, segment: Segment) -> dict[str, _Column]:
        return _decode_columns(segment.columns)

    def column(self, stored: _Column) -> Array:
        if not stored.blob:
            return columns.decode(stored)
        data = self._checked_blob(stored.blob, stored.data)
        return columns.decode(Encoded(stored.dtype, stored.shape, data, stored.constant))

    def attachment(self, name: str) -> bytes:
        with self._reading():
            return self._checked_blob(*self._contents.attachments[name])

    def check_attachments(self) -> None:
        for name in self._contents.attachments:
            self.attachment(name)

    def select(self, sql: str, parameters: tuple[Any, ...] = ()) -> list[Any]:
        with self._reading():
            return _reader(self.path, self._version).select(sql, parameters)

    def _checked_blob(self, blob: int, checksum: bytes) -> bytes:
        with self._reading():
            data = self._blob(blob)
            if xxh3_64_digest(data) != checksum:
                raise ValueError(f"the checksum of blob {blob} is wrong")
            return data

    def _blob(self, blob: int) -> bytes:
        ((data,),) = self.select("select data from blobs where id = ?", (blob,))
        return data

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise damaged(self.path, "it is missing") from None
        except (sqlite3.Error, msgspec.DecodeError, ValueError, TypeError, KeyError) as error:
            raise damaged(self.path, str(error)) from error
        except OSError as error:
            raise StorageError(f"cannot read {self.path}: {error.strerror}") from error


class _Reader:
    """Closes with its last reference. A bare connection would wait for the garbage collector."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def select(self, sql: str, parameters: tuple[Any, ...]) -> list[Any]:
        return self._connection.execute(sql, parameters).fetchall()

    def __del__(self) -> None:
        self._connection.close()


def _connect(path: str, options: str) -> sqlite3.Connection:
    return sqlite3.connect(
        f"file:{quote(os.fsencode(path))}?{options}",
        uri=True,
        isolation_level=None,
        check_same_thread=False,
        cached_statements=0,  # threads share a reader, and must not share its statements
    )


@functools.lru_cache(maxsize=12)
def _reader(path: str, version: tuple[int, ...]) -> _Reader:
    """A few shards stay open, however many runs and handles there are."""
    os.close(os.open(path, os.O_RDONLY))  # SQLite would not say why it cannot open it
    return _Reader(_connect(path, "mode=ro&immutable=1"))
