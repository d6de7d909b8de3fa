"""Boxes from a service: in one request if they are small, else in pieces over many connections."""

import collections
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec.structs import replace

from empress.core import wire
from empress.core.box import Box, Index, Region
from empress.core.columns import Array
from empress.core.errors import UsageError
from empress.core.stats import pieces
from empress.query.cover import Cover, Wanted
from empress.remote.lanes import Body
from empress.remote.link import Link
from empress.remote.messages import LENGTH, PIECE_BYTES, Fill, Piece, Pin, Read

T = TypeVar("T")
U = TypeVar("U")

_LEAST_PIECE_BYTES = 2**18


def side_by_side(link: Link, work: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """The results in order, with as many under way as the link has connections, and no more."""
    pending: collections.deque[Future[U]] = collections.deque()
    pool = ThreadPoolExecutor(link.connections, "empress-fetch")
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > link.connections:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def fetch_boxes(
    link: Link,
    pin: Pin,
    boxes: list[Wanted],
    fill: Any = None,
    *,
    only_measure: bool = False,
    out: Array | None = None,
) -> list[tuple[Cover, Any]]:
    """One request. The values are None for a box that is too large for that.

    Those of a single box can land in a C-contiguous `out`.
    """

    def take(body: Body) -> list[tuple[Cover, Any]]:
        try:
            header = body.read(LENGTH.unpack(body.read(LENGTH.size))[0])
            return [(p.cover, _values(body, p, out)) for p in wire.decode(header, list[Piece])]
        except (msgspec.DecodeError, ValueError, TypeError, MemoryError):
            raise body.damaged() from None  # before the checksum could tell

    return link.piece("/v1/read", take, Read(pin, boxes, _sendable(fill), only_measure)) or []


def _values(body: Body, piece: Piece, out: Array | None) -> Any:
    if not piece.has_values:
        return None
    values = np.empty(piece.cover.shape, piece.cover.dtype) if out is None else out
    arrays: Any = [values, np.empty(values.shape, bool)] if piece.has_mask else [values]
    for array in arrays:
        body.read_into(array.reshape(-1).view(np.uint8).data)
    return np.ma.MaskedArray(*arrays) if piece.has_mask else values


def _sendable(fill: Any) -> Fill:
    if fill is None:
        return None
    given: Any = np.asarray(None if isinstance(fill, list | tuple) else fill)
    if given.ndim or given.dtype.kind not in "biufc":
        raise UsageError(f"fill={fill!r} is not a number")
    if given.dtype.kind == "c":
        return float(given.real), float(given.imag)
    return float(given) if given.dtype.kind == "f" else given.item()


def _piece_cells(link: Link, out: Array) -> int:
    fair_bytes = out.nbytes // (2 * link.connections)
    return min(PIECE_BYTES, max(_LEAST_PIECE_BYTES, fair_bytes)) // out.itemsize


def piece_shape(link: Link, out: Array) -> Index:
    """Of the pieces in which `fetch_striped` fills this array."""
    return tuple(s.stop for s in next(pieces(out.shape, _piece_cells(link, out))))


def fetch_striped(
    link: Link,
    pin: Pin,
    wanted: Wanted,
    cover: Cover,
    out: Array,
    fill: Any,
    advance: Callable[[int], object],
) -> Array | None:
    """Fill `out`, which has every axis of the box. Returns the mask, if any cell is masked."""
    box, mask = cover.box, None

    def fetch(cells: tuple[slice, ...]) -> tuple[Any, Any]:
        ends = (
            [first + getattr(s, end) for first, s in zip(box.start, cells, strict=True)]
            for end in ("start", "stop")
        )
        piece = replace(
            wanted, region=Region.of(Box(*map(tuple, ends))), step=cover.step, time=None
        )
        landing = part if (part := out[cells]).flags.c_contiguous else None
        ((_, values),) = fetch_boxes(link, pin, [piece], fill, out=landing)
        if landing is None:
            part[...] = np.asarray(values)
        return cells, getattr(values, "mask", None)

    for cells, masked in side_by_side(link, fetch, pieces(box.shape, _piece_cells(link, out))):
        if masked is not None:
            mask = np.zeros(out.shape, bool) if mask is None else mask
            mask[cells] = masked
        advance(out[cells].nbytes)
    return mask
