"""The ranks of a communicator, as Empress uses them: apart from the application's own traffic."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from empress.comm import parting, world
from empress.comm.counters import Counters
from empress.comm.post import Post
from empress.comm.world import mpi
from empress.core import wire
from empress.core.errors import Failure

T = TypeVar("T")

_retired: list["Group"] = []  # kept alive, for MPI may still be using their messages' buffers


class Group:
    """Methods are collective, but for those about pools. With one rank, none touches MPI."""

    def __init__(self, comm: Any = None) -> None:
        self.misfit = world.misfit(comm)
        """Why this rank is alone by mistake, if it is. Reading is still safe; writing is not."""
        self.comm = comm.Dup() if comm and comm.size > 1 else None
        self.rank: int = self.comm.rank if self.comm else 0
        self.size: int = self.comm.size if self.comm else 1
        self.post = Post(self.comm)
        self.pools_ended = 0
        """How many times some of these ranks have stopped being dedicated servers."""
        self._deserters: dict[int, str] = {}
        self._guarded = False

    @classmethod
    def of(cls, comm: Any) -> "Group":
        """The group of `comm`, or of the world. It is made once, and freed along with it."""
        comm = world.find(comm)
        if comm is None or comm.size == 1:
            return cls(comm)
        world.abort_on_uncaught_exception()
        if (group := comm.Get_attr(_keyval())) is None:
            comm.Set_attr(_keyval(), group := cls(comm))
        return group

    @functools.cached_property
    def counters(self) -> Counters:
        return Counters(self.comm)

    def broadcast(self, value: Any, kind: Any) -> Any:
        """Rank 0's value."""
        if not self.comm:
            return value
        data = wire.encode(value) if self.rank == 0 else b""
        size = np.array([len(data)])
        self._finish(self.comm.Ibcast(size))
        buffer = bytearray(data if self.rank == 0 else int(size[0]))
        self.comm.Bcast(buffer)
        return value if self.rank == 0 else wire.decode(buffer, kind)

    def gather(self, data: bytes) -> list[bytes]:
        """Every rank's bytes on rank 0, and nothing on the others."""
        if not self.comm:
            return [data]
        sizes, size = np.zeros(self.size if self.rank == 0 else 0, np.int64), np.array([len(data)])
        self._finish(self.comm.Igather(size, sizes if self.rank == 0 else None))
        buffer = bytearray(int(sizes.sum()))
        self.comm.Gatherv(data, (buffer, sizes) if self.rank == 0 else None)
        ends = sizes.cumsum().tolist()
        return [bytes(buffer[end - n : end]) for end, n in zip(ends, sizes.tolist(), strict=True)]

    def scatter(self, parts: Sequence[bytes]) -> bytes | bytearray:
        """This rank's entry of rank 0's list."""
        if not self.comm:
            return parts[0]
        sizes, size = np.array([len(part) for part in parts], np.int64), np.zeros(1, np.int64)
        self._finish(self.comm.Iscatter(sizes if self.rank == 0 else None, size))
        buffer = bytearray(int(size[0]))
        self.comm.Scatterv((b"".join(parts), sizes) if self.rank == 0 else None, buffer)
        return buffer

    def decide(
        self, offer: Callable[[], Any], kind: Any, choose: Callable[[list[Any]], T], result: Any
    ) -> T:
        """Rank 0 chooses from every rank's offer. An error anywhere is raised everywhere."""
        if not self.comm:
            return choose([offer()])
        mine: Exception | None = None
        try:
            data = wire.encode((offer(), None))
        except Exception as error:
            mine, data = error, wire.encode((None, Failure.of(error)))
        offers = [wire.decode(d, tuple[kind | None, Failure | None]) for d in self.gather(data)]
        chosen, failure = None, None
        if failed := [(rank, f) for rank, (_, f) in enumerate(offers) if f is not None]:
            rank, first = failed[0]
            failure = Failure(first.kind, f"on rank {rank}: {first.message}")
        elif self.rank == 0:
            try:
                chosen = choose([value for value, _ in offers])
            except Exception as error:
                mine, failure = error, Failure.of(error)
        chosen, failure = self.broadcast((chosen, failure), tuple[result | None, Failure | None])
        if failure is not None:
            raise mine or failure.error()
        return chosen

    def desert(self, reason: str) -> None:
        """Tell every rank that this one was to be a dedicated server, and will not serve."""
        self.post.disturbed = True
        for rank in range(self.size):
            self.post.send(rank, self.pool_channel("deserters"), reason)

    def deserters(self) -> dict[int, str]:
        """The servers of the open pool that are known to have deserted it, and why."""
        self._deserters.update(self.post.collect(self.pool_channel("deserters"), str))
        return self._deserters

    def pool_channel(self, purpose: str) -> str:
        """A channel that no message from an earlier pool can reach."""
        return f"{purpose} {self.pools_ended}"

    def end_pool(self) -> None:
        self.pools_ended += 1
        self._deserters = {}

    def guard_exit(self) -> None:
        """MPI_Finalize waits for ever for a dead rank. Find out first, and abort instead."""
        if self.comm and not self._guarded:
            self._guarded = True
            parting.guard(self.comm)

    def addresses_in(self, other: "Group") -> list[int]:
        """Each of our ranks' number in `other`. Not collective."""
        return world.ranks_in(self.comm, other.comm) if self.comm else [other.rank]

    def _finish(self, request: Any) -> None:
        """Wait without burning the core that a server on this node may need."""
        self.post.wait(request.Test)

    def free(self) -> None:
        if "counters" in self.__dict__:
            self.counters.free()
        # Our duplicate is left alone if late messages could reach a communicator that reuses it.
        if self.post.disturbed:
            _retired.append(self)
        elif self.comm:
            self.comm.Free()


@functools.cache
def _keyval() -> int:
    def forget(comm: Any, key: int, group: Group) -> None:
        if comm != mpi().COMM_WORLD:  # that one goes in MPI_Finalize, which frees all
            group.free()

    return mpi().Comm.Create_keyval(delete_fn=forget)
