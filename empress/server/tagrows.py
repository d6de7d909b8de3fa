"""Tags on their way to a shard."""

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from empress.core import columns
from empress.core.box import Box, Region
from empress.core.columns import Array
from empress.core.coordinates import Coordinate, in_indices
from empress.core.errors import UsageError
from empress.core.values import TagType, value_column
from empress.storage.schema import Series


class TagRows(Struct, array_like=True):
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
        if wrong.any():
            row = int(wrong.any(axis=1).argmax())
            shown = self.region or f"{row}, from {start[row].tolist()} to {stop[row].tolist()},"
            raise UsageError(
                f'the box {shown} of tag "{self.name}" is empty or lies outside "{self.var}"'
                + (f", of shape {bounds.stop}" if shaped else "")
            )
        boxes = np.concatenate([start, stop - start], axis=1).tobytes()
        return TagRows(self.name, self.var, target, boxes, self.values)


def as_series(
    found: Iterable[TagRows], types: Mapping[str, TagType]
) -> Iterator[tuple[Series, dict[str, Array]]]:
    """Join the ranks' tags into columns, a series and a target at a time."""
    groups: dict[tuple[str, str, int], list[TagRows]] = collections.defaultdict(list)
    for rows in found:
        groups[rows.name, rows.var, rows.target].append(rows)
    for (name, var, target), group in groups.items():
        values = value_column(types[name], [value for rows in group for value in rows.values])
        boxes = np.frombuffer(b"".join([rows.boxes for rows in group]), np.int64)
        ndim = len(boxes) // len(values) // 2
        arrays = {"target": columns.repeated(target, len(values)), "value": values}
        if var:
            boxes = boxes.reshape(len(values), 2 * ndim)
            arrays |= {"start": boxes[:, :ndim], "size": boxes[:, ndim:]}
        yield Series("tags", name, var, types[name], ndim), arrays
