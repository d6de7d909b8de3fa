"""Whether a job that is started like this process could write a store in a given place."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from empress.comm import launcher, world
from empress.comm.group import Group
from empress.core.errors import EmpressError, StorageError
from empress.core.text import size_text
from empress.storage import disk, layout, probes

_LITTLE_BYTES = 2**30
_FEW_FILES = 10_000
_IN_MEMORY = ("tmpfs", "ramfs")


class Finding(NamedTuple):
    check: str
    verdict: Literal["ok", "note", "problem"]
    detail: str


def examine(path: Any) -> tuple[list[Finding], bool]:
    """The findings, and whether this process is the one to show them. Collective over the world."""
    try:
        comm = world.find(None)
    except EmpressError as error:
        group, findings = Group(), [Finding("MPI", "problem", " ".join(str(error).split()))]
    else:
        group = Group.of(comm)
        findings = [_no_mpi()] if comm is None else [*_mpi(), _launch(group)]
    return [*findings, *_storage(group, layout.store_path(path))], group.rank == 0


def _no_mpi() -> Finding:
    remedy = 'load your site\'s MPI module, or install the "mpich" extra'
    return Finding("MPI", "note", f"none found, so only one process can write; {remedy}")


def _mpi() -> Iterator[Finding]:
    yield Finding("MPI", "ok", world.library())
    if (level := world.thread_level()) == "MPI_THREAD_MULTIPLE":
        yield Finding("threads", "ok", level)
    else:
        yield Finding("threads", "note", f"{level}; background=True needs MPI_THREAD_MULTIPLE")


def _launch(group: Group) -> Finding:
    if group.misfit:
        return Finding("launcher", "problem", group.misfit)
    if group.size == 1:
        plugin = launcher.srun_plugin(world.library())
        srun = f"srun --mpi={plugin}" if plugin else "srun"
        return Finding("launcher", "note", f"not tried; run this under {srun} -N 2, or mpiexec")
    nodes = len(set(_everywhere(group, lambda: group.counters.node, int)))
    launch = launcher.this_launch()
    name = launch.launcher if launch else "the launcher"
    shape = f"{group.size} ranks on {nodes} node{'s' * (nodes > 1)}"
    return Finding("launcher", "ok", f"{name} started one world of {shape}")


def _storage(group: Group, path: str) -> Iterator[Finding]:
    try:
        folder = _on_first(group, lambda: probes.nearest_folder(path), str)
        space = _on_first(group, lambda: probes.space(folder), probes.Space)
        trials = probes.Trials(group.broadcast(disk.temporary_path(folder), str))
        _on_first(group, trials.create)
    except StorageError as error:
        yield Finding("folder", "problem", str(error))
        return
    try:
        yield _describe(folder)
        yield _judge(space)
        if group.size > 1:
            yield (shared := _attempt("shared", _all_find, group, trials))
            if shared.verdict == "problem":
                return
        yield _attempt("fsync", _all_sync, group, trials)
        yield _attempt("hard links", _race, group, trials)
        yield _attempt("listings", _list, group, trials)
        yield _attempt("visibility", _share_a_file, group, trials)
    finally:
        if group.rank == 0:  # every trial ends collectively, so no rank is still at work
            trials.remove()


def _describe(folder: str) -> Finding:
    kind = probes.file_system(folder)
    if kind in _IN_MEMORY:
        return Finding("folder", "note", f"{folder} is on {kind}, which a reboot empties")
    return Finding("folder", "ok", f"{folder}, on {kind}" if kind else folder)


def _judge(space: probes.Space) -> Finding:
    size_bytes, files = space
    if size_bytes is None:
        return Finding("free space", "note", "the file system does not say")
    detail = size_text(size_bytes) + ("" if files is None else f" and {files:,} files")
    if 0 in space:
        return Finding("free space", "problem", detail)
    is_low = size_bytes < _LITTLE_BYTES or (files is not None and files < _FEW_FILES)
    return Finding("free space", "note" if is_low else "ok", f"{detail}, quotas aside")


def _attempt(
    check: str, trial: Callable[[Group, probes.Trials], str], group: Group, trials: probes.Trials
) -> Finding:
    try:
        return Finding(check, "ok", trial(group, trials))
    except StorageError as error:
        return Finding(check, "problem", str(error))


def _all_find(group: Group, trials: probes.Trials) -> str:
    _everywhere(group, trials.find)
    return "every rank sees the same folder"


def _all_sync(group: Group, trials: probes.Trials) -> str:
    _everywhere(group, trials.sync)
    return "accepted for files and folders"


def _race(group: Group, trials: probes.Trials) -> str:
    claim = functools.partial(trials.claim, "record", group.rank)
    first, second = _everywhere(group, claim, bool), _everywhere(group, claim, bool)
    if (winners := sum(first + second)) != 1:
        raise StorageError(f"{winners} links got one name, so commits could replace each other")
    _everywhere(group, lambda: trials.check_owner("record", first.index(True)))
    return f"exclusive: 1 of {2 * group.size} tries got the name"


def _list(group: Group, trials: probes.Trials) -> str:
    def look() -> None:
        if not trials.shows("news"):
            raise StorageError(
                "a new link is missing from its folder; on NFS, mount with "
                "lookupcache=positive,acdirmin=0,acdirmax=0"
            )

    _everywhere(group, lambda: trials.shows("news"), bool)
    _on_first(group, lambda: trials.claim("news", 0), bool)
    _everywhere(group, look)
    return "a new link shows at once"


def _share_a_file(group: Group, trials: probes.Trials) -> str:
    # A node's ranks write a data file, and then a server, which may be far away, adds to it.
    near = _everywhere(group, lambda: group.counters.node == 0, bool)
    writers = [rank for rank, is_near in enumerate(near) if is_near]
    turns = [writers] if near[-1] else [writers, [group.size - 1]]
    order = [rank for turn in turns for rank in turn]

    def write(turn: list[int]) -> None:
        if group.rank in turn:
            trials.write_piece(order.index(group.rank))

    for turn in turns:
        _everywhere(group, functools.partial(write, turn))
    _everywhere(group, lambda: trials.check_pieces(len(order)))
    if group.size == 1:
        return "a closed file reads back; other nodes were not tried"
    return "every rank reads what others wrote and closed"


def _everywhere(group: Group, action: Callable[[], Any], kind: Any = bool) -> list[Any]:
    """Each rank's result, on every rank. An error anywhere is raised everywhere."""
    return group.decide(action, kind, list, list[kind | None])


def _on_first(group: Group, action: Callable[[], Any], kind: Any = bool) -> Any:
    return group.decide(lambda: None, bool, lambda _: action(), kind)
