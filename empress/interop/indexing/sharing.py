"""Measuring several steps at once: each rank reads one stretch of their slabs."""

import concurrent.futures
import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from empress.client import foreign
from empress.client.foreign import Cells, Measured
from empress.core.columns import Array
from empress.core.errors import DamagedError, EmpressError, Failure
from empress.storage import threads
from empress.storage.foreign import Field, ForeignSource, Indexed
from empress.storage.foreignreader import ForeignFile


class _Task(NamedTuple):
    step: int  # its position in the round
    var: str
    slab: Cells
    size_bytes: int


def field_bytes(field: Field) -> int:
    return int(np.prod(field.variable_shape)) * np.dtype(field.stored).itemsize


class Share:
    """One rank's part of a round. After `measure`, `failure` has the first step that is unsound."""

    def __init__(self, steps: Sequence[Indexed], rank: int, ranks: int) -> None:
        self.measured: list[dict[str, list[Measured]]] = [{} for _ in steps]
        self.failure: tuple[int, Failure] | None = None
        self._steps = steps
        self._reading = 0
        tasks = list(self._all_tasks())
        total_bytes = sum(task.size_bytes for task in tasks)
        ends = itertools.accumulate(task.size_bytes for task in tasks)
        self._tasks = [
            task
            for task, end in zip(tasks, ends, strict=True)
            if (end - task.size_bytes // 2 - 1) * ranks // total_bytes == rank
        ]

    def _all_tasks(self) -> Iterator[_Task]:
        """A dataset's records follow each other, for they may share storage chunks."""
        for _, own in itertools.groupby(enumerate(self._steps), lambda pair: pair[1].files[0]):
            fields = [(var, n, f) for n, indexed in own for var, f in indexed.fields.items()]
            for var, step, field in sorted(fields, key=lambda entry: entry[:2]):
                itemsize = np.dtype(field.stored).itemsize
                for slab in foreign.slabs(field):
                    yield _Task(step, var, slab, foreign.cell_count(slab) * itemsize)

    def measure(self, dtypes: Mapping[str, str], advance: Callable[[Indexed, int], None]) -> None:
        """Threads take turns at reading, so the disk works while the others measure."""
        reads, turn, stop = enumerate(self._reads()), threading.Lock(), threading.Event()
        results: dict[int, Measured] = {}
        count = max(1, threads.count() - 1)  # beside this one

        def work() -> None:
            while not stop.is_set():
                with turn:
                    if (read := next(reads, None)) is None:
                        return
                    position, (task, file, stored) = read
                    advance(self._steps[task.step], task.size_bytes)
                results[position] = foreign.measure_slab(file, task.slab, stored, dtypes[task.var])
                del read, stored

        try:
            with concurrent.futures.ThreadPoolExecutor(count) as pool:
                try:
                    helpers: list[concurrent.futures.Future[None]] = []
                    with contextlib.suppress(RuntimeError):  # no more threads can start
                        while len(helpers) < count:
                            helpers.append(pool.submit(work))
                    work()
                    for helper in helpers:
                        helper.result()
                except BaseException:
                    stop.set()
                    raise
        except EmpressError as error:
            files = [indexed.files[0] for indexed in self._steps]
            self.failure = files.index(files[self._reading]), Failure.of(error)
        for position, found in sorted(results.items()):
            task = self._tasks[position]
            self.measured[task.step].setdefault(task.var, []).append(found)

    def _reads(self) -> Iterator[tuple[_Task, ForeignFile, Array]]:
        for _, group in itertools.groupby(
            self._tasks, lambda t: (self._steps[t.step].files[0], t.var, self._field(t).dataset)
        ):
            tasks = list(group)
            self._reading, field = tasks[0].step, self._field(tasks[0])
            files = tuple(self._steps[self._reading].files[n] for n in field.files)
            source = ForeignSource(files, replace(field, record=0))
            with contextlib.closing(ForeignFile(source)) as file, file.reading_ahead() as stored:
                for task in tasks:
                    yield task, file, stored(task.slab, self._field(task).record)
            if not all(each.check() for each in files):
                raise DamagedError(
                    f"{file.path} changed while it was being indexed; --watch waits for its writer"
                )

    def _field(self, task: _Task) -> Field:
        return self._steps[task.step].fields[task.var]
