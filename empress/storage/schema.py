"""The columns of the catalog's two kinds of row: chunks and tags. docs/format.md has the rest."""

import functools
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from empress.core.columns import Array
from empress.core.stats import mean_dtype, statistic_dtype

ON_RUN = 0
"""A tag's `target` when it belongs to no step."""
THIS_COMMIT = -1
"""A tag's `target` when it belongs to the step it is committed with, whose number is not known."""

RAW, FILTERED, NOT_STORED, FOREIGN = range(4)
"""A chunk's `codec`: bytes at `offset`, a dataset that the HDF5 library decodes, no values, or
cells of the field that its commit lists for the variable, in another program's file."""

TILE_COLUMNS = ("tile_min", "tile_max", "tile_nans")
"""These have an entry for each tile, not for each row."""


class Series(NamedTuple):
    """Rows that share their columns' types: one variable's chunks, or one tag on one variable.

    `name` is empty for chunks, and `var` for tags on a step or the run.
    """

    kind: Literal["chunks", "tags"]
    name: str
    var: str
    type: str  # a dtype, or a tag type
    ndim: int


class SeriesRows(NamedTuple):
    """Rows on their way into a shard, with their bounding box if that is known already."""

    series: Series
    arrays: Mapping[str, Array]
    corners: tuple[list[int], list[int]] | None = None


@functools.cache
def chunk_row(dtype: str, ndim: int) -> np.dtype[Any]:
    """A chunk as its writer reports it. Rows travel as bytes, so a server joins them for free."""
    extreme = statistic_dtype(np.dtype(dtype))
    return np.dtype(
        [
            ("start", "i8", (ndim,)),
            ("size", "i8", (ndim,)),
            ("min", extreme),
            ("max", extreme),
            ("mean", mean_dtype(np.dtype(dtype))),
            ("nans", "i8"),
            ("masked", "i8"),
            ("tile", "i4", (ndim,)),  # zeros where the chunk is a single tile
            ("rank", "i4"),
            ("file", "i4"),
            ("dataset", "i4"),
            ("codec", "u1"),
            ("order", "u1"),  # 1: stored with its axes reversed, as Fortran does
            ("offset", "i8"),  # RAW: bytes into the file; FILTERED: cells into the dataset
            ("mask_offset", "i8"),  # of one byte a cell; 0 without a mask
            ("checksum", "u8"),
        ]
    )


def stored_columns(series: Series) -> tuple[str, ...]:
    """The columns that have an entry for each row."""
    if series.kind == "chunks":
        return ("commit", *(chunk_row(series.type, series.ndim).names or ()))
    return ("commit", "target", "value", *(("start", "size") if series.var else ()))


def all_columns(series: Series) -> tuple[str, ...]:
    return stored_columns(series) + (TILE_COLUMNS if series.kind == "chunks" else ())


def tile_offsets(size: Array, tile: Array) -> Array:
    """Where each row's tiles begin in the tile columns, and where the last row's end."""
    counts = np.zeros(len(size) + 1, np.int64)
    if size.shape[1] and tile[:, 0].any():
        grid = -(-size.astype(np.int64) // np.maximum(tile, 1))
        counts[1:] = np.where(tile[:, 0] > 0, grid.prod(axis=1), 0)
    return counts.cumsum()
