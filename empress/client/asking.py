"""Collective queries: rank 0 asks the servers on behalf of all, and hands out the answers."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from empress.client import joining
from empress.comm.group import Group
from empress.core import predicate, wire
from empress.core.columns import Array
from empress.core.errors import EmpressError, Failure, UsageError
from empress.core.overlap import Boxes
from empress.core.table import Table
from empress.query import cells, engine, results
from empress.query.boxread import read_box
from empress.query.cells import Probe
from empress.query.cover import Cover, Covers, Wanted
from empress.query.hits import Chunks, Tags
from empress.query.mosaic import Mosaic
from empress.query.patchwork import Patchwork, is_patchwork
from empress.query.reader import FileReader
from empress.query.request import Query
from empress.query.route import Route
from empress.query.rows import Part
from empress.query.scan import Scan, tag_scan
from empress.server.desk import ANSWERS, DESK, Answer, Ask, Desk, Shipment
from empress.server.pool import Pool
from empress.storage import layout
from empress.storage.log import Log
from empress.storage.schema import ON_RUN
from empress.storage.snapshot import Share, Snapshot
from empress.storage.state import RunState

_TABLE_TYPES = {kind.__name__: kind for kind in (Table, Chunks, Tags)}

_Opening = tuple[bytes, int, bool]  # the store, how many servers, and whether they are dedicated


class _Dismiss(Struct, tag=True):
    """Rank 0 has no more to ask in this call."""


class _Packed(Struct, array_like=True):
    kind: str
    arrays: dict[str, Any]
    hidden: tuple[str, ...]

    @classmethod
    def of(cls, table: Table) -> "_Packed":
        return cls(type(table).__name__, table.arrays(), table.hidden)

    def table(self) -> Table:
        return _TABLE_TYPES[self.kind].of(self.arrays, self.hidden)


class _Reply(Struct, tag=True):
    """Rows, with a `cover` if they are for a read; or the probes of a search for cells."""

    rows: _Packed | None = None
    cover: Cover | None = None
    probes: list[tuple[str, int, tuple[Any, Any], dict[str, _Packed]]] = []

    @classmethod
    def of(cls, found: Table | list[Probe], cover: Cover | None = None) -> "_Reply":
        if isinstance(found, Table):
            return cls(_Packed.of(found), cover)
        return cls(
            probes=[(*p[:3], {var: _Packed.of(t) for var, t in p.chunks.items()}) for p in found]
        )

    def found(self) -> Any:
        if self.rows is not None:
            return self.rows.table()
        return [
            Probe(run, step, Boxes(*boxes), {var: packed.table() for var, packed in chunks.items()})
            for run, step, boxes, chunks in self.probes
        ]


def _dealt(found: Table | list[Probe], count: int) -> Iterator[Table | list[Probe]]:
    """Even shares of the rows, or of the boxes that a search must read."""
    sizes = [len(found)] if isinstance(found, Table) else [len(p.boxes.start) for p in found]
    for first, last in itertools.pairwise(sum(sizes) * n // count for n in range(count + 1)):
        if isinstance(found, Table):
            yield found[first:last]
            continue
        own = [
            probe._replace(boxes=probe.boxes.take(slice(max(0, first - at), max(0, last - at))))
            for probe, at in zip(found, itertools.accumulate([0, *sizes]), strict=False)
        ]
        yield [probe.trimmed() for probe in own if len(probe.boxes.start)]


class Servers:
    """The servers that answer for one group of ranks: hosted by some of them, or a pool."""

    def __init__(
        self,
        group: Group,
        hosts: Sequence[int],
        pool: Pool | None,
        muster: Callable[[], None] = lambda: None,
    ) -> None:
        """`muster` comes before each collective call, and raises if a rank will not make it."""
        self.group = group
        self.muster = muster
        self._pool = pool
        self._post = (pool.group if pool else group).post
        self._addresses = pool.servers if pool else list(hosts)
        self._desk = Desk()

    @property
    def are_needless(self) -> bool:
        """One process that would only be asking itself."""
        return self._pool is None and self.group.size == 1

    @property
    def are_gone(self) -> bool:
        return self._pool is not None and not self._pool.is_open

    def scan(self, snapshot: Snapshot, scan: Scan, tags: list[Shipment]) -> list[Shipment]:
        """On rank 0: the rows from every server, by series."""
        folder, state = os.fsencode(snapshot.log.folder.path), snapshot.state
        asks = {
            address: Ask(folder, state.run, state.head, Share(n, len(self._addresses)), scan, tags)
            for n, address in enumerate(self._addresses)
        }
        while True:
            answers = self._answers(asks)
            if len({answer.spans for answer in answers}) == 1:  # else a compaction came between
                shipments = [shipment for answer in answers for shipment in answer.shipments]
                return sorted(shipments, key=lambda shipment: shipment.series)

    def _answers(self, asks: dict[int, Ask]) -> list[Answer]:
        desk = self._pool.group.pool_channel(DESK) if self._pool else DESK
        for address in asks.keys() - {self._post.rank}:
            self._post.send(address, desk, asks[address])
        answers = {me: self._desk.answer(asks[me]) for me in asks.keys() & {self._post.rank}}

        def all_answered() -> bool:
            answers.update(self._post.collect(ANSWERS, Answer | Failure))
            for address, reason in self._pool.group.deserters().items() if self._pool else ():
                answers[address] = Failure.of(EmpressError(reason))
            return len(answers) == len(asks)

        self._post.wait(all_answered)
        found = []
        for address in asks:
            if isinstance(answer := answers[address], Failure):
                raise answer.error()
            found.append(answer)
        return found

    def serve_or_dismiss(self) -> None:
        """The end of a call's asking: hosts answer rank 0 until it says so."""
        hosts = [] if self._pool else [rank for rank in self._addresses if rank != 0]
        if self.group.rank == 0:
            for host in hosts:
                self._post.send(host, DESK, _Dismiss())
        elif self.group.rank in hosts:
            self._post.wait(self._answer_all)

    def _answer_all(self) -> bool:
        for sender, request in self._post.collect(DESK, Ask | _Dismiss):
            if isinstance(request, _Dismiss):
                return True
            self._post.send(sender, ANSWERS, self._desk.answer(request))
        return False


