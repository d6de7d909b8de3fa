"""h5py's low-level calls, with a dataset for each block and its tags as attributes."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5p, h5s

from io_patterns.harness.checks import Row
from io_patterns.harness.files import sync
from io_patterns.sides.format import Format, Job, WriteStep
from io_patterns.sides.hdf5_shared import NAME, space_of, type_of
from io_patterns.workload.fields import Block
from io_patterns.workload.grid import Array, Box, corners

ATTRIBUTES = "HDF5 attributes"


def _name(box: Sequence[int]) -> bytes:
    """A dataset is named by its start and stop, so a scan need not open it to learn them."""
    return b"%d %d %d %d %d %d" % tuple(box)


@contextlib.contextmanager
def writer(job: Job, *, with_tags: bool = False) -> Iterator[WriteStep]:
    kind, settings = type_of(job.workload.dtype), h5p.create(h5p.DATASET_CREATE)
    settings.set_obj_track_times(False)

    def write(step: int, blocks: Sequence[Block]) -> None:
        groups = {var: file.create_group(f"{step}/{var}").id for var in job.workload.variables}
        for block in blocks:
            name, space = _name(block.start + block.stop), space_of(block.values.shape)
            dataset = h5d.create(groups[block.var], name, kind, space, settings)
            dataset.write(h5s.ALL, h5s.ALL, block.values, kind)
            for tag, value in block.tags if with_tags else ():
                array = np.array(value.encode() if isinstance(value, str) else value)
                attribute = h5a.create(
                    dataset, tag.encode(), type_of(array.dtype), space_of(array.shape)
                )
                attribute.write(array)
        file.flush()
        sync(job.path)

    with h5py.File(job.path, "w", libver="latest") as file:
        yield write


@contextlib.contextmanager
def opened(path: Path) -> Iterator["Catalog"]:
    with h5py.File(path, locking=False) as file:
        yield Catalog(file)


class Catalog:
    """Answers by scanning the attributes of every dataset that could match."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._steps = sorted(map(int, self._file))

    def boxes(self, tag: str, step: int, var: str, box: Box) -> list[Row]:
        (x0, y0, z0), (x1, y1, z1) = corners(box)
        group, wanted = self._group(step, var), tag.encode()
        return [
            (a, b, c, d, e, f)
            for name, (a, b, c, d, e, f) in self._blocks(group)
            if a < x1 and b < y1 and c < z1 and d > x0 and e > y0 and f > z0
            if h5a.exists(group, wanted, obj_name=name)
        ]

    def steps_with(self, tag: str, var: str) -> list[Row]:
        return [(step,) for step in self._steps if any(self._values(tag, step, var))]

    def steps_above(self, var: str, bound: float) -> list[Row]:
        return [
            (step,)
            for step in self._steps
            if any(value > bound for _, value in self._values("max", step, var))
        ]

    def notes(self, tag: str, part: str) -> list[Row]:
        return [
            (step, var, *box, text.decode())
            for step in self._steps
            for var in self._file[str(step)]
            if part in var
            for box, text in self._values(tag, step, var)
        ]

    def read(self, step: int, var: str, boxes: Sequence[Row], dtype: Any) -> Iterator[Array]:
        group, kind = self._group(step, var), type_of(dtype)
        for box in boxes:
            values = np.empty((box[3] - box[0], box[4] - box[1], box[5] - box[2]), dtype)
            h5d.open(group, _name(box)).read(h5s.ALL, h5s.ALL, values, kind)
            yield values

    def _group(self, step: int, var: str) -> Any:
        return h5g.open(self._file.id, f"{step}/{var}".encode())

    @staticmethod
    def _blocks(group: Any) -> Iterator[tuple[bytes, Row]]:
        names: list[bytes] = []
        group.links.iterate(names.append, order=h5py.h5.ITER_NATIVE)
        return ((name, tuple(map(int, name.split()))) for name in names)

    def _values(self, tag: str, step: int, var: str) -> Iterator[tuple[Row, Any]]:
        group, wanted = self._group(step, var), tag.encode()
        for name, box in self._blocks(group):
            if h5a.exists(group, wanted, obj_name=name):
                attribute = h5a.open(group, wanted, obj_name=name)
                attribute.read(value := np.empty((), attribute.dtype))
                yield box, value.item()


def _stored(path: Path, step: int, blocks: Sequence[Block]) -> Iterator[Array]:
    with opened(path) as catalog:
        for var in dict.fromkeys(block.var for block in blocks):
            boxes = [block.start + block.stop for block in blocks if block.var == var]
            yield from catalog.read(step, var, boxes, blocks[0].values.dtype)


FORMAT = Format(f"{NAME}: a dataset a block", writer, _stored, is_parallel=False)
