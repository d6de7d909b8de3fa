"""One indexed SQLite row for each chunk and tag, as in the original EMPRESS.

Each table is its own covering index, which is the quickest to fill and to search.
"""

import contextlib
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from io_patterns.harness.checks import Row
from io_patterns.harness.files import sync
from io_patterns.workload.fields import Block
from io_patterns.workload.grid import Box, corners

NAME = "SQLite rows"

_BOX = "x0, y0, z0, x1, y1, z1"
_CACHE = "pragma cache_size = -262144; pragma locking_mode = exclusive;"
_SCHEMA = f"""
    {_CACHE} pragma journal_mode = off; pragma synchronous = off;
    begin;
    create table chunks (
        var, step, {_BOX}, rank, min, max, primary key (var, step, x0, y0, z0)
    ) without rowid;
    create table tags (
        name, var, step, {_BOX}, value, second, primary key (name, var, step, x0, y0, z0)
    ) without rowid;
"""


def message(step: int, blocks: Sequence[Block]) -> bytes:
    """The rows of some blocks, as a client would send them."""
    chunks, tags = [], []
    for block in blocks:
        place = (block.var, step, *block.start, *block.stop)
        chunks.append((*place, block.number, float(block.values.min()), float(block.values.max())))
        for name, value in block.tags:
            tags.append((name, *place, *(value if isinstance(value, tuple) else (value, None))))
    return msgspec.msgpack.encode((chunks, tags))


def take_in(path: Path, messages: Iterable[bytes]) -> None:
    """Decode and store rows in one transaction, with one fsync."""
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(_SCHEMA)
        for chunks, tags in map(msgspec.msgpack.decode, messages):
            database.executemany(f"insert into chunks values (?{',?' * 10})", chunks)
            database.executemany(f"insert into tags values (?{',?' * 10})", tags)
        database.commit()
    sync(path)


def index_maxima(path: Path) -> None:
    """One more index, which the queries get and the timed intake does not pay for."""
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("create index maxima on tags (name, var, value) where name = 'max'")


@contextlib.contextmanager
def opened(path: Path) -> Iterator["Catalog"]:
    with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as database:
        database.executescript(_CACHE)
        yield Catalog(database)


class Catalog:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def boxes(self, tag: str, step: int, var: str, box: Box) -> list[Row]:
        start, stop = corners(box)
        return self._select(
            f"{_BOX} from tags where name = ? and var = ? and step = ?"
            " and x0 < ? and y0 < ? and z0 < ? and x1 > ? and y1 > ? and z1 > ?",
            *(tag, var, step, *stop, *start),
        )

    def steps_with(self, tag: str, var: str) -> list[Row]:
        return self._select("distinct step from tags where name = ? and var = ?", tag, var)

    def steps_above(self, var: str, bound: float) -> list[Row]:
        return self._select(
            "distinct step from tags indexed by maxima"
            " where name = 'max' and var = ? and value > ?",
            *(var, bound),
        )

    def notes(self, tag: str, part: str) -> list[Row]:
        return self._select(
            f"step, var, {_BOX}, value from tags where name = ? and instr(var, ?)", tag, part
        )

    def chunks(self) -> list[Row]:
        return self._select(f"var, {_BOX}, max from chunks")

    def tags(self) -> list[Row]:
        return self._select(f"name, var, {_BOX} from tags")

    def _select(self, text: str, *values: Any) -> list[Row]:
        return self._database.execute(f"select {text}", values).fetchall()
