"""The service's commodity work: boxes and files, one bounded piece at a time."""

import contextlib
import os
import time
from typing import Any

import numpy as np

from empress.core import wire
from empress.core.box import HIGHEST, LOWEST
from empress.core.errors import DamagedError, NotFoundError, UsageError
from empress.query.cover import Wanted
from empress.query.request import step_number, time_value
from empress.remote.messages import LENGTH, MOST_BOXES, PIECE_BYTES, Piece, Read, RefusedError
from empress.remote.shelf import Shelf
from empress.storage import disk
from empress.storage.datareader import DataFile, Source


def boxes(shelf: Shelf, asked: Read, limit_s: float) -> list[Any]:
    """The length of a list of `Piece`, that list, and then the boxes' bytes."""
    if len(asked.boxes) > MOST_BOXES:
        raise RefusedError(f"one request reads at most {MOST_BOXES} boxes")
    deadline_s = time.monotonic() + limit_s
    fill = complex(*asked.fill) if isinstance(asked.fill, tuple) else asked.fill
    reader = shelf.reader((asked.pin,))
    pieces: list[Piece] = []
    buffers, room_bytes = [], PIECE_BYTES
    for wanted in asked.boxes:
        _check(wanted)
        if time.monotonic() > deadline_s:
            raise RefusedError(
                f"the read took longer than the server's limit of {limit_s:g} s", 408
            )
        cover = reader.covers(wanted.run).cover(wanted)[0]
        room_bytes -= cover.box.size * np.dtype(cover.dtype).itemsize
        if room_bytes < 0 or asked.only_measure:
            if pieces:
                raise RefusedError(f"one request reads at most {PIECE_BYTES} bytes")
            pieces.append(Piece(cover, has_values=False))
            break
        values = reader.read(lambda: wanted, None, fill, False)  # noqa: B023
        is_masked = type(values) is not np.ndarray
        pieces.append(Piece(cover, True, is_masked))
        parts = (values.data, np.ma.getmaskarray(values)) if is_masked else (values,)
        buffers += [np.ascontiguousarray(part).reshape(-1).view(np.uint8).data for part in parts]
    header = wire.encode(pieces)
    return [LENGTH.pack(len(header)) + header, *buffers]


def _check(wanted: Wanted) -> None:
    """What `Wanted.of` would have refused; the request may come from any program."""
    if wanted.step is not None:
        step_number(wanted.step)
    if wanted.time is not None:
        time_value(wanted.time)
    region = wanted.region
    is_sound = 0 <= (region.ellipsis or 0) <= len(region.axes)
    is_sound &= all(interval.low <= interval.high for interval in region.physical)
    for axis in region.axes:
        is_sound &= all(LOWEST <= (end or 0) <= HIGHEST for end in (axis.start, axis.stop))
        is_sound &= not axis.dropped or (axis.start is not None and axis.stop == axis.start + 1)
    if not is_sound:
        raise UsageError(f'the box of "{wanted.var}" is malformed')


def file_piece(shelf: Shelf, run: str, name: str, offset: int) -> list[Any]:
    path = shelf.file(run, name)
    if not 0 <= offset < 2**62:
        raise UsageError(f"the offset {offset} lies outside any file")
    with disk.failing_to("read", name):
        try:
            with open(path, "rb", buffering=0) as file:
                return [os.pread(file.fileno(), PIECE_BYTES, offset)]
        except FileNotFoundError:
            with contextlib.suppress(DamagedError):
                DataFile(
                    Source(path, 0)
                )  # if it was purged, this raises, and says how to recall it
            raise NotFoundError(f'run "{run}" no longer has the file {name}') from None
