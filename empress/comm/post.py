"""Messages between ranks. No call here blocks, so a dead rank can hold up nobody."""

import collections
import os
import threading
import time
from collections.abc import Callable
from typing import Any

import msgspec

from empress.comm.world import mpi
from empress.core import wire

_SPIN_S = 300e-6
_LONGEST_NAP_S = 2e-3
_TRANSFER_NAP_S = 50e-6  # a large message moves only while both ends are calling MPI


class Post:
    """One rank's mailbox. Messages wait in named channels until somebody collects them."""

    def __init__(self, comm: Any) -> None:
        """`comm` is Empress's own duplicate, or None for a single process."""
        self.rank: int = comm.rank if comm else 0
        self.disturbed = False
        """Whether a transaction was cut short, so that messages may still be under way."""
        self._comm = comm
        self._lock = threading.Lock()
        self._channels: dict[str, list[tuple[int, msgspec.Raw]]] = collections.defaultdict(list)
        self._closed: set[str] = set()
        self._sending: list[tuple[Any, str, int, bytes]] = []
        self._receiving: list[tuple[Any, int, bytearray]] = []
        self._last_activity_s = 0.0

    def send(self, to: int, channel: str, message: Any) -> None:
        data = wire.encode((channel, message))
        with self._lock:
            if to == self.rank:
                self._deliver(to, data)
            else:
                self._sending.append((self._comm.Isend(data, to), channel, to, data))

    def collect(self, channel: str, kind: Any) -> list[tuple[int, Any]]:
        """The messages that have arrived on a channel, each with its sender."""
        with self._lock:
            if self._comm:
                self._progress()
            arrived = self._channels.pop(channel, ())
        return [(sender, wire.decode(body, kind)) for sender, body in arrived]

    def close(self, channel: str) -> None:
        """Drop whatever comes on this channel from now on."""
        with self._lock:
            self._closed.add(channel)
            self._channels.pop(channel, None)

    def unsent(self, channel: str) -> set[int]:
        """The ranks for which a message on this channel still needs our help to leave."""
        with self._lock:
            if self._sending:
                self._progress()
            return {to for _, name, to, _ in self._sending if name == channel}

    def wait(self, done: Callable[[], Any], timeout_s: float | None = None) -> bool:
        """Call `done` until it is true. A blocking receive would burn a core, and hide signals."""
        began_s = time.monotonic()
        while not done():
            now_s = time.monotonic()
            if timeout_s is not None and now_s - began_s >= timeout_s:
                return False
            idle_s = now_s - max(began_s, self._last_activity_s)
            if idle_s < _SPIN_S:
                os.sched_yield()
            elif (self._sending or self._receiving) and idle_s < 1:
                time.sleep(_TRANSFER_NAP_S)
            else:
                time.sleep(min(idle_s / 16, _LONGEST_NAP_S))
        return True

    def _progress(self) -> None:
        status = mpi().Status()
        while (found := self._comm.Improbe(status=status)) is not None:
            buffer = bytearray(status.Get_count())
            self._receiving.append((found.Irecv(buffer), status.source, buffer))
        pending, self._receiving = self._receiving, []
        for request, sender, buffer in pending:
            if request.Test():
                self._deliver(sender, buffer)
            else:
                self._receiving.append((request, sender, buffer))
        self._sending = [entry for entry in self._sending if not entry[0].Test()]

    def _deliver(self, sender: int, data: bytes | bytearray) -> None:
        channel, body = wire.decode(data, tuple[str, msgspec.Raw])
        self._last_activity_s = time.monotonic()
        if channel not in self._closed:
            self._channels[channel].append((sender, body))
