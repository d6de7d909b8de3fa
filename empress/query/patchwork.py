"""Copying the pieces of a stitched variable into an array.

They are many and small, and lie in many files, so each file is visited once and read in few calls.
"""

import itertools
import operator
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from empress.core.box import Box
from empress.core.columns import Array
from empress.core.table import Table
from empress.query.gather import gather
from empress.query.mosaic import Mosaic
from empress.query.read import SLAB_BYTES, Location
from empress.query.route import Route
from empress.storage import threads
from empress.storage.datareader import DataFile, OpenFiles, Source

_THIN_BYTES = 2**17  # beyond so many needless bytes, a map is cheaper than a read


def is_patchwork(table: Table) -> bool:
    """Whether a table holds the pieces of a stitched variable, and not whole chunks."""
    return "origin" in table


class Patchwork:
    """The plan for one box. Each piece meets it, and together they cover it, the newest on top."""

    def __init__(self, pieces: Table, box: Box, itemsize: int, step: int) -> None:
        self.chunks = pieces
        self._step = step
        corner = np.array(box.start, np.int64)
        self._low = low = np.maximum(pieces["start"], corner)
        self._high = high = np.minimum(pieces["stop"], np.array(box.stop, np.int64))
        slices = map(slice, (low - corner).ravel().tolist(), (high - corner).ravel().tolist())
        targets = zip(*[slices] * len(corner), strict=True) if box.start else [...] * len(pieces)
        size, extent = pieces["size"], high - low
        after, before = size[:, ::-1].cumprod(axis=1)[:, ::-1], size.cumprod(axis=1)
        strides = np.where(pieces["order"][:, None], before, after) // size * itemsize
        firsts = pieces["offset"] + ((low - pieces["origin"]) * strides).sum(axis=1)
        spans = ((extent - 1) * strides).sum(axis=1) + itemsize
        needless = spans - extent.prod(axis=1) * itemsize
        is_simple = (pieces["codec"] == 0) & (spans <= SLAB_BYTES) & (needless <= _THIN_BYTES)
        is_flat = (needless == 0) & (pieces["order"] == 0)
        is_whole = (extent == size).all(axis=1)
        numbers = firsts, spans, extent, strides, is_simple, is_flat, is_whole, pieces["checksum"]
        origins = zip(pieces.values("commit"), pieces.values("source"), strict=True)
        cuts = sorted(zip(origins, itertools.count(), targets, *(a.tolist() for a in numbers)))
        self._by_file: list[tuple[Source | None, list[Any]]] = [
            (Source.parse(source) if source else None, list(own))
            for (_, source), own in itertools.groupby(cuts, operator.itemgetter(0))
        ]

    def __len__(self) -> int:
        return len(self.chunks)

    def paint(self, out: Array, files: OpenFiles) -> None:
        scratch = threads.scratch(SLAB_BYTES)
        for source, cuts in self._by_file:
            if source is None:
                for _, row, target, *_ in cuts:
                    out[target] = self.chunks["fill"][row]
                continue
            with DataFile(source) as file:
                for _, row, target, first, span, shape, strides, simple, flat, whole, check in cuts:
                    part = out[target]
                    if not simple:
                        self._gather(row, part, files)
                        continue
                    landing: Any = part if flat and part.flags.c_contiguous else scratch[:span]
                    file.read_into(landing, first)
                    if whole and xxh3_64_intdigest(landing) != check:
                        block = self._block(row)[0]
                        raise Location(*map(block.__getitem__, Location._fields)).corrupt(file)
                    if landing is not part:
                        part[...] = np.ndarray(shape, out.dtype, scratch, 0, strides)

    def _gather(self, row: int, part: Array, files: OpenFiles) -> None:
        """A piece that is large, thin or compressed: the ordinary read knows best."""
        box = Box(self._low[row].tolist(), self._high[row].tolist())
        mosaic = Mosaic(self._block(row), part.ndim, part.itemsize)
        gather(Route(mosaic, box), part, None, "", files)

    def _block(self, row: int) -> Table:
        """The chunk that a piece was cut from."""
        own = {name: self.chunks[name][row : row + 1] for name in self.chunks.columns}
        return Table.of(own | {"start": own["origin"], "step": np.array([self._step])})
