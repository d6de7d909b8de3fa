"""All that one rank has put into a transaction so far."""

import functools
import math
import struct
import threading
from collections.abc import Callable
from operator import gt, sub
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from empress.client import placing
from empress.client.blocks import PACKED_BYTES, Blocks
from empress.client.stitching import Stitcher
from empress.client.tags import Tagger, Written
from empress.core import wire
from empress.core.box import Index
from empress.core.errors import UsageError, describe
from empress.core.variable import Definition, Variable, check_name, mixed_kinds, stored_dtype
from empress.server.claims import Claims, Intent
from empress.server.intake import Rows
from empress.server.tagrows import bundled
from empress.storage.appender import Appender
from empress.storage.state import RunState

_PACK_BYTES = 2 * 2**20  # small enough that its statistics find it in the cache
_ALL_PACKS_BYTES = 24 * 2**20
_REMEMBERED_SIZES = 4096


class _SmallSizes(dict[Index, tuple[bytes, Index]]):
    """For the size of a block that goes into a pack: its bytes, and the last start that fits."""

    def __init__(self, shape: Index, itemsize: int) -> None:
        self._shape, self._itemsize = shape, itemsize

    def __missing__(self, size: Index) -> tuple[bytes, Index]:
        if len(size) != len(self._shape) or not 0 < math.prod(size) * self._itemsize < PACKED_BYTES:
            raise KeyError(size)
        if len(self) >= _REMEMBERED_SIZES:
            self.clear()
        found = struct.pack(f"={len(size)}q", *size), tuple(map(sub, self._shape, size))
        return self.setdefault(size, found)


_small_sizes = functools.lru_cache(maxsize=4)(_SmallSizes)


