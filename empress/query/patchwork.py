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
from empress.query import threads
from empress.query.gather import gather
from empress.query.mosaic import Mosaic
from empress.query.read import SLAB_BYTES, Location
from empress.storage.datareader import DataFile, OpenFiles, Source

_THIN_BYTES = 2**17  # beyond so many needless bytes, a map is cheaper than a read


def is_patchwork(table: Table) -> bool:
    """Whether a table holds the pieces of a stitched variable, and not whole chunks."""
    return "origin" in table


def paint(pieces: Table, box: Box, out: Array, files: OpenFiles, step: int) -> None:
    """Fill `out` with `box`. Each of the `pieces` meets it, and together they cover it."""
    if not out.size:
        return
    corner = np.array(box.start, np.int64)
    low = np.maximum(pieces["start"], corner)
    extent = np.minimum(pieces["stop"], np.array(box.stop, np.int64)) - low
    slices = map(slice, (low - corner).ravel().tolist(), (low - corner + extent).ravel().tolist())
    targets: list[Any] = list(zip(*[slices] * out.ndim, strict=True)) or [...] * len(pieces)
    size = pieces["size"]
    after, before = size[:, ::-1].cumprod(axis=1)[:, ::-1], size.cumprod(axis=1)
    strides = np.where(pieces["order"][:, None], before, after) // size * out.itemsize
    firsts = pieces["offset"] + ((low - pieces["origin"]) * strides).sum(axis=1)
    spans = ((extent - 1) * strides).sum(axis=1) + out.itemsize
    is_simple = (pieces["codec"] == 0) & (spans <= SLAB_BYTES)
    is_simple &= spans - extent.prod(axis=1) * out.itemsize <= _THIN_BYTES
    is_whole = (extent == size).all(axis=1)
    numbers = (firsts, spans, extent, strides, is_simple, is_whole, pieces["checksum"])
    cuts = zip(pieces.values("source"), itertools.count(), *(a.tolist() for a in numbers))
    landing, hard = threads.scratch(SLAB_BYTES), []
    for source, own in itertools.groupby(sorted(cuts), operator.itemgetter(0)):
        if not source:
            for cut in own:
                out[targets[cut[1]]] = pieces["fill"][0]
            continue
        with DataFile(Source.parse(source)) as file:
            for _, row, first, span, shape, steps, simple, whole, checksum in own:
                if not simple:
                    hard.append(row)
                    continue
                file.read_into(data := landing[:span], first)
                if whole and xxh3_64_intdigest(data.data) != checksum:
                    block = _blocks(pieces[[row]], step)[0]
                    raise Location(*map(block.__getitem__, Location._fields)).corrupt(file)
                out[targets[row]] = np.ndarray(shape, out.dtype, landing, 0, steps)
    if hard:  # large, thin or compressed: the ordinary read knows best, one block at a time
        blocks = _blocks(pieces, step)
        for row in hard:
            part = Box(low[row].tolist(), (low[row] + extent[row]).tolist())
            mosaic = Mosaic(blocks[row : row + 1], out.ndim, out.itemsize)
            gather(mosaic, part, out[targets[row]], None, "a block", files)


def _blocks(pieces: Table, step: int) -> Table:
    """The chunks that the pieces were cut from."""
    return Table.of(
        pieces.arrays() | {"start": pieces["origin"], "step": np.full(len(pieces), step)}
    )
