"""Dedicated servers: ranks that do nothing but serve, for any number of runs."""

import numbers
from typing import Any, Self

from msgspec import Struct

from empress.comm import parting, world
from empress.comm.group import Group
from empress.comm.world import communicator, mpi
from empress.core.errors import UsageError, describe
from empress.server.desk import ANSWERS, DESK, Ask, Desk
from empress.server.member import MAX_REASON, Member
from empress.server.plan import Plan
from empress.storage.state import RunState

ATTACHING = "attaching"
"""The channel on which servers hear of new jobs."""


class Attach(Struct):
    """Take part in this job's transactions."""

    plan: Plan
    state: RunState


class Pool:
    """What `empress.dedicated_servers` returns. Entering and leaving it are collective.

    `comm` holds the ranks that compute. It is None on the servers, which serve when they reach
    the end of the `with` block, until all other ranks have reached it too.
    """

    def __init__(self, comm: Any, count: int) -> None:
        self.comm: Any = None
        self.is_open = False
        self._whole = communicator(comm)
        self._count = count

    def __enter__(self) -> Self:
        self.group = Group.of(self._whole)
        count = self.group.decide(self._checked_count, int, _same_count, int)
        self.servers = list(range(self.group.size - count, self.group.size))
        serves = self.group.rank in self.servers
        self.comm = self._whole.Split(mpi().UNDEFINED if serves else 0, self.group.rank) or None
        self._ending = self._whole.Dup()
        self.group.guard_exit()
        self.is_open = True
        return self

    def _checked_count(self) -> int:
        if not isinstance(self._count, numbers.Integral) or not 0 < self._count < self.group.size:
            raise UsageError(
                f"cannot set {self._count!r} of {self.group.size} ranks aside as servers: "
                "there must be at least one server, and at least one rank to compute"
            )
        return int(self._count)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self.is_open = False
        everyone_is_done = self._ending.Ibarrier()
        try:
            if error is not None and (world.is_failure(error) or world.is_exiting(error)):
                world.abort_if_exiting(error)
                if self.comm is None:
                    cause = describe(error)[:MAX_REASON]
                    self.group.desert(
                        f"the dedicated server on rank {self.group.rank} raised {cause}"
                    )
            elif self.comm is None:
                self._serve(everyone_is_done)
            else:
                self.group.post.wait(everyone_is_done.Test, parting.patience_s())
        finally:
            self.group.end_pool()
        if not everyone_is_done:  # a request is false once it has completed
            self._ending.Free()

    def _serve(self, everyone_is_done: Any) -> None:
        post, desk = self.group.post, Desk()
        members: list[Member] = []

        def work() -> bool:
            for _, job in post.collect(self.group.pool_channel(ATTACHING), Attach):
                members.append(Member(self.group, job.plan, job.state))
            for sender, ask in post.collect(self.group.pool_channel(DESK), Ask):
                post.send(sender, ANSWERS, desk.answer(ask))
            for member in [member for member in members if member.serve()]:
                member.leave()
                members.remove(member)
            return everyone_is_done.Test()

        post.wait(work)


def _same_count(counts: list[int]) -> int:
    if len(set(counts)) > 1:
        raise UsageError(f"ranks ask for different numbers of servers: {sorted(set(counts))}")
    return counts[0]
