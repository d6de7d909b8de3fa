"""Tags on their way to a shard."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from msgspec import Struct

from empress.core import columns
from empress.core.box import Box, Region
from empress.core.coordinates import Coordinate, in_indices
from empress.core.errors import UsageError
from empress.core.values import TagType, value_column
from empress.storage.schema import Series, SeriesRows


class TagRows(Struct):
    """Tags of one name on one variable. `boxes` holds a start and a size for each, as int64."""

    name: str
    var: str
    target: int
    boxes: bytes
    values: list[Any]


class Unplaced(Struct, array_like=True):
    """Tags whose boxes have yet to meet their variable's shape, which another rank may know.

    One tag has a `region`; many have `boxes`, the arrays of their starts and stops.
    """

    name: str
    var: str
    values: list[Any]
    region: Region | None = None
    boxes: tuple[Any, Any] = (None, None)

    def placed(
        self, target: int, bounds: Box, shaped: bool, axes: Sequence[Coordinate] | None
    ) -> TagRows:
        if self.region is not None:
            box = in_indices(self.region, self.var, axes, shaped).within(self.var, bounds, shaped)
            start, stop = np.array([box.start], np.int64), np.array([box.stop], np.int64)
        else:
            start, stop = self.boxes
        if start.shape[1] != len(bounds.start):
            raise UsageError(
                f'the boxes of tag "{self.name}" have {start.shape[1]} axes, '
                f'but "{self.var}" has {len(bounds.start)}'
            )
        wrong = (stop - start <= 0) | (stop <= start)
        if shaped:
            wrong |= (start < 0) | (stop > bounds.stop)
        # A tag on the whole of a variable stands even when that has no cell, as with no particles.
        if wrong.any() and not (shaped and self.region == Region()):
            row = int(wrong.any(axis=1).argmax())
            shown = self.region or f"{row}, from {start[row].tolist()} to {stop[row].tolist()},"
            raise UsageError(
                f'the box {shown} of tag "{self.name}" is empty or lies outside "{self.var}"'
                + (f", of shape {bounds.stop}" if shaped else "")
            )
        boxes = np.concatenate([start, stop - start], axis=1).tobytes()
        return TagRows(self.name, self.var, target, boxes, self.values)


class Bundle(Struct, array_like=True, gc=False):
    """A rank's tags of one target and number of axes, flat, so that a server can join thousands
    of bundles without a step for each series. A key is a name and a variable, with NUL between.
    """

    target: int
    ndim: int
    keys: list[str]
    counts: list[int]
    boxes: bytes
    values: list[Any]


def bundled(found: Iterable[TagRows]) -> list[Bundle]:
    groups: dict[tuple[int, int], list[TagRows]] = collections.defaultdict(list)
    for rows in found:
        groups[rows.target, len(rows.boxes) // len(rows.values) // 16].append(rows)
    return [
        Bundle(
            target,
            ndim,
            [f"{rows.name}\0{rows.var}" for rows in group],
            [len(rows.values) for rows in group],
            b"".join([rows.boxes for rows in group]),
            list(chain.from_iterable([rows.values for rows in group])),
        )
        for (target, ndim), group in groups.items()
    ]


def as_series(bundles: Iterable[Bundle], types: Mapping[str, TagType]) -> Iterator[SeriesRows]:
    """Join the ranks' tags into columns, a series and a target at a time."""
    groups: dict[tuple[int, int], list[Bundle]] = collections.defaultdict(list)
    for bundle in bundles:
        groups[bundle.target, bundle.ndim].append(bundle)
    for (target, ndim), group in groups.items():
        numbers: dict[str, int] = collections.defaultdict(itertools.count().__next__)
        keys = map(numbers.__getitem__, chain.from_iterable([each.keys for each in group]))
        counts = np.fromiter(chain.from_iterable([each.counts for each in group]), np.int64)
        series = columns.narrow(np.fromiter(keys, np.int64, len(counts))).repeat(counts)
        order, ends = series.argsort(kind="stable"), np.bincount(series).cumsum().tolist()
        values = np.fromiter(
            chain.from_iterable([each.values for each in group]), object, len(order)
        )[order]
        boxes = np.frombuffer(b"".join([each.boxes for each in group]), np.int64)
        boxes = boxes.reshape(len(order), 2, ndim).take(order, 0)
        start, size, firsts = (
            columns.narrow(boxes[:, 0]),
            columns.narrow(boxes[:, 1]),
            [0, *ends[:-1]],
        )
        lows = np.minimum.reduceat(boxes[:, 0], firsts).tolist()
        highs = np.maximum.reduceat(boxes[:, 0] + boxes[:, 1], firsts).tolist()
        targets = columns.repeated(target, len(order))
        for key, first, end, low, high in zip(numbers, firsts, ends, lows, highs, strict=True):
            name, var = key.split("\0")
            arrays = {
                "target": targets[first:end],
                "value": value_column(types[name], values[first:end].tolist()),
            }
            if var:
                arrays |= {"start": start[first:end], "size": size[first:end]}
            yield SeriesRows(Series("tags", name, var, types[name], ndim), arrays, (low, high))
