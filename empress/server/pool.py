"""Dedicated servers: ranks that do nothing but serve, for any number of runs."""

from typing import Any, Self

from msgspec import Struct

from empress.comm.group import Group
from empress.comm.world import communicator, mpi
from empress.core.errors import UsageError
from empress.server.desk import ANSWERS, DESK, Ask, Desk
from empress.server.member import Member
from empress.server.plan import Plan
from empress.storage.state import RunState


class Attach(Struct, tag=True):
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
        self.group.decide(lambda: self._checked_count(), int, _same_count, int)
        self.servers = list(range(self.group.size - self._count, self.group.size))
        serves = self.group.rank in self.servers
        self.comm = self._whole.Split(mpi().UNDEFINED if serves else 0, self.group.rank) or None
        self._ending = self._whole.Dup()
        self.group.guard_exit()
        self.is_open = True
        return self

    def _checked_count(self) -> int:
        if not isinstance(self._count, int) or not 0 < self._count < self.group.size:
            raise UsageError(
                f"cannot set {self._count!r} of {self.group.size} ranks aside as servers: "
                "there must be at least one server, and at least one rank to compute"
            )
        return self._count

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self.is_open = False
        if error is not None and self.comm is None:
            return
        everyone_is_done = self._ending.Ibarrier()
        if self.comm is None:
            self._serve(everyone_is_done)
        elif error is None:
            self.group.post.wait(everyone_is_done.Test, self.group.exit_patience_s)
        if not everyone_is_done:  # a request is false once it has completed
            self._ending.Free()

    def _serve(self, everyone_is_done: Any) -> None:
        post, desk = self.group.post, Desk()
        members: list[Member] = []

        def work() -> bool:
            for sender, request in post.collect(DESK, Attach | Ask):
                if isinstance(request, Attach):
                    members.append(Member(self.group, request.plan, request.state))
                else:
                    post.send(sender, ANSWERS, desk.answer(request))
            for member in [member for member in members if member.serve()]:
                member.leave()
                members.remove(member)
            return everyone_is_done.Test()

        post.wait(work)


def _same_count(counts: list[int]) -> int:
    if len(set(counts)) > 1:
        raise UsageError(f"ranks ask for different numbers of servers: {sorted(set(counts))}")
    return counts[0]
