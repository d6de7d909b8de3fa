"""Cutting an array into a grid of blocks along the edges of its chunks.

A block that splits no chunk is read at full speed, and has every checksum checked.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from empress.core.box import Box
from empress.core.stats import pieces

_MAX_CUTS = 4096  # that are added along one axis; a sparse variable can span 2**60 cells

Edges = list[list[int]]


def chunk_edges(box: Box, chunks: Any) -> Edges:
    """Along each axis, the ends of `box` and the faces of chunks that pass through no other."""
    edges = []
    for axis, (low, high) in enumerate(zip(box.start, box.stop, strict=True)):
        inner = []
        if len(chunks):
            starts, stops = np.sort(chunks["start"][:, axis]), np.sort(chunks["stop"][:, axis])
            faces = np.union1d(starts, stops)
            is_clean = starts.searchsorted(faces) == stops.searchsorted(faces, "right")
            inner = faces[is_clean & (faces > low) & (faces < high)].tolist()
        edges.append([low, *inner, high])
    return edges


def split(edges: Edges, max_cells: int) -> Edges:
    """Add edges, slowest axis first, until no block is larger."""
    edges = list(edges)
    for axis, own in enumerate(edges):
        others = math.prod(_widest(e) for other, e in enumerate(edges) if other != axis)
        width = max(1, max_cells // max(1, others), (own[-1] - own[0]) // _MAX_CUTS)
        starts = [at for a, b in itertools.pairwise(own) for at in range(a, b, width)]
        edges[axis] = [*(starts or own[:1]), own[-1]]
    return edges


def merged(edges: Edges, max_cells: int) -> Edges:
    """Drop edges, fastest axis first, as long as no block grows larger."""
    edges = list(edges)
    for axis, own in reversed(list(enumerate(edges))):
        others = math.prod(_widest(e) for other, e in enumerate(edges) if other != axis)
        kept = own[:1]
        for edge, following in itertools.pairwise(own[1:]):
            if (following - kept[-1]) * others > max_cells:
                kept.append(edge)
        edges[axis] = [*kept, own[-1]]
    return edges


def grid(edges: Edges) -> Iterator[Box]:
    for ends in itertools.product(*map(itertools.pairwise, edges)):
        yield Box(tuple(first for first, _ in ends), tuple(last for _, last in ends))


def slabs(box: Box, max_cells: int) -> Iterator[Box]:
    for piece in pieces(box.shape, max_cells):
        placed = list(zip(box.start, piece, strict=True))
        yield Box(tuple(at + s.start for at, s in placed), tuple(at + s.stop for at, s in placed))


def _widest(edges: list[int]) -> int:
    return max(b - a for a, b in itertools.pairwise(edges))