class Draft:
    """A call that raises UsageError has added nothing. Any other failure spoils the draft."""

    def __init__(
        self,
        intent: Intent,
        state: RunState,
        definition: Callable[[str], Definition],
        file: Appender,
        stitcher: Callable[[], Stitcher] | None = None,
    ) -> None:
        self.intent = intent
        self.file = file
        self.variables: dict[str, Blocks] = {}
        self.tagger = Tagger(state, self.variables, definition)
        self.completed: set[str] = set()
        self.spoiled: str | None = None
        self._state = state
        self._definition = definition
        self._empty: dict[str, Variable] = {}
        self._pack_bytes = _PACK_BYTES
        self._shortcuts: dict[str, tuple[Any, ...]] = {}
        self._new_stitcher = stitcher
        self._stitcher: Stitcher | None = None
        self._handed: dict[str, list[bytes]] = {}  # the windows of stitched variables
        self._collective = 0
        self._lock = threading.Lock()

    def write(self, var: str, block: Any, start: Any, shape: Any) -> Written:
        # This is the path of a small block of a known variable, where every microsecond shows.
        try:
            blocks, tags, encode_start, sizes = self._shortcuts[var]
            size, last_start = sizes[block.shape]
            start = tuple(start)
            box = encode_start(*start) + size  # refuses all but `ndim` integers from zero up
            is_plain = (
                type(block) is np.ndarray
                and block.dtype == blocks.dtype
                and (shape is None or shape == blocks.shape)
                and not any(map(gt, start, last_start))
            )
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError, struct.error):
            is_plain = False
        if not is_plain:
            return self._write_any(var, block, start, shape)
        self._add_packed(blocks, box, np.ascontiguousarray(block).tobytes())
        return Written(tags, box)

    def _add_packed(self, blocks: Blocks, box: bytes, data: bytes) -> None:
        with self._lock:
            blocks.pack += (box, data)
            blocks.packed_bytes += len(data) + 128  # Python's own share matters for tiny blocks
            if blocks.packed_bytes >= self._pack_bytes:
                self._store(blocks, blocks.flush)

    def _store(self, blocks: Blocks, write: Callable[..., None], *arguments: Any) -> None:
        try:
            write(*arguments)
        except BaseException as error:
            self.spoiled = f'could not write "{blocks.var}": {describe(error)}'
            raise

    def summarize(self, var: str, block: Any, start: Any, shape: Any) -> Written:
        return self._write_any(var, block, start, shape, summary=True)

    def _write_any(
        self, var: str, block: Any, start: Any, shape: Any, summary: bool = False
    ) -> Written:
        var = check_name(var, "variable")
        values, mask = placing.as_block(var, block)
        shape = None if shape is None else placing.as_shape(shape, var)
        definition = self._definition(var)
        if (
            earlier := self.variables.get(var) or self._state.variables.get(var)
        ) and earlier.summary != summary:
            raise UsageError(mixed_kinds(var, earlier.summary))
        if is_stitched := definition.fill is not None:
            start = placing.window_start(var, values.ndim, start, shape or definition.shape)
            if summary or mask is not None:
                problem = (
                    "be summarized" if summary else "hold masked cells; write block.filled(...)"
                )
                raise UsageError(f'"{var}" is stitched, and cannot {problem}')
        if not values.size:
            return self._write_nothing(var, values, start, shape or definition.shape, summary)
        with self._lock:
            blocks, known = self.variables.get(var), self._state.variables.get(var)
            fixed = blocks.dtype if blocks else self._committed_dtype(var) or definition.dtype
            dtype = stored_dtype(values.dtype if fixed is None else fixed, var)
            values = placing.converted(
                var,
                values,
                dtype,
                may_widen=definition.dtype is not None,
                untyped=not hasattr(block, "dtype"),
            )
            start, shape = placing.placed(
                var, values.shape, start, self._shape(blocks, shape, definition)
            )
            if (ndim := (blocks or known or values).ndim) != values.ndim:
                raise UsageError(
                    f'"{var}" has {ndim} axes, but this block has the shape {values.shape}'
                )
            if blocks is None:
                blocks = self.variables[var] = Blocks(
                    var, dtype, ndim, definition.compression, None if summary else self.file
                )
                self._share_out_packs()
            blocks.shape, tags = shape, self.tagger.chunk_tags(var)
            if shape is not None and not summary and not is_stitched:
                encode = struct.Struct(f"={ndim}Q").pack
                self._shortcuts[var] = blocks, tags, encode, _small_sizes(shape, dtype.itemsize)
            box = struct.pack(f"={2 * ndim}q", *start, *values.shape)
            if is_stitched:
                self._store(blocks, self._stitch, blocks, values, start, definition.fill_value)
                self._handed.setdefault(var, []).append(box)
                return Written(tags, box)
            if mask is not None or values.nbytes >= PACKED_BYTES:
                self._store(blocks, blocks.write_large, box, values, mask)
                return Written(tags, box)
        self._add_packed(blocks, box, np.ascontiguousarray(values, dtype).tobytes())
        return Written(tags, box)

    def _stitch(self, blocks: Blocks, window: Any, start: Index, fill: Any) -> None:
        """Store the parts of a window that differ from what is committed."""
        assert self._new_stitcher is not None
        self._stitcher = self._stitcher or self._new_stitcher()
        for corner, part in self._stitcher.changes(blocks.var, window, start, fill):
            box = struct.pack(f"={2 * part.ndim}q", *corner, *part.shape)
            if part.nbytes >= PACKED_BYTES:
                blocks.write_large(box, part, None)
                continue
            blocks.pack += (box, part.tobytes())
            blocks.packed_bytes += part.nbytes + 128
            if blocks.packed_bytes >= self._pack_bytes:
                blocks.flush()

    def _share_out_packs(self) -> None:
        """With many variables, each one's pack must be smaller."""
        if len(self.variables) * self._pack_bytes > _ALL_PACKS_BYTES:
            self._pack_bytes //= 2
            for blocks in self.variables.values():
                if blocks.packed_bytes >= self._pack_bytes:
                    self._store(blocks, blocks.flush)

    def _committed_dtype(self, var: str) -> str | None:
        known = self._state.variables.get(var)
        return None if known is None or known.provisional else known.dtype

    @staticmethod
    def _shape(blocks: Blocks | None, given: Index | None, definition: Definition) -> Index | None:
        if blocks is None or blocks.shape is None:
            return definition.shape if given is None else given
        if given not in (None, blocks.shape):
            raise UsageError(
                f'"{blocks.var}" has the shape {blocks.shape} in this step, not {given}'
            )
        return blocks.shape

    def _write_nothing(
        self, var: str, values: Any, start: Any, shape: Index | None, summary: bool
    ) -> Written:
        """A block without cells says only that the variable is in this step, and of what shape."""
        shape = values.shape if shape is None and start is None else shape
        ndim = values.ndim if shape is None else len(shape)
        provisional = self._committed_dtype(var) is None
        self._empty[var] = Variable(values.dtype.name, ndim, shape, provisional, summary)
        return Written(self.tagger.chunk_tags(var), None)

    def add_collective(self, tags: Tagger, *, keep: bool) -> None:
        """Tags that every rank gives and one keeps. Places must agree, or some would be lost."""
        rows, _ = tags.finish()
        places = [(each.name, each.var, each.target, each.boxes) for each in rows]
        self._collective = xxh3_64_intdigest(wire.encode((self._collective, places, tags.removals)))
        if keep:
            self.tagger.absorb(tags)

    def rows(self, rank: int, writer: int, definitions: dict[str, Definition]) -> Rows:
        """Write what is still packed, and describe everything."""
        chunks, tiles = {}, {}
        with self._lock:
            for var, blocks in self.variables.items():
                self._store(blocks, blocks.flush)
                found, blocks.rows = blocks.rows, []
                if not found:  # a stitched variable in which nothing changed
                    continue
                for rows in found:
                    rows["rank"], rows["file"] = rank, writer
                chunks[var] = b"".join([rows.view(np.uint8) for rows in found])  # type: ignore[misc]
                if blocks.tiles:
                    low, high, nans = (
                        np.concatenate(c).tobytes() for c in zip(*blocks.tiles, strict=True)
                    )
                    tiles[var] = low, high, nans
        tags, unplaced = self.tagger.finish()
        claims = Claims(
            self.intent,
            {
                var: Variable(b.dtype.name, b.ndim, b.shape, summary=b.summary)
                for var, b in self.variables.items()
            },
            self._empty,
            definitions,
            sorted(self.tagger.targets),
            self.tagger.removals,
            sorted(self.completed),
            self._collective,
        )
        datasets = [dataset for blocks in self.variables.values() for dataset in blocks.datasets]
        return Rows(
            wire.encode(claims),
            chunks,
            tiles,
            wire.encode(dict(sorted(self.tagger.types.items()))),
            bundled(tags),
            unplaced,
            wire.encode(datasets),
            self.file.end,
            handed={
                var: b"".join([struct.pack("=q", rank) + box for box in boxes])
                for var, boxes in self._handed.items()
            },
        )
