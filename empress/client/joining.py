"""Starting a job on a run: the ranks agree on a plan, and one of them puts a fence in the log."""

import json
import math
import numbers
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict

from empress.comm import world
from empress.comm.counters import SLOTS
from empress.comm.group import Group
from empress.core.errors import RunExistsError, UsageError
from empress.core.variable import check_name
from empress.server import plan
from empress.server.plan import Plan
from empress.server.pool import ATTACHING, Attach, Pool
from empress.storage import layout
from empress.storage.log import Log
from empress.storage.records import Fence, Job
from empress.storage.state import RunState
from empress.tx.tree import MAX_GROUP_SIZE

_MAX_PARAMS_BYTES = 2**20


class Settings(Struct, frozen=True):
    """The arguments of `create` on which all ranks must agree."""

    store: bytes
    run: str
    resume: bool
    servers: int
    dedicated: bool
    group_size: int
    ranks_per_file: int | None
    timeout: float | None
    background: bool


class _Offer(Struct, array_like=True):
    settings: Settings
    node: int
    busy_slots: list[int]
    generation: int


class Joined(Struct):
    plan: Plan
    state: RunState
    slot: int  # of the counters that divide shared files
    generation: int  # the newest that any counter has seen


def settings(group: Group, store: Any, run: Any, servers: Any, **options: Any) -> Settings:
    """Check the arguments of `create`."""
    timeout = options["timeout"]
    if timeout is not None and not (
        isinstance(timeout, numbers.Real) and 0 < float(timeout) < math.inf
    ):
        raise UsageError(f"timeout is a positive number of seconds, or None; not {timeout!r}")
    if (
        options["background"]
        and group.size > 1
        and world.mpi().Query_thread() < world.mpi().THREAD_MULTIPLE
    ):
        raise UsageError("background=True needs MPI to be started with MPI_THREAD_MULTIPLE")
    per_file = options["ranks_per_file"]
    return Settings(
        store=os.fsencode(layout.store_path(store)),
        run=check_name(run, "run"),
        resume=bool(options["resume"]),
        servers=server_count(group, servers),
        dedicated=isinstance(servers, Pool),
        group_size=_count("group_size", options["group_size"], 2, MAX_GROUP_SIZE),
        ranks_per_file=None if per_file is None else _count("ranks_per_file", per_file, 1, 2**31),
        timeout=None if timeout is None else float(timeout),
        background=bool(options["background"]),
    )


def server_count(group: Group, servers: Any) -> int:
    if isinstance(servers, Pool):
        return len(servers.servers)
    if servers is None:
        return plan.default_servers(group.size)
    return min(_count("servers", servers, 1, 2**31), group.size)


def client_group(comm: Any, servers: Any) -> Group:
    """The ranks that make a collective call."""
    if not isinstance(servers, Pool):
        return Group.of(comm)
    if not servers.is_open or servers.comm is None:
        raise UsageError(
            "a pool of dedicated servers is for use inside its `with` block, "
            "on the ranks where pool.comm is not None"
        )
    if comm is not None and set(servers.servers) & set(world.ranks_in(comm, servers.group.comm)):
        raise UsageError("comm holds the dedicated servers too; pass comm=pool.comm")
    return Group.of(servers.comm if comm is None else comm)


def _count(name: str, value: Any, least: int, most: int) -> int:
    if not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        limit = f"from {least} to {most}" if most < 2**31 else f"of at least {least}"
        raise UsageError(f"{name} is a whole number {limit}, not {value!r}")
    return int(value)


