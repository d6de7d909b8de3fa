"""Tables whose columns, and whose chunks' values, are fetched when they are used."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from empress.core import columns
from empress.core.box import Region
from empress.core.columns import Array
from empress.core.table import Table
from empress.query.cover import Wanted
from empress.query.explain import Explanation
from empress.query.find import Cells
from empress.query.hits import Chunk, Chunks, Tags
from empress.remote import striping, tables
from empress.remote.boxes import read_box
from empress.remote.link import Link
from empress.remote.messages import MOST_BOXES, PIECE_BYTES, Ask, Explain, Pin

_PAGE_ROWS = 2**20


@dataclass(frozen=True, eq=False)
class _Source:
    """Where a chunk is to be had. It is a column, since tables of two servers can be joined."""

    link: Link
    pins: tuple[Pin, ...]


class _Columns:
    """Fetches a column of an answer when it is first used, and only the rows that are wanted."""

    def __init__(self, link: Link, asked: Ask, rows: range, known: Mapping[str, Array]) -> None:
        self.link, self.asked, self.rows, self.known = link, asked, rows, known

    def __call__(self, name: str) -> Array:
        if name in self.known:
            return self.known[name]
        if name == "source":
            source = columns.objects([_Source(self.link, self.asked.pins)])
            return np.broadcast_to(source, len(self.rows))
        firsts = range(self.rows.start, self.rows.stop, _PAGE_ROWS) or [0]
        pages = [
            self._page(name, first, min(first + _PAGE_ROWS, self.rows.stop) if self.rows else 0)
            for first in firsts
        ]
        return columns.concatenate(pages, keep_kinds=name == "value")

    def _page(self, name: str, first: int, last: int) -> Array:
        asked = msgspec.structs.replace(self.asked, columns=(name,), rows=(first, last))
        return tables.decode(self.link.fetch("/v1/ask", asked))[0][name]


class _Remote(Table):
    def __getitem__(self, key: Any) -> Any:
        load = self._load
        if (
            isinstance(key, slice)
            and key.step in (None, 1)
            and isinstance(load, _Columns)
            and not load.known
        ):
            rows = load.rows[key]
            return self._derived(len(rows), _Columns(load.link, load.asked, rows, {}))
        return super().__getitem__(key)


class RemoteChunk(Chunk):
    __slots__ = ()

    def read(self) -> Array:
        return _read_chunks([self])[0]


class RemoteChunks(_Remote, Chunks):
    row_type = RemoteChunk

    def read(self) -> Iterator[Array]:
        for source, own in itertools.groupby(self, lambda chunk: chunk.source):
            for arrays in striping.side_by_side(source.link, _read_chunks, _in_requests(own)):
                yield from arrays


class RemoteTags(_Remote, Tags):
    pass


_KINDS: dict[str, type[Table]] = {"Chunks": RemoteChunks, "Tags": RemoteTags, "Cells": Cells}


def table_of(link: Link, asked: Ask, arrays: dict[str, Array], notes: dict[str, Any]) -> Table:
    kind, length = _KINDS.get(notes["kind"], Table), notes["length"]
    hidden = (*notes["hidden"], "source") if kind is RemoteChunks else tuple(notes["hidden"])
    table = kind(
        tuple(notes["columns"]), length, _Columns(link, asked, range(length), arrays), hidden
    )
    table.explainer = functools.partial(
        link.decoded, Explanation, "/v1/ask", Explain(asked.pins, asked.query)
    )
    return table


def _in_requests(chunks: Iterator[Chunk]) -> Iterator[list[Chunk]]:
    """Neighbours of one run, as many as fit a request."""
    together: list[Chunk] = []
    room_bytes = 0
    for chunk in chunks:
        size_bytes = chunk.cells * np.dtype(chunk.dtype).itemsize
        if together and (
            size_bytes > room_bytes or len(together) == MOST_BOXES or chunk.run != together[0].run
        ):
            yield together
            together = []
        room_bytes = (room_bytes if together else PIECE_BYTES) - size_bytes
        together.append(chunk)
    if together:
        yield together


def _read_chunks(chunks: list[Chunk]) -> list[Array]:
    source = chunks[0].source
    pin = next(pin for pin in source.pins if pin.run == chunks[0].run)
    boxes = [Wanted(pin.run, chunk.var, Region.of(chunk.box), chunk.step) for chunk in chunks]
    if len(boxes) == 1:
        return [read_box(source.link, pin, boxes[0], None, None, False)]
    return [values for _, values in striping.fetch_boxes(source.link, pin, boxes)]
