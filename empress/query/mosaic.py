"""One variable's chunks at one step, arranged so that a few NumPy calls cut a box from them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from empress.core.box import Box
from empress.core.columns import Array
from empress.core.overlap import Boxes
from empress.core.table import Table
from empress.query.read import Location

MOSAIC_CHUNKS = 4096
"""Up to so many, a mosaic of all chunks serves many reads. Beyond, each read makes its own."""

CUTS_AT_ONCE = 4096


class Cut(NamedTuple):
    """The part of a chunk that lies in a box. Its bytes lie from `first` to `end`, by `strides`."""

    row: int
    first: int
    end: int
    extent: list[int]
    strides: list[int]
    target: tuple[slice, ...]  # in the box


class Mosaic:
    def __init__(self, chunks: Table, ndim: int, itemsize: int) -> None:
        self.chunks = chunks
        self.ndim = ndim
        start, size = (chunks[name].reshape(len(chunks), ndim) for name in ("start", "size"))
        self.boxes = Boxes(start, start + size)
        # With the stops negated, one comparison and one maximum serve both ends of every axis.
        edges = np.concatenate([start, ~self.boxes.stop], axis=1)
        self._edges_by_axis = np.ascontiguousarray(edges.T)
        after, before = size[:, ::-1].cumprod(axis=1)[:, ::-1], size.cumprod(axis=1)
        strides = np.where(chunks["order"][:, None], before, after) // size * itemsize
        # The address that index zero would have. It may wrap around; its sums wrap back.
        base = chunks["offset"] - np.vecdot(start, strides)
        beyond = base + itemsize - strides.sum(axis=1)  # the same, for ends from stops
        self._numbers = np.column_stack([edges, strides, base, beyond])
        self.sizes: list[list[int]] = size.tolist()
        self.sources: list[str] = chunks.values("source")
        self.has_one_source = chunks["source"].strides[0] == 0
        self.is_plain: list[bool] = ((chunks["codec"] | chunks["mask_offset"]) == 0).tolist()
        self.has_masks = bool(chunks["mask_offset"].any())

    def crossed(self, box: Box) -> Array:
        """The rows of the chunks that share a cell with `box`."""
        if not box.size:
            return np.empty(0, np.int64)
        limits = np.array([*box.stop, *[~first for first in box.start]], np.int64)
        return np.logical_and.reduce(self._edges_by_axis < limits[:, None]).nonzero()[0]

    def cuts(self, rows: Array, box: Box) -> Iterator[list[Any]]:
        """The cuts of some rows, as plain tuples, a bounded number at a time."""
        ndim = self.ndim
        floor = np.array([*box.start, *[~last for last in box.stop]], np.int64)
        for at in range(0, len(rows), CUTS_AT_ONCE):
            some = rows[at : at + CUTS_AT_ONCE]
            numbers = self._numbers.take(some, 0)
            edges = np.maximum(numbers[:, : 2 * ndim], floor)
            low, high, strides = edges[:, :ndim], ~edges[:, ndim:], numbers[:, 2 * ndim : -2]
            first, corner = np.vecdot(low, strides) + numbers[:, -2], floor[:ndim]
            end = np.vecdot(high, strides) + numbers[:, -1]
            slices = map(slice, (low - corner).ravel().tolist(), (high - corner).ravel().tolist())
            targets = zip(*[slices] * ndim, strict=True) if ndim else [...]
            lists = map(np.ndarray.tolist, (some, first, end, high - low, strides))
            yield list(zip(*lists, targets, strict=True))

    def location(self, row: int) -> Location:
        return Location(*(self.chunks.values(name)[row] for name in Location._fields))
