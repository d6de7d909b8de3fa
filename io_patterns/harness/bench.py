"""What a case is given, and the one loop in which sides take turns."""

import contextlib
import gc
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from mpi4py import MPI

from io_patterns.harness.figures import Timings
from io_patterns.options import Options, Size

T = TypeVar("T")


@dataclass(frozen=True)
class Bench:
    options: Options
    comm: MPI.Intracomm
    folder: Path
    say: Callable[[str], Any]

    @property
    def size(self) -> Size:
        return self.options.size

    @property
    def seed(self) -> int:
        return self.options.seed

    @property
    def many(self) -> int:
        """The number of turns for an operation that is quick."""
        return 10 * self.size.repeats

    def servers_for(self, clients: int) -> int:
        return -(-clients // self.options.ratio)

    def take_turns(
        self,
        work: str,
        sides: Mapping[str, Callable[[], T]],
        check: Callable[[str, T], None] | None,
        *,
        before: Callable[[str], None] | None = None,
        repeats: int | None = None,
    ) -> Timings:
        """Time each side in turn, after a round of warming up. Collective.

        Another side goes first in each round, and a turn lasts as long as its slowest rank.
        `before` and `check` are not timed. Without `check`, the caller reads back what was written.
        """
        self.say(work)
        names = list(sides)
        samples_s: dict[str, list[float]] = {name: [] for name in names}
        for turn in range(1 + (repeats or self.size.repeats)):
            lead = turn % len(names)
            for name in names[lead:] + names[:lead]:
                if before:
                    before(name)
                answer, took_s = self._timed(sides[name])
                if check:
                    check(name, answer)
                del answer
                if turn:
                    samples_s[name].append(took_s)
        return Timings(work, samples_s)

    def _timed(self, act: Callable[[], T]) -> tuple[T, float]:
        with collecting_only_new_objects():
            self.comm.Barrier()
            began_s = time.perf_counter()
            answer = act()
            took_s = time.perf_counter() - began_s
        return answer, self.comm.allreduce(took_s, MPI.MAX)


@contextlib.contextmanager
def collecting_only_new_objects() -> Iterator[None]:
    """A side pays for the garbage collection of its own objects, and not of the workload's."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
