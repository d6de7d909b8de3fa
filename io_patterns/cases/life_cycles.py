"""Durable life-cycle transitions, from one process.

Each turn takes new items through four transitions. Every batch is checked against the net and
fsynced, and the time includes merging the journal and saving its checkpoints. Active Data reported
over 30,000 a second, on other hardware.
"""

import itertools
import statistics
from collections.abc import Iterator

from empress.live.cycles import LifeCycle, Net, Transition
from io_patterns.harness.bench import Bench
from io_patterns.harness.checks import WrongAnswerError
from io_patterns.harness.figures import EMPRESS, Figure, Target, at_least

_PLACES = ("created", "written", "read", "deleted")
_NET = Net("write once", [Transition(b, {a: 1}, {b: 1}) for a, b in itertools.pairwise(_PLACES)])
_BATCHES_OF_ITEMS = 4


def measure(bench: Bench) -> Iterator[Figure]:
    yield _publish(bench, 1000, at_least(60_000))
    yield _publish(bench, 1, None)


def _publish(bench: Bench, size: int, target: Target | None) -> Figure:
    folder = bench.folder / f"journal-{size}"
    cycle, serials = LifeCycle(folder, _NET), itertools.count()

    def publish() -> None:
        for _ in range(_BATCHES_OF_ITEMS):
            items = [f"item-{next(serials)}" for _ in range(size)]
            for transition in _NET.names:
                cycle.publish(transition, items)

    work = f"batches of {size:,}"
    timings = bench.take_turns(work, {EMPRESS: publish}, None, repeats=bench.many)
    if len(LifeCycle(folder).items("deleted")) != next(serials):
        raise WrongAnswerError("the journal has lost transitions")
    # The mean, since only some turns merge or save a checkpoint.
    rate = _BATCHES_OF_ITEMS * len(_NET.names) * size / statistics.mean(timings.samples_s[EMPRESS])
    return Figure(work, rate, "transitions/s", target, samples_s=timings.samples_s)
