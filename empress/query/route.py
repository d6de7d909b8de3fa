"""The route of a read: which bytes of which files go where in a box. Finding it opens no file."""

import itertools
import math
import operator
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from empress.core.box import Box
from empress.core.columns import Array
from empress.query.mosaic import CUTS_AT_ONCE, Cut, Mosaic
from empress.query.read import SLAB_BYTES
from empress.storage.datareader import GRANULE_BYTES, WINDOW_BYTES

_first, _extent = operator.itemgetter(1), operator.itemgetter(3)


class Window(NamedTuple):
    """Parts of chunks that can be mapped at once, and the granules of the file that they span."""

    cuts: list[Cut]
    granules: list[range]


class Visit(NamedTuple):
    """What one file has for a box."""

    source: str
    cells: int
    windows: list[Window]
    runs: list[list[Cut]]  # of whole chunks that follow each other in the file
    specials: list[Cut]  # compressed, masked, or in another program's file


class Route:
    """`rows` are the chunks to take, by default all that the box crosses."""

    def __init__(self, mosaic: Mosaic, box: Box, rows: Array | None = None) -> None:
        self.mosaic = mosaic
        self.chunks = mosaic.chunks
        self.box = box
        self.rows = mosaic.crossed(box) if rows is None else rows
        self._visits: list[Visit] | None = None

    def __len__(self) -> int:
        """A measure of its memory."""
        kept = self.visits() if len(self.rows) <= CUTS_AT_ONCE else ()
        return len(self.rows) + sum([len(visit.windows) for visit in kept])

    def visits(self) -> Iterable[Visit]:
        """A long route is found as it is walked, so that it takes bounded memory."""
        if self._visits is None and len(self.rows) <= CUTS_AT_ONCE:
            self._visits = list(self._find())
        return self._find() if self._visits is None else self._visits

    def _find(self) -> Iterator[Visit]:
        is_plain, sizes = self.mosaic.is_plain, self.mosaic.sizes
        for cuts in self.mosaic.cuts(self.rows, self.box):
            for source, own in self._by_source(cuts).items():
                parts, wholes, specials = [], [], []
                for cut in own:
                    if not is_plain[cut[0]]:
                        specials.append(Cut(*cut))
                    elif cut[3] == sizes[cut[0]]:
                        wholes.append(cut)
                    else:
                        parts.append(cut)
                cells = sum(map(math.prod, map(_extent, own)))
                yield Visit(source, cells, windows(parts), _runs(wholes), specials)

    def _by_source(self, cuts: list[Cut]) -> dict[str, list[Cut]]:
        sources = self.mosaic.sources
        if self.mosaic.has_one_source:
            return {sources[0]: cuts}
        found: dict[str, list[Cut]] = {}
        for cut in cuts:
            found.setdefault(sources[cut[0]], []).append(cut)
        return found


def windows(cuts: Iterable[Cut]) -> list[Window]:
    found: list[Window] = []
    spanned: set[int] = set()  # by the last window
    for cut in cuts:
        first, end = cut[1:3]
        if end - first > WINDOW_BYTES:
            found += windows(_halves(Cut(*cut)))
            spanned.clear()
            continue
        if not spanned or len(spanned) * GRANULE_BYTES + end - first > WINDOW_BYTES:
            found.append(Window([], []))
            spanned.clear()
        spanned.update(granules := range(first // GRANULE_BYTES, -(-end // GRANULE_BYTES)))
        found[-1].cuts.append(cut)
        found[-1].granules.append(granules)
    return found


def _halves(cut: Cut) -> Iterator[Cut]:
    """Along the slowest axis."""
    row, first, end, extent, strides, target = cut
    axis = max(range(len(extent)), key=lambda axis: (extent[axis] > 1, strides[axis]))
    for low, high in itertools.pairwise((0, extent[axis] // 2, extent[axis])):
        part = slice(target[axis].start + low, target[axis].start + high)
        yield Cut(
            row,
            first + low * strides[axis],
            end - (extent[axis] - high) * strides[axis],
            [*extent[:axis], high - low, *extent[axis + 1 :]],
            strides,
            (*target[:axis], part, *target[axis + 1 :]),
        )


def _runs(cuts: list[Cut]) -> list[list[Cut]]:
    """Neighbours in the file come in one read, which then stays in the cache for check and copy."""
    runs: list[list[Cut]] = []
    for cut in sorted(cuts, key=_first):
        if runs and cut[1] == runs[-1][-1][2] and cut[2] - runs[-1][0][1] <= SLAB_BYTES // 2:
            runs[-1].append(cut)
        else:
            runs.append([cut])
    return runs
