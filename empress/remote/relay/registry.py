"""The source's side of a tree: relays report, and are told their parent. It connects to nobody."""

import asyncio
import itertools
import math
import time

import msgspec
from starlette.requests import Request
from starlette.routing import Route

from empress.core import wire
from empress.core.errors import UsageError
from empress.remote.door import Door, Reply
from empress.remote.link import Link
from empress.remote.messages import BINARY
from empress.remote.relay.membership import Membership, Report
from empress.remote.relay.optimiser import Manner
from empress.remote.relay.tree import Tree

_ROUND_S = 2.0
_PAUSE_PER_ROUND = 20  # so that a large tree takes a twentieth of the server's time at most
_MANNERS: tuple[Manner, ...] = "bottleneck", "opportunistic"


async def ping(request: Request) -> Reply:
    return Reply(BINARY, [])


class Registry:
    def __init__(self, door: Door) -> None:
        self._door = door
        self._members = Membership()
        self._manners = itertools.cycle(_MANNERS)
        self._next_round_s = 0.0
        self._round: asyncio.Task[None] | None = None
        self._moves = 0

    def routes(self) -> list[Route]:
        return [
            Route("/v1/ping", self._door.guarded(ping), methods=["GET"]),
            Route("/v1/relays", self._door.guarded(self._show), methods=["GET"]),
            Route("/v1/relays/report", self._door.guarded(self._report), methods=["POST"]),
        ]

    async def _show(self, request: Request) -> Reply:
        members = self._members
        members.expire(time.monotonic())
        goal = members.optimiser().goal
        shown = {
            "aims": members.aims,
            "cost": goal.cost.of(members.tree),
            "meets_constraints": not goal.excess(members.tree),
            "moves": self._moves,
            "parents": members.tree.parents,
        }
        return Reply("application/json", [msgspec.json.encode(shown)])

    async def _report(self, request: Request) -> Reply:
        report = wire.decode(await self._door.body(request), Report)
        Link.to(report.url, "unused")  # others will send the token there: loopback or TLS
        if not all(0 <= x < 1e15 for x in (*report.latencies_s.values(), *report.demand.values())):
            raise UsageError("a relay's measurements are finite numbers from 0")
        placement = self._members.hear(report, time.monotonic())
        if time.monotonic() >= self._next_round_s:
            self._next_round_s = math.inf
            self._round = asyncio.create_task(self._improve())
        return Reply(BINARY, [wire.encode(placement)])

    async def _improve(self) -> None:
        """On a copy, in a thread. The outcome is dropped if the tree has changed meanwhile."""
        began_s, live = time.monotonic(), self._members.tree
        before = dict(live.parents)
        tree = Tree(live.root, before)
        try:
            optimiser = self._members.optimiser()
            moves = await asyncio.to_thread(optimiser.round, tree, next(self._manners))
            if moves and live.parents == before:
                live.apply(tree.parents)
                self._moves += len(moves)
        finally:
            now_s = time.monotonic()
            self._next_round_s = now_s + max(_ROUND_S, _PAUSE_PER_ROUND * (now_s - began_s))
