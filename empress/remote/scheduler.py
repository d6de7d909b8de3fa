"""Whose turn it is. Premium requests go ahead of commodity ones, which never starve."""

import asyncio
import collections
import contextlib
from collections.abc import AsyncIterator

_PREMIUM_STREAK = 4  # then a waiting commodity request has its turn


class Scheduler:
    """Commodity requests never fill the last slot, so a lone query finds one free."""

    def __init__(self, slots: int, *, premium_first: bool = True) -> None:
        self._slots = slots
        self._premium_first = premium_first
        self._running = {True: 0, False: 0}
        self._waiting: dict[bool, collections.deque[asyncio.Future[None]]]
        self._waiting = {True: collections.deque(), False: collections.deque()}
        self._streak = 0

    @contextlib.asynccontextmanager
    async def turn(self, *, premium: bool) -> AsyncIterator[None]:
        premium = premium or not self._premium_first
        ticket = asyncio.get_running_loop().create_future()
        self._waiting[premium].append(ticket)
        try:
            self._admit()
            await ticket
            yield
        finally:
            if ticket.done() and not ticket.cancelled():
                self._running[premium] -= 1
            ticket.cancel()
            self._admit()

    def _admit(self) -> None:
        while sum(self._running.values()) < self._slots and (premium := self._next()) is not None:
            ticket = self._waiting[premium].popleft()
            if not ticket.cancelled():
                self._running[premium] += 1
                self._streak = self._streak + 1 if premium else 0
                ticket.set_result(None)

    def _next(self) -> bool | None:
        has_room = self._running[False] < max(1, self._slots - 1)
        commodity_can = has_room and bool(self._waiting[False])
        if self._waiting[True] and not (commodity_can and self._streak >= _PREMIUM_STREAK):
            return True
        return False if commodity_can else None