class _FanOut:
    """Scans a run by asking every server."""

    reads_files = False

    def __init__(self, servers: Servers, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._servers = servers

    def scan(self, scan: Scan) -> list[Part]:
        # One server's tag can overlap another's chunk, so the tags are gathered first.
        owners = None if scan.owners is None else np.union1d(scan.owners, [ON_RUN])
        tags = [
            shipment
            for test in set(predicate.tests(scan.where))
            if test.field.space == "tag"
            for var in ((None,) if scan.var is None else {"", scan.var})
            for shipment in self._servers.scan(
                self.snapshot, tag_scan(self.snapshot, test, var, owners, None), []
            )
        ]
        return [Part(found.batch()) for found in self._servers.scan(self.snapshot, scan, tags)]


class ServerReader:
    """A reader whose queries are collective. Each rank may ask something different."""

    def __init__(self, servers: Servers, local: FileReader) -> None:
        self.path = local.path
        self.local = local
        self._servers = servers
        self._group = servers.group

    @classmethod
    def open(cls, path: Any, comm: Any, servers: Any) -> "ServerReader":
        group = joining.client_group(comm, servers)

        pool = servers if isinstance(servers, Pool) else None

        def offer() -> _Opening:
            store = os.fsencode(layout.store_path(path))
            return store, joining.server_count(group, servers), pool is not None

        def choose(offers: list[_Opening]) -> _Opening:
            if len(set(offers)) > 1:
                raise UsageError(
                    "with comm=, every rank must open the same store with the same servers"
                )
            return offers[0]

        store, count, _ = group.decide(offer, _Opening, choose, _Opening)
        hosts = [group.size * server // count for server in range(count)]
        reader = cls(Servers(group, hosts, pool), FileReader(os.fsdecode(store)))
        reader.refresh()
        return reader

    def names(self) -> list[str]:
        return self.local.names()

    def snapshot(self, run: str) -> Snapshot:
        return self.local.snapshot(run)

    def adopt(self, snapshot: Snapshot) -> None:
        self.local.adopt(snapshot)

    def refresh(self, run: str | None = None) -> None:
        """Rank 0 reads the logs, and tells the others."""

        def load(offers: list[bool]) -> list[tuple[bytes, RunState]]:
            self.local.refresh(run)
            found = map(self.local.snapshot, self.names() if run is None else [run])
            return [(os.fsencode(each.log.folder.path), each.state) for each in found]

        self._servers.muster()
        states = self._group.decide(lambda: True, bool, load, list[tuple[bytes, RunState]])
        if run is None:
            self.local = FileReader(self.path)
        for path, state in states:
            self.local.adopt(Snapshot(Log(layout.RunFolder(os.fsdecode(path))), state))

    def ask(self, build: Callable[[], Query], deal: bool = False) -> Table:
        if self._servers.are_needless:
            return self.local.ask(build)
        return self._answer(build, deal).table()

    def stream(self, build: Callable[[], Query], rows: int, deal: bool = False) -> Iterator[Table]:
        return self._answer(build, deal).search().batches(rows)

    def _answer(self, build: Callable[[], Query], deal: bool) -> results.Answer:
        query, reply = self._collectively(build, deal)
        return results.Answer(query, self.local.finders(query), reply.found())

    def read(self, build: Callable[[], Wanted], out: Any, fill: Any, collective: bool) -> Array:
        if not collective:
            return self.local.read(build, out, fill, collective)
        wanted, reply = self._collectively(build, False)
        cover = reply.cover
        assert cover is not None
        found, itemsize = reply.found(), np.dtype(cover.dtype).itemsize
        if is_patchwork(found):
            found = Patchwork(found, cover.box, itemsize, cover.step)
        else:
            found = Route(Mosaic(found, len(cover.box.start), itemsize), cover.box)
        return read_box(wanted.var, cover, found, out, fill, self.local.files)

    def close(self) -> None:
        self.local.close()

    def _collectively(self, build: Callable[[], Query | Wanted], deal: bool) -> tuple[Any, _Reply]:
        if self._servers.are_gone:
            raise UsageError("this handle's dedicated servers have stopped; open the store again")
        mine: Exception | None = None
        try:
            request = wire.encode((built := build(), bool(deal)))
        except Exception as error:
            mine, request = error, wire.encode((Failure.of(error), False))
        self._servers.muster()
        requests = self._group.gather(request)
        askers: dict[bytes, list[int]] = {}
        for rank, each in enumerate(requests):
            askers.setdefault(each, []).append(rank)
        replies = [b""] * len(requests)
        for each, ranks in askers.items():
            for rank, reply in zip(ranks, self._replies(each, len(ranks)), strict=True):
                replies[rank] = reply
        self._servers.serve_or_dismiss()
        common = replies[0] if replies and all(r is replies[0] for r in replies) else None
        data = self._group.broadcast(common, bytes | None) or self._group.scatter(replies)
        reply = wire.decode(data, _Reply | Failure)
        if isinstance(reply, Failure):
            raise mine or reply.error()
        return built, reply

    def _replies(self, data: bytes, count: int) -> list[bytes]:
        """On rank 0: what each of the `count` ranks that sent this request gets back."""
        try:
            request, deal = wire.decode(data, tuple[Query | Wanted | Failure, bool])
            if isinstance(request, Failure):
                return [wire.encode(request)] * count
            runs = self.names() if request.run is None else [request.run]
            finders = [_FanOut(self._servers, self.snapshot(run)) for run in runs]
            if isinstance(request, Wanted):
                cover, route = Covers(finders[0]).plan(request)
                return [wire.encode(_Reply.of(route.chunks, cover))] * count
            is_search = request.subject == "cells"
            found = (
                list(cells.plan(request, finders)) if is_search else engine.answer(request, finders)
            )
            if deal:
                return [wire.encode(_Reply.of(share)) for share in _dealt(found, count)]
            return [wire.encode(_Reply.of(found))] * count
        except Exception as error:
            return [wire.encode(Failure.of(error))] * count
