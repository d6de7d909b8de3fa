"""Running code when transitions are published: in order, and at least once.

A subscription reads the journal from a cursor, which it saves only after its handler has returned.
An event whose handler raises is set aside, with the later events of the same item behind it, and
the cursor moves on. What is set aside is saved with the cursor, so a crash loses neither.
"""

import logging
import math
import time
from collections.abc import Callable, Iterable

import msgspec

from empress.core.errors import UsageError, describe, unknown
from empress.core.table import Table
from empress.live.cycles.batches import Event, decode_batch
from empress.live.cycles.cycle import LifeCycle

FAILURE_COLUMNS = ("handler", "item", "seq", "transition", "attempts", "waiting", "error")

_log = logging.getLogger("empress")

_SAVE_EVERY_S = 0.5
_MAX_RETRY_S = 300.0
_MAX_NAME = 60


class _Stuck(msgspec.Struct):
    """One item's events, of which the first has failed."""

    events: list[Event]
    attempts: int = 0
    error: str = ""


class _Progress(msgspec.Struct):
    batch: int = 0  # read to its end
    seq: int = 0
    stuck: dict[str, _Stuck] = {}


class Subscription:
    """Calls `handler(event)` for some transitions of any item, or for those of one `item`.

    Its `name` keeps its place across restarts; a new name begins with the journal's first event.
    A failed call is tried again after `retry_s`, and then at doubling intervals, for ever.
    """

    def __init__(
        self,
        cycle: LifeCycle,
        name: str,
        handler: Callable[[Event], object],
        *,
        transition: str | Iterable[str] | None = None,
        item: str | None = None,
        retry_s: float = 1.0,
    ) -> None:
        if not isinstance(name, str) or not 0 < len(name.encode()) <= _MAX_NAME:
            raise UsageError(f"a subscription's name is a text of 1 to {_MAX_NAME} bytes: {name!r}")
        if not callable(handler):
            raise UsageError(f"a handler is a function of one event, not {handler!r}")
        given = [transition] if isinstance(transition, str) else transition
        self._transitions = set(cycle.net.names if given is None else given)
        for slip in self._transitions.difference(cycle.net.names):
            raise unknown("transition", slip, cycle.net.names, f'the net "{cycle.net.name}"')
        self.name = name
        self._cycle, self._handler, self._item, self._retry_s = cycle, handler, item, retry_s
        self._progress = _saved(cycle, name)
        self._due_s: dict[str, float] = {}
        self._saved_s, self._is_saved = time.monotonic(), True

    def poll(self) -> int:
        """Handle what is new and what is due again. Returns the number of calls that succeeded."""
        self._cycle.refresh()
        progress, handled = self._progress, 0
        try:
            for item in list(progress.stuck):
                if self._due_s.get(item, -math.inf) <= time.monotonic():
                    handled += self._retry(item)
            for number, data in self._cycle.journal.read(progress.batch):
                for event in decode_batch(data).events():
                    if event.seq > progress.seq:
                        handled += self._offer(event)
                        progress.seq = event.seq
                        self._advanced()
                progress.batch = number
        finally:
            self._save()
        return handled

    def run(self, until: Callable[[], bool] = lambda: False, *, poll_s: float = 0.05) -> None:
        """Poll until told to stop. File notifications would miss writes from other nodes."""
        while True:
            is_last = until()
            handled = self.poll()
            if is_last:
                return
            if not handled:
                time.sleep(poll_s)

    def _offer(self, event: Event) -> bool:
        if event.transition not in self._transitions or self._item not in (None, event.item):
            return False
        if stuck := self._progress.stuck.get(event.item):
            stuck.events.append(event)
            return False
        return self._call(event)

    def _retry(self, item: str) -> int:
        stuck, handled = self._progress.stuck[item], 0
        while stuck.events and self._call(stuck.events[0]):
            del stuck.events[0]
            stuck.attempts, handled = 0, handled + 1
            if not stuck.events:
                del self._progress.stuck[item]
                self._due_s.pop(item, None)
            self._advanced()
        return handled

    def _call(self, event: Event) -> bool:
        try:
            self._handler(event)
        except Exception as error:
            stuck = self._progress.stuck.setdefault(event.item, _Stuck([event]))
            delay_s = min(_MAX_RETRY_S, self._retry_s * 2 ** min(stuck.attempts, 32))
            stuck.attempts, stuck.error = stuck.attempts + 1, describe(error)
            self._due_s[event.item], self._is_saved = time.monotonic() + delay_s, False
            _log.warning(
                'handler "%s" failed on %s of "%s" (attempt %d; again in %g s): %s',
                *(self.name, event.transition, event.item, stuck.attempts, delay_s, stuck.error),
                exc_info=stuck.attempts == 1,
            )
            return False
        return True

    def _advanced(self) -> None:
        self._is_saved = False
        if time.monotonic() - self._saved_s > _SAVE_EVERY_S:
            self._save()

    def _save(self) -> None:
        if not self._is_saved:
            self._cycle.journal.save_cursor(self.name, msgspec.msgpack.encode(self._progress))
            self._saved_s, self._is_saved = time.monotonic(), True


def failures(cycle: LifeCycle) -> Table:
    """Each event that a handler, in any process, has yet to get past. `waiting` counts it too."""
    rows = [
        (name, item, s.events[0].seq, s.events[0].transition, s.attempts, len(s.events), s.error)
        for name in cycle.journal.cursor_names()
        for item, s in _saved(cycle, name).stuck.items()
    ]
    return Table.of_rows(FAILURE_COLUMNS, rows)


def _saved(cycle: LifeCycle, name: str) -> _Progress:
    data = cycle.journal.cursor(name)
    return _Progress() if data is None else msgspec.msgpack.decode(data, type=_Progress)
