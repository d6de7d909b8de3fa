"""What a library must offer in order to be timed."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from mpi4py import MPI

from io_patterns.harness.checks import Answer
from io_patterns.workload.fields import Block, Workload
from io_patterns.workload.grid import Array, Box, box_of

WriteStep: TypeAlias = Callable[[int, Sequence[Block]], None]
"""Returns once this rank's blocks of the step are durable."""

Read: TypeAlias = Callable[[int, Sequence[str], Box], list[Array]]
"""One box of several variables at a step, in new arrays."""

Reader: TypeAlias = Callable[[Path], AbstractContextManager[Read]]
Stored: TypeAlias = Callable[[Path, int, Sequence[Block]], Iterable[Array]]


class Job(NamedTuple):
    path: Path
    workload: Workload
    comm: MPI.Intracomm
    servers: int = 1


@dataclass(frozen=True)
class Format:
    name: str
    writer: Callable[[Job], AbstractContextManager[WriteStep]]
    stored: Stored  # what the files hold in the place of these blocks
    is_parallel: bool  # whether several ranks can write to one path


class Catalog(Protocol):
    """The tag queries. A box in an answer is its start and its stop."""

    def boxes(self, tag: str, step: int, var: str, box: Box) -> Answer:
        """The tag's boxes that overlap this one."""

    def steps_with(self, tag: str, var: str) -> Answer:
        """The steps at which the variable has the tag."""

    def steps_above(self, var: str, bound: float) -> Answer:
        """The steps at which one of the variable's "max" tags passes the bound."""

    def notes(self, tag: str, part: str) -> Answer:
        """The step, variable, box and text of the tag, where a variable's name has this part."""


def stored_by(reader: Reader) -> Stored:
    """Read blocks back by cutting them from one box around those of each variable."""

    def stored(path: Path, step: int, blocks: Sequence[Block]) -> Iterator[Array]:
        with reader(path) as read:
            for var, group in itertools.groupby(blocks, lambda block: block.var):
                boxes = np.array([(block.start, block.stop) for block in group])
                low, high = boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)
                [around] = read(step, [var], box_of(low.tolist(), high.tolist()))
                yield from (around[box_of(*box)] for box in (boxes - low).tolist())

    return stored
