"""Many logical ranks and their servers, played in turn by one process.

This is the only module that uses Empress's internal names. It runs the real client, server and
coordinator, and encodes what they would send; it leaves out MPI and the votes.
"""

import collections
import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from empress.client.draft import Draft
from empress.core import wire
from empress.core.variable import Definition
from empress.server import plan
from empress.server.claims import Intent
from empress.server.coordinator import Coordinator
from empress.server.intake import Ballot, Intake
from empress.server.member import FEW_SERVERS, Letter
from empress.storage import compaction, layout
from empress.storage.appender import Appender
from empress.storage.log import Log
from empress.storage.records import Close, Fence, Job
from empress.storage.state import RunState
from io_patterns.harness.checks import same_rows
from io_patterns.harness.figures import EMPRESS
from io_patterns.harness.files import sync
from io_patterns.sides import ours, reference
from io_patterns.workload.fields import Block, Workload


def by_rank(blocks: Sequence[Block]) -> dict[int, list[Block]]:
    held = collections.defaultdict(list)
    for block in blocks:
        held[block.number].append(block)
    return held


class LogicalJob:
    """A new run with a rank for each block of the grid. A server's clients share a file."""

    def __init__(self, path: Path, workload: Workload, servers: int) -> None:
        self.path = path
        self.workload = workload
        self.spent_s: dict[str, float] = collections.defaultdict(float)
        """In the latest step: on "data", by "clients", by each server, by the "coordinator"."""
        ranks = len(workload.grid)
        _, self._server_of, self._file_of = plan.assign([0] * ranks, min(servers, ranks), None)
        layout.create_store(str(path))
        self._folder = layout.run_folder(str(path), ours.RUN)
        self._folder.create()
        self._log, self._state, self._job = Log(self._folder), RunState(), layout.new_job("job")
        self._serial = 0
        self._log.begin(self._state, Fence(tx=self._tx, job=Job("io_patterns", None, ranks, "{}")))
        self._coordinator = Coordinator(self._folder, self._state)
        self._mail: dict[int, dict[int, bytes]] = {}
        self._prepared: list[tuple[Intake, Ballot]] = []

    @property
    def _tx(self) -> str:
        return layout.transaction_name(self._job, self._serial)

    @property
    def commit_s(self) -> float:
        """The latest commit, had its servers worked side by side."""
        slowest_s = max(self.spent_s[f"server {server}"] for server in self._mail)
        return slowest_s + self.spent_s["coordinator"]

    def step(self, step: int, blocks: Sequence[Block]) -> None:
        self.send(step, blocks)
        self.take_in()
        self.commit()

    def send(self, step: int, blocks: Sequence[Block]) -> None:
        """The clients write and tag, make their data durable, and encode their rows."""
        self._serial += 1
        self.spent_s.clear()
        self._mail = collections.defaultdict(dict)
        paths = {
            writer: f"{self._folder.data}/{layout.data_name(self._tx, writer)}"
            for writer in self._file_of
        }
        counters = {writer: _page_counter() for writer in paths}
        for rank, held in by_rank(blocks).items():
            writer = self._file_of[rank]
            file = Appender(paths[writer], counters[writer])
            self._mail[self._server_of[rank]][rank] = self._client(step, rank, held, file)
        with self._charging("data"):
            sync(*map(Path, paths.values()))

    def _client(self, step: int, rank: int, held: Sequence[Block], file: Appender) -> bytes:
        draft = Draft(Intent("step", step), self._state, lambda var: Definition(), file)
        shape = self.workload.grid.shape
        with self._charging("data"):
            chunks = [draft.write(b.var, b.values, b.start, shape) for b in held]
        with self._charging("clients"):
            for block, chunk in zip(held, chunks, strict=True):
                for name, value in block.tags:
                    chunk.tag(name, value)
            letter = wire.encode((self._serial, draft.rows(rank, self._file_of[rank], {})))
        file.close(sync=False)
        return letter

    def take_in(self) -> None:
        """Each server decodes its clients' messages, and makes a durable shard of them."""
        self._prepared = []
        for server, mail in sorted(self._mail.items()):
            with self._charging(f"server {server}"):
                intake = Intake({rank: wire.decode(sent, Letter)[1] for rank, sent in mail.items()})
                ballot = intake.prepare(self._folder, self._state, self._tx, server)
            self._prepared.append((intake, ballot))

    def commit(self) -> None:
        """The servers seal the data files, and the coordinator checks and publishes the step."""
        votes = []
        for intake, ballot in self._prepared:
            with self._charging(f"server {ballot.server}"):
                ballot.files = intake.seal(self._folder, self._state, self._tx, self._file_of)
                votes.append(wire.encode(ballot))
        with self._charging("coordinator"):
            ballots = [wire.decode(vote, Ballot) for vote in votes]
            self._log.append(self._state, self._coordinator.record(self._tx, ballots))

    def close(self) -> None:
        """As a job's coordinator does."""
        self._serial += 1
        self._log.append(self._state, Close(tx=self._tx))
        compaction.compact(self._log, tail=len(self._mail) > FEW_SERVERS)

    def check(self, steps: range) -> None:
        """A reader must find the workload's first step in each of these."""
        run = ours.open_run(self.path)
        chunks, tags = reference.chunks(self.workload, 0), reference.tags(self.workload, 0)
        for step in steps:
            found = ours.fetch(run.chunks(steps=step), "var", "start", "stop", "max")
            same_rows(EMPRESS, found, chunks)
            found = ours.fetch(run.tags(steps=step), "name", "var", "start", "stop")
            same_rows(EMPRESS, found if tags else [], tags)

    @contextlib.contextmanager
    def _charging(self, account: str) -> Iterator[None]:
        began_s = time.perf_counter()
        yield
        self.spent_s[account] += time.perf_counter() - began_s


def _page_counter() -> Callable[[int], int]:
    used = 0

    def reserve(pages: int) -> int:
        nonlocal used
        used += pages
        return used - pages

    return reserve
