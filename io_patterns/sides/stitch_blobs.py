"""The design of the original Stitch: a SQLite blob a block, laid over each other in order."""

import sqlite3
from pathlib import Path

import numpy as np

from empress import Box
from io_patterns.workload.grid import Array

NAME = "SQLite blobs"

_SCHEMA = """
    pragma page_size = 65536;
    pragma synchronous = full;
    create table if not exists blocks (step, x_min, y_min, z_min, x_max, y_max, z_max, state);
    create index if not exists place on blocks (x_min, x_max, y_min, y_max, z_min, z_max, step);
"""
_OVERLAPPING = """
    select x_min, y_min, z_min, x_max, y_max, z_max, state from blocks where rowid in (
        select rowid from blocks indexed by place
        where x_max > ? and y_max > ? and z_max > ? and x_min < ? and y_min < ? and z_min < ?
    ) order by rowid
"""


class Blobs:
    def __init__(self, path: Path) -> None:
        self._database = sqlite3.connect(path)
        self._database.executescript(_SCHEMA)

    def write(self, step: int, box: Box, values: Array) -> None:
        with self._database:
            row = step, *box.start, *box.stop, values.data
            self._database.execute("insert into blocks values (?, ?, ?, ?, ?, ?, ?, ?)", row)

    def read(self, box: Box, fill: int) -> Array:
        result = np.full(box.shape, fill, np.int32)
        for *corners, state in self._database.execute(_OVERLAPPING, (*box.start, *box.stop)):
            source, target, shape = [], [], []
            for first, last, low, high in zip(
                corners, corners[3:], box.start, box.stop, strict=False
            ):
                start, stop = max(first, low), min(last, high)
                source.append(slice(start - first, stop - first))
                target.append(slice(start - low, stop - low))
                shape.append(last - first)
            result[tuple(target)] = np.frombuffer(state, np.int32).reshape(shape)[tuple(source)]
        return result

    def close(self) -> None:
        self._database.close()
