"""The service's commodity work: boxes and files, one bounded piece at a time."""

import math
import os
from typing import Any

import numpy as np

from empress.core import wire
from empress.core.errors import NotFoundError, UsageError
from empress.remote.messages import LENGTH, PIECE_BYTES, Piece, Read, RefusedError
from empress.remote.shelf import Shelf
from empress.storage import disk


def boxes(shelf: Shelf, asked: Read) -> list[Any]:
    """The length of a list of `Piece`, that list, and then the boxes' bytes."""
    reader = shelf.reader((asked.pin,))
    pieces: list[Piece] = []
    buffers, room_bytes = [], PIECE_BYTES
    for wanted in asked.boxes:
        cover = reader.covers(wanted.run).cover(wanted)[0]
        room_bytes -= math.prod(cover.shape) * np.dtype(cover.dtype).itemsize
        if room_bytes < 0:
            if pieces:
                raise RefusedError(f"one request reads at most {PIECE_BYTES} bytes")
            pieces.append(Piece(cover, has_values=False))
            break
        values = reader.read(lambda: wanted, None, asked.fill, False)  # noqa: B023
        is_masked = type(values) is not np.ndarray
        pieces.append(Piece(cover, True, is_masked))
        parts = (values.data, np.ma.getmaskarray(values)) if is_masked else (values,)
        buffers += [np.ascontiguousarray(part).reshape(-1).view(np.uint8).data for part in parts]
    header = wire.encode(pieces)
    return [LENGTH.pack(len(header)) + header, *buffers]


def file_piece(shelf: Shelf, run: str, name: str, offset: int) -> list[Any]:
    path = shelf.file(run, name)
    if not 0 <= offset < 2**62:
        raise UsageError(f"the offset {offset} lies outside any file")
    with disk.failing_to("read", name):
        try:
            with open(path, "rb", buffering=0) as file:
                return [os.pread(file.fileno(), PIECE_BYTES, offset)]
        except FileNotFoundError:
            raise NotFoundError(f'run "{run}" no longer has the file {name}') from None
