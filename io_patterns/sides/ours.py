"""Empress, through its public names. Tables are lazy, so each answer fetches its columns."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import empress
from io_patterns.harness.checks import Columns
from io_patterns.harness.figures import EMPRESS
from io_patterns.sides.format import Format, Job, Read, WriteStep, stored_by
from io_patterns.workload.fields import Block
from io_patterns.workload.grid import Array, Box

RUN = "run"


@contextlib.contextmanager
def writer(job: Job, *, with_tags: bool = True) -> Iterator[WriteStep]:
    shape = job.workload.grid.shape

    def write(step: int, blocks: Sequence[Block]) -> None:
        with run.step(step):
            for var, _, start, values, tags in blocks:
                chunk = empress.write(var, values, start, shape)
                for name, value in tags if with_tags else ():
                    empress.tag(name, value, on=chunk)

    with empress.create(job.path, RUN, comm=job.comm, servers=job.servers) as run:
        yield write


def open_run(path: Path) -> empress.Run:
    return empress.open(path)[RUN]


@contextlib.contextmanager
def reader(path: Path) -> Iterator[Read]:
    with open_run(path) as run:
        yield lambda step, variables, box: [run.read(var, step, box) for var in variables]


FORMAT = Format(EMPRESS, writer, stored_by(reader), is_parallel=True)
UNTAGGED = Format("no tags", functools.partial(writer, with_tags=False), FORMAT.stored, True)


def fetch(table: empress.Table, *names: str) -> Columns:
    return Columns([table[name] for name in names])


def chunks_above(path: Path, var: str, bound: float) -> Columns:
    """Open, and find the step and box of the chunks whose maximum passes the bound."""
    hits = open_run(path).chunks(var, "max > $x", params={"x": bound})
    return fetch(hits, "step", "start", "stop")


def cells_above(path: Path, var: str, bound: float) -> empress.Table:
    return open_run(path).find(f"{var} > $x", params={"x": bound})


class Catalog:
    def __init__(self, path: Path) -> None:
        self._run = open_run(path)

    def boxes(self, tag: str, step: int, var: str, box: Box) -> Columns:
        return fetch(self._run.tags(tag, var=var, box=box, steps=step), "start", "stop")

    def steps_with(self, tag: str, var: str) -> Columns:
        return fetch(self._run.steps(f"tag.{tag}", var=var), "step")

    def steps_above(self, var: str, bound: float) -> Columns:
        return fetch(self._run.steps("tag.max > $x", var=var, params={"x": bound}), "step")

    def notes(self, tag: str, part: str) -> Columns:
        hits = self._run.tags(tag, f"var like '%{part}%'")
        return fetch(hits, "step", "var", "start", "stop", "value")

    def read_hits(self, tag: str, step: int, var: str, box: Box) -> list[Array]:
        return list(self._run.chunks(var, f"tag.{tag}", box=box, steps=step).read())
