"""`run.read` on a served store."""

from typing import Any

import numpy as np
import xxhash

from empress.core.box import Box, Region
from empress.core.columns import Array
from empress.core.errors import DamagedError
from empress.core.stats import pieces
from empress.query import boxread, progress
from empress.query.cover import Cover, Wanted
from empress.query.request import Query, StepSet
from empress.remote import striping, tables
from empress.remote.link import Link
from empress.remote.messages import PIECE_BYTES, Ask, Pin
from empress.storage.schema import FOREIGN

_PROGRESS_BYTES = 256 * 2**20


def read_box(
    link: Link, pin: Pin, wanted: Wanted, out: Any, fill: Any, shows_progress: bool
) -> Array:
    ((cover, values),) = striping.fetch_boxes(link, pin, [wanted], fill)

    def assemble(target: Array, typed_fill: Any) -> Array | None:
        if values is not None:
            target[...] = np.asarray(values).reshape(target.shape)
            return getattr(values, "mask", None)
        shown = shows_progress and target.nbytes >= _PROGRESS_BYTES
        with progress.of_bytes(f'reading "{wanted.var}"', target.nbytes, shown) as advance:
            mask = striping.fetch_striped(link, pin, wanted, cover, target, fill, advance)
        _check_whole_chunks(link, pin, wanted.var, cover, target, mask, fill)
        return mask

    return boxread.assembled(wanted.var, cover, out, fill, assemble)


def bounds(link: Link, pin: Pin, wanted: Wanted) -> Box:
    return striping.fetch_boxes(link, pin, [wanted], only_measure=True)[0][0].box


def _check_whole_chunks(
    link: Link, pin: Pin, var: str, cover: Cover, values: Array, mask: Any, fill: Any
) -> None:
    """The server cannot check a chunk that it reads in pieces, so that is done here."""
    query = Query(
        "chunks", pin.run, var=var, region=Region.of(cover.box), steps=StepSet(listed=(cover.step,))
    )
    asked = Ask((pin,), query, ("start", "stop", "order", "masked", "codec", "checksum"))
    found, _ = tables.decode(link.fetch("/v1/ask", asked))
    if not len(found["start"]):
        return
    low, high = found["start"] - cover.box.start, found["stop"] - cover.box.start
    piece = striping.piece_shape(link, values)
    is_whole = ((low >= 0) & (high <= values.shape)).all(axis=1)
    was_cut = (low // piece != (high - 1) // piece).any(axis=1)
    rows = (column[is_whole & was_cut].tolist() for column in (low, high, *found.values()))
    for first, last, start, stop, order, masked, codec, checksum in zip(*rows, strict=True):
        if masked and fill is not None:
            continue  # the fill has taken the place of cells that the checksum covers
        cells, digest, arrays = tuple(map(slice, first, last)), xxhash.xxh3_64(), [values]
        if masked and codec != FOREIGN:
            arrays.append(np.broadcast_to(False, values.shape) if mask is None else mask)
        for array in arrays:
            stored = array[cells].T if order else array[cells]
            for slab in pieces(stored.shape, PIECE_BYTES // stored.itemsize):
                digest.update(np.ascontiguousarray(stored[slab]).data)
        if digest.intdigest() != checksum:
            box = Box(start, stop)
            raise DamagedError(
                f'the chunk {box} of "{var}" at step {cover.step} does not match its checksum; '
                f"run `empress verify` on the store behind {link.url}"
            )
