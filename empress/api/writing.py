"""Creating a run, and the handle with which a job writes it."""

import functools
import os
from collections.abc import Mapping
from typing import Any, Self

from empress.api.run import Run
from empress.api.variables import Variables
from empress.client import editing, joining
from empress.client.asking import ServerReader, Servers
from empress.client.step import Step
from empress.client.writer import Writer
from empress.query.reader import FileReader, Reader
from empress.server.pool import Pool
from empress.storage.snapshot import Snapshot
from empress.tx.tree import MAX_GROUP_SIZE


class WritableRun(Run):
    """A run that this job writes. It also reads, and always sees its own commits.

    `step`, `rewind`, `close`, the queries and every change are collective. Once it is closed,
    it is an ordinary reader on each rank.
    """

    def __init__(self, writer: Writer, servers: Servers) -> None:
        store = os.path.dirname(os.path.dirname(writer.member.log.folder.path))
        self._files = FileReader(store)
        super().__init__(self._files, writer.name)
        self._writer = writer
        self._servers = servers
        self._seen = 0

    @property
    def _reader(self) -> Reader:
        writer = self._writer
        writer.wait()
        if self._seen != writer.state.head:
            self._seen = writer.state.head
            self._files.adopt(Snapshot(writer.member.log, writer.state.copy()))
        return self._files if writer.is_closed else ServerReader(self._servers, self._files)

    @property
    def variables(self) -> Variables:
        return Variables(self._snapshot, self._writer.definitions)

    @property
    def last_step(self) -> int | None:
        """The newest committed step that a pending `rewind` leaves."""
        self._writer.wait()
        return (
            super().last_step
            if self._writer.is_closed
            else self._writer.state.last_step(self._writer.rewinding)
        )

    def define(
        self,
        name: str,
        shape: Any = None,
        dtype: Any = None,
        *,
        units: str | None = None,
        compression: str | None = None,
        axes: Any = None,
        axis_units: Any = None,
        origin: Any = None,
        spacing: Any = None,
        coords: Mapping[str, Any] | None = None,
        stitch: bool | None = None,
        fill: Any = None,
    ) -> None:
        """Describe a variable, so that `write` needs no `shape`. Stored with the next commit.

        `compression` is "gzip", "zstd" or "blosc". Call this on each rank that writes the variable.

        `axes` names the axes, so that boxes can be given in physical units. Index i then lies at
        `origin + i * spacing`, each one number or one for each axis; `coords` maps the name of an
        uneven axis to its points.

        With `stitch=True` and a `dtype`, a cell keeps its value until it is written again, and
        reads as `fill` (by default 0) before that. Only what a step changes is stored.
        """
        self._writer.define(
            name,
            shape,
            dtype,
            units,
            compression,
            (axes, axis_units, origin, spacing, coords),
            stitch,
            fill,
        )

    def step(self, number: int, time: float | None = None) -> Step:
        """One step, for a `with` block. Numbers rise, and time never falls."""
        return Step(self._writer, number, time)

    def rewind(self, step: int) -> None:
        """Supersede the steps from `step` on, together with the next commit."""
        self._writer.rewind(step)

    def wait(self) -> None:
        """With `background=True`: return once the last step is durable, or raise if it failed."""
        self._writer.wait()

    def _tagger(self) -> Any:
        return super()._tagger() if self._writer.is_closed else self._writer.tagging()

    def _edit(self, edit: editing.Edit) -> None:
        if self._writer.is_closed:
            super()._edit(edit)
        else:
            self._writer.edit(functools.partial(edit, self._snapshot))

    def close(self) -> None:
        self._writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self._writer.close(error)


def create(
    path: Any,
    run: str = "run",
    *,
    comm: Any = None,
    params: Mapping[str, Any] | None = None,
    resume: bool = False,
    servers: int | Pool | None = None,
    timeout: float | None = None,
    background: bool = False,
    group_size: int = MAX_GROUP_SIZE,
    ranks_per_file: int | None = None,
    application: str | None = None,
) -> WritableRun:
    """Start a run in the store at `path`, or with `resume` continue one. Collective over `comm`.

    comm: by default `MPI.COMM_WORLD`.
    params: names and values that `store.runs` can search. Rank 0's are stored.
    servers: how many ranks host a metadata server (by default one in 128), or a dedicated pool.
    timeout: how many seconds a commit waits for a silent rank. By default, for ever.
    background: let each commit overlap the computation that follows its step.
    group_size: the most ranks under one sub-coordinator.
    ranks_per_file: the most ranks that share a data file. By default, all those of a node.
    application: by default the name of the script.
    """
    group = joining.client_group(comm, servers)
    pool = servers if isinstance(servers, Pool) else None
    options = {
        "resume": resume,
        "timeout": timeout,
        "background": background,
        "group_size": group_size,
        "ranks_per_file": ranks_per_file,
    }
    joined = joining.join(
        group,
        pool,
        lambda: joining.settings(group, path, run, servers, **options),
        params,
        application,
    )
    writer = Writer(group, pool.group if pool else group, joined)
    return WritableRun(writer, Servers(group, joined.plan.servers, pool, writer.muster))


def dedicated_servers(comm: Any, count: int) -> Pool:
    """Set the last `count` ranks of `comm` aside as metadata servers, for a `with` block.

    Every rank enters the block. Where `pool.comm` is not None, compute on it, and pass
    `servers=pool` to `create` or `open`.
    """
    return Pool(comm, count)
