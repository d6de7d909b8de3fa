"""Tags on their way to a shard."""

import array
import bisect
import collections
import itertools
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from empress.core import columns, wire
from empress.core.box import Box, Region
from empress.core.columns import Array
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
    """A rank's tags of one target and number of axes, as a few runs of bytes, so that a server
    joins thousands of bundles without a Python object for each tag.

    Each `TagRows` has one of the `heads`, and one of the `keys`: its name and variable.
    """

    target: int
    ndim: int
    heads: bytes
    keys: bytes  # encoded, since a server needs each distinct one only once
    boxes: bytes
    numbers: bytes  # a float64 for each tag; zero where its value is listed instead
    listed: list[Any]


_HEAD = np.dtype([("digest", "u8"), ("count", "i8"), ("is_listed", "?")])
_pack_head = struct.Struct("=Qq?").pack
_NUMBERS = {float, bool}


def bundled(found: Iterable[TagRows]) -> list[Bundle]:
    groups: dict[tuple[int, int], list[TagRows]] = collections.defaultdict(list)
    for rows in found:
        groups[rows.target, len(rows.boxes) // len(rows.values) // 16].append(rows)
    return [_bundle(target, ndim, group) for (target, ndim), group in groups.items()]


def _bundle(target: int, ndim: int, group: list[TagRows]) -> Bundle:
    heads, numbers, listed = [], array.array("d"), []
    for rows in group:
        if is_listed := not _NUMBERS.issuperset(map(type, rows.values)):
            listed += rows.values
            numbers.frombytes(bytes(numbers.itemsize * len(rows.values)))
        else:
            numbers.fromlist(rows.values)
        digest = xxh3_64_intdigest(f"{rows.name}\0{rows.var}".encode())
        heads.append(_pack_head(digest, len(rows.values), is_listed))
    keys = wire.encode([(rows.name, rows.var) for rows in group])
    boxes = b"".join([rows.boxes for rows in group])
    return Bundle(target, ndim, b"".join(heads), keys, boxes, numbers.tobytes(), listed)


def as_series(bundles: Iterable[Bundle], types: Mapping[str, TagType]) -> Iterator[SeriesRows]:
    """Join the ranks' tags into columns, a series and a target at a time."""
    groups: dict[tuple[int, int], list[Bundle]] = collections.defaultdict(list)
    for bundle in bundles:
        groups[bundle.target, bundle.ndim].append(bundle)
    for (target, ndim), group in groups.items():
        yield from _series(target, ndim, group, types)


def _series(
    target: int, ndim: int, group: list[Bundle], types: Mapping[str, TagType]
) -> Iterator[SeriesRows]:
    heads = np.frombuffer(b"".join([each.heads for each in group]), _HEAD)
    keys, numbering = _numbered(heads["digest"], group)
    series = numbering.repeat(heads["count"])
    order, ends = series.argsort(kind="stable"), np.bincount(series).cumsum().tolist()
    firsts = [0, *ends[:-1]]
    boxes = np.frombuffer(b"".join([each.boxes for each in group]), np.int64)
    boxes = boxes.reshape(len(order), 2, ndim)
    start, size = (columns.narrow(boxes[:, edge]).take(order, 0) for edge in (0, 1))
    lows = np.minimum.reduceat(start, firsts).tolist()
    highs = np.maximum.reduceat(np.add(start, size, dtype=np.int64), firsts).tolist()
    numbers = np.frombuffer(b"".join([each.numbers for each in group]))[order]
    is_listed = heads["is_listed"].repeat(heads["count"])
    listed = columns.objects(list(chain.from_iterable([each.listed for each in group])))
    positions, is_listed = is_listed.cumsum()[order] - 1, is_listed[order]
    any_listed = np.logical_or.reduceat(is_listed, firsts).tolist()
    targets = columns.repeated(target, len(order))
    for n, ((name, var), own) in enumerate(zip(keys, map(slice, firsts, ends), strict=True)):
        values = numbers[own]
        if any_listed[n]:
            mixed = np.where(is_listed[own], listed[positions[own]], values)
            values = value_column(types[name], mixed.tolist())
        elif types[name] == "bool":
            values = values.astype(bool)
        arrays = {"target": targets[own], "value": values}
        if var:
            arrays |= {"start": start[own], "size": size[own]}
        yield SeriesRows(Series("tags", name, var, types[name], ndim), arrays, (lows[n], highs[n]))


def _numbered(digests: Array, group: list[Bundle]) -> tuple[list[tuple[str, str]], Array]:
    """The distinct keys, and for each head the number of its own among them."""
    rising = np.sort(digests)
    distinct = rising[np.append(True, rising[1:] != rising[:-1])]
    numbering, examples = distinct.searchsorted(digests), np.empty(len(distinct), np.int64)
    examples[numbering] = np.arange(len(digests))
    firsts = [0, *itertools.accumulate([len(each.heads) // _HEAD.itemsize for each in group])]
    keys, decoded = [], {}
    for head in examples.tolist():
        if (at := bisect.bisect(firsts, head) - 1) not in decoded:
            decoded[at] = wire.decode(group[at].keys, list[tuple[str, str]])
        keys.append(decoded[at][head - firsts[at]])
    return keys, columns.narrow(numbering)
