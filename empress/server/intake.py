"""A server's half of a transaction: take in its clients' rows, make them durable, and vote."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from empress.core import wire
from empress.core.columns import Array
from empress.core.stats import statistic_dtype
from empress.core.values import TagType
from empress.core.variable import Definition
from empress.server import tagrows
from empress.server.claims import Claimed, Claims, Typing, agree, agree_on_types
from empress.server.tagrows import Bundle, Unplaced
from empress.storage import datafile
from empress.storage.datafile import Dataset, Described
from empress.storage.layout import RunFolder, data_name, shard_name
from empress.storage.schema import TILE_COLUMNS, Series, SeriesRows, chunk_row
from empress.storage.shard import ShardWriter
from empress.storage.snapshot import shard_identity
from empress.storage.state import RunState

_LARGE_SHARD_ROWS = 4096  # or tiles


class Rows(Struct, tag=True, array_like=True, gc=False):
    """All that one rank adds to a transaction. Its data is already in its file."""

    claims: bytes
    chunks: dict[str, bytes] = {}  # of `chunk_row`, by variable
    tiles: dict[str, tuple[bytes, bytes, bytes]] = {}  # the TILE_COLUMNS
    tag_types: bytes = b""  # an encoded dict; apart from the claims, as ranks use different tags
    tags: list[Bundle] = []
    unplaced: list[Unplaced] = []
    datasets: bytes = b""  # an encoded list of Dataset, which only sealing looks into
    file_end: int = 0
    handed: dict[str, bytes] = {}  # the windows of stitched variables: rank, start and size


class Layout(Struct, array_like=True):
    """Where a server's chunks of one variable lie, for the coordinator to check against others'."""

    rank: Any
    start: Any
    size: Any


class Ballot(Struct):
    """A server's yes."""

    server: int
    accounts: list[Claimed]
    typings: list[Typing]
    layouts: dict[str, Layout]
    unplaced: list[Unplaced]
    shard_bytes: int
    files: dict[int, int] = {}
    handed: dict[int, dict[str, bytes]] = {}  # by rank


class Intake:
    """The rows of one server's clients, by rank."""

    def __init__(self, rows: Mapping[int, Rows]) -> None:
        self._rows = dict(sorted(rows.items()))
        by_claims: dict[bytes, list[int]] = collections.defaultdict(list)
        by_types: dict[bytes, list[int]] = collections.defaultdict(list)
        chunks: dict[str, list[bytes]] = collections.defaultdict(list)
        for rank, each in self._rows.items():
            by_claims[each.claims].append(rank)
            by_types[each.tag_types].append(rank)
            for var, data in each.chunks.items():
                chunks[var].append(data)
        self._accounts = [Claimed(r, wire.decode(data, Claims)) for data, r in by_claims.items()]
        self._claims = agree(self._accounts)
        self._typings = [(r, wire.decode(data, dict[str, TagType])) for data, r in by_types.items()]
        self._tiles = [each.tiles for each in self._rows.values() if each.tiles]
        self._chunks: dict[str, Array] = {}
        for var, found in chunks.items():
            variable = self._claims.variables[var]
            row = chunk_row(variable.dtype, variable.ndim)
            self._chunks[var] = np.frombuffer(b"".join(found), row)

    def prepare(self, folder: RunFolder, state: RunState, tx: str, server: int) -> Ballot:
        """Write the shard. Nothing refers to it until the commit record does."""
        tags = [rows for each in self._rows.values() for rows in each.tags]
        series = [self._series(var, rows) for var, rows in self._chunks.items()]
        series += tagrows.as_series(tags, agree_on_types(self._typings))
        return Ballot(
            server,
            self._accounts,
            self._typings,
            {var: Layout(r["rank"], r["start"], r["size"]) for var, r in self._chunks.items()},
            [tags for each in self._rows.values() for tags in each.unplaced],
            write_shard(folder, state, shard_name(tx, server), series),
            handed={rank: each.handed for rank, each in self._rows.items() if each.handed},
        )

    def _series(self, var: str, rows: Array) -> SeriesRows:
        variable = self._claims.variables[var]
        arrays = {name: rows[name] for name in rows.dtype.names or ()}
        tiles = [each[var] for each in self._tiles if var in each]
        extreme = statistic_dtype(np.dtype(variable.dtype))
        dtypes = extreme, extreme, np.dtype(np.int64)
        for i, (name, dtype) in enumerate(zip(TILE_COLUMNS, dtypes, strict=True)):
            arrays[name] = np.frombuffer(b"".join([found[i] for found in tiles]), dtype)
        return SeriesRows(Series("chunks", "", var, variable.dtype, variable.ndim), arrays)

    def seal(
        self, folder: RunFolder, state: RunState, tx: str, file_of: Sequence[int]
    ) -> dict[int, int]:
        """Finish the clients' data files, and return their sizes."""
        ends: dict[int, int] = collections.defaultdict(int)
        datasets: dict[int, dict[str, dict[int, list[Dataset]]]] = collections.defaultdict(dict)
        for rank, each in self._rows.items():
            if each.file_end:
                writer = file_of[rank]
                ends[writer] = max(ends[writer], each.file_end)
                for dataset in wire.decode(each.datasets, list[Dataset]):
                    datasets[writer].setdefault(dataset.var, {}).setdefault(rank, []).append(
                        dataset
                    )
        intent = self._claims.intent
        step = {
            "step": intent.step,
            "time": intent.time,
            "run": state.run,
            "follows": state.head,
            "previous": state.last_step_tx or None,
            "rewind": intent.rewind,
        }
        attributes = {name: value for name, value in step.items() if value is not None}
        sizes = {}
        for writer, held in datasets.items():
            described = {
                var: Described(
                    self._claims.variables[var],
                    state.definitions.get(var, Definition()).updated(
                        self._claims.definitions.get(var, Definition())
                    ),
                    by_rank,
                    self._chunks[var]
                    if len(datasets) == 1
                    else self._chunks[var][self._chunks[var]["file"] == writer],
                )
                for var, by_rank in held.items()
            }
            path = f"{folder.data}/{data_name(tx, writer)}"
            sizes[writer] = datafile.seal(path, ends[writer], described, attributes)
        return sizes


def write_shard(folder: RunFolder, state: RunState, name: str, series: Sequence[SeriesRows]) -> int:
    """The shard's size; 0 if there is no row, and so no file."""
    if not series:
        return 0
    large = sum(max(map(len, arrays.values())) for _, arrays, _ in series) > _LARGE_SHARD_ROWS
    with ShardWriter(f"{folder.shards}/{name}", shard_identity(state, name), large=large) as shard:
        for entry in series:
            shard.add(*entry)
    return shard.size_bytes