def join(
    group: Group, pool: Pool | None, check: Callable[[], Settings], params: Any, application: Any
) -> Joined:
    """Collective."""
    if group.misfit:
        raise UsageError(
            f"{group.misfit}; or, for a run of its own in each process, pass comm=MPI.COMM_SELF"
        )
    counters = group.counters

    def offer() -> _Offer:
        return _Offer(check(), counters.node, sorted(counters.busy), counters.generation)

    def choose(offers: list[_Offer]) -> Joined:
        chosen = offers[0].settings
        for rank, other in enumerate(offers):
            if other.settings != chosen:
                raise _disagreement(rank, chosen, other.settings)
        free = set(range(SLOTS)).difference(*(each.busy_slots for each in offers))
        if not free:
            raise UsageError(f"{SLOTS} runs are open on this communicator; close one first")
        made = _plan(group, pool, chosen, [each.node for each in offers])
        state = _fence(made, chosen, params, application)
        for member in made.servers if pool else ():
            assert pool is not None
            channel = pool.group.pool_channel(ATTACHING)
            pool.group.post.send(made.addresses[member], channel, Attach(made, state))
        return Joined(made, state, min(free), max(each.generation for each in offers))

    joined = group.decide(offer, _Offer, choose, Joined)
    counters.busy.add(joined.slot)
    if joined.plan.timeout_s is not None:
        group.guard_exit()
    return joined


def _disagreement(rank: int, first: Settings, other: Settings) -> UsageError:
    name = next(name for name, value in asdict(first).items() if getattr(other, name) != value)
    values = [getattr(each, name) for each in (first, other)]
    shown = [os.fsdecode(value) if isinstance(value, bytes) else value for value in values]
    if name == "dedicated":
        name, shown = "servers", ["a pool" if value else "not a pool" for value in values]
    return UsageError(
        f"create is collective, but {name} is {shown[0]!r} on rank 0 and {shown[1]!r} on rank "
        f"{rank}; for a run of its own on each rank, pass comm=MPI.COMM_SELF"
    )


def _plan(group: Group, pool: Pool | None, chosen: Settings, nodes: list[int]) -> Plan:
    count = min(chosen.servers, group.size)
    servers, server_of, file_of = plan.assign(nodes, count, chosen.ranks_per_file)
    addresses = list(range(group.size))
    if pool is not None:
        addresses = group.addresses_in(pool.group) + pool.servers[:count]
        servers = list(range(group.size, group.size + count))
    return Plan(
        job=layout.new_job("job"),
        folder=os.fsencode(layout.run_folder(os.fsdecode(chosen.store), chosen.run).path),
        addresses=addresses,
        servers=servers,
        server_of=server_of,
        file_of=file_of,
        group_size=chosen.group_size,
        timeout_s=chosen.timeout,
        background=chosen.background,
    )


def _fence(made: Plan, chosen: Settings, params: Any, application: Any) -> RunState:
    given = _plain_params(params)
    store, folder = os.fsdecode(chosen.store), layout.RunFolder(os.fsdecode(made.folder))
    name = os.path.basename(sys.argv[0]) if application is None else str(application)
    layout.create_store(store)
    folder.create()
    log = Log(folder)
    state = log.load()
    merged = json.dumps(json.loads(state.job.params) | given)
    job = Job(
        name.encode(errors="replace").decode(), os.environ.get("SLURM_JOB_ID"), made.clients, merged
    )
    fence = Fence(tx=layout.transaction_name(made.job, 0), job=job)
    if chosen.resume:
        log.append(state, fence)
    elif not log.begin(state, fence):
        raise RunExistsError(
            f'run "{chosen.run}" already exists in {store}; '
            "pass resume=True to continue it, or choose another run name"
        )
    return state


def _plain_params(params: Any) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Mapping):
            return dict(value)
        raise TypeError(f"a {type(value).__name__} is not a number, text, a list or a dict")

    if params is not None and not isinstance(params, Mapping):
        raise UsageError(f"params is a dict of names and values, not a {type(params).__name__}")
    try:
        text = json.dumps(dict(params or {}), default=plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"params cannot be stored: {error}") from None
    if len(text) > _MAX_PARAMS_BYTES:
        raise UsageError(f"params take {len(text)} bytes, over the limit of {_MAX_PARAMS_BYTES}")
    return json.loads(text)
