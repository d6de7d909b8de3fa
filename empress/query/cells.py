"""Planning a cell search: from segments to chunks to tiles, to the few boxes worth reading.

A cell counts only where every variable of the condition has a value. The variables may be cut
differently, so the plan is made in space: on boxes, not on chunks.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from empress.core import overlap, predicate
from empress.core.box import Axis, Box, Region
from empress.core.columns import Array
from empress.core.coordinates import in_indices, names_axes
from empress.core.overlap import Boxes
from empress.core.predicate import SOME, Node, Test, Verdict
from empress.core.table import Table
from empress.query import cover, cutoff, hits, rows, stitched
from empress.query.checking import cell_variables, check
from empress.query.per_step import chosen_commits, distinct_owners
from empress.query.request import Query
from empress.query.rows import Part
from empress.query.scan import Finder, Scan, axis_limits, cell_verdict
from empress.storage.schema import TILE_COLUMNS
from empress.storage.snapshot import Snapshot

_READ_CELLS = 2**20
_TILED_CELLS = 2**16  # a smaller piece of a stitched variable is read sooner than its tiles are


class Probe(NamedTuple):
    """Disjoint boxes of one step, and for each variable the chunks that they can need."""

    run: str
    step: int
    boxes: Boxes
    chunks: dict[str, Table]

    def trimmed(self) -> "Probe":
        """Without the chunks that no box crosses."""

        def crossed(chunks: Table) -> Table:
            boxes = Boxes(chunks["start"], chunks["stop"])
            return chunks[overlap.touched(boxes, self.boxes, disjoint=True)]

        return self._replace(chunks={var: crossed(chunks) for var, chunks in self.chunks.items()})


class _Suspects(NamedTuple):
    """Tiles of one variable, or whole chunks, that may hold a match."""

    start: Array
    stop: Array
    low: Array
    high: Array
    absent: Array  # NaN or masked cells

    @property
    def boxes(self) -> Boxes:
        return Boxes(self.start, self.stop)

    def take(self, rows: Array) -> "_Suspects":
        return _Suspects(*(column[rows] for column in self))

    def verdict(self, var: str, dtype: str, test: Test) -> Verdict:
        return cell_verdict(var, dtype, self.low, self.high, self.absent > 0, test)


def plan(query: Query, finders: Sequence[Finder]) -> Iterator[Probe]:
    """Checks the query at once; the probes are made as they are asked for."""
    check(query, [finder.snapshot for finder in finders])
    return (probe for finder in finders for probe in _probes(query, finder))


def _probes(query: Query, finder: Finder) -> Iterator[Probe]:
    snapshot, variables = finder.snapshot, cell_variables(query)
    if not snapshot.state.variables.keys() >= set(variables):
        return
    if (region := _in_indices(query.region or Region(), finder, variables)) is None:
        return
    commits = _chosen(query, snapshot, variables)
    searched = Scan("chunks", None, variables[0], commits, region, cells=query.where)
    query = replace(query, where=cutoff.sharpened(query, finder, searched))
    scans = [Scan("chunks", None, var, None, region, cells=query.where) for var in variables]
    for scan in scans:
        if scan.var not in snapshot.state.stitched and (commits is None or len(commits) > 1):
            commits = np.unique(distinct_owners(finder, replace(scan, owners=commits)))
    for commit in () if commits is None else commits.tolist():
        own = [replace(scan, owners=np.array([commit])) for scan in scans]
        if probe := snapshot.steadily(functools.partial(_probe, query, finder, own)):
            yield probe


def _chosen(query: Query, snapshot: Snapshot, variables: list[str]) -> Array | None:
    """The commits to search. A stitched variable is in every step from its first on."""
    state = snapshot.state
    layers = [state.stitched[var].commits for var in variables if var in state.stitched]
    if not layers:
        return chosen_commits(query, snapshot)
    first, last = query.times or (-np.inf, np.inf)
    has_begun = query.run is not None or bool((state.times <= first).any())
    if first == last and len(layers) == len(variables) and has_begun:
        commits = np.array([cover.commit_up_to(snapshot, first)])
        if (listed := chosen_commits(replace(query, times=None), snapshot)) is not None:
            commits = np.intersect1d(commits, listed)
    elif (commits := chosen_commits(query, snapshot)) is None:  # type: ignore[assignment]
        commits = state.commits
    return commits[commits >= max(own[0] if len(own) else state.head + 1 for own in layers)]


def _in_indices(region: Region, finder: Finder, variables: list[str]) -> Region | None:
    """The box by the coordinates of the first variable that has its axes, if any does."""
    state = finder.snapshot.state
    if not state.stitched.keys().isdisjoint(variables):
        region = region.of_sites(state.variables[variables[0]].ndim)
    for var in variables:
        if names_axes(region, state.axes(var)):
            return in_indices(region, var, state.axes(var), state.variables[var].shape is not None)
    return None


def _probe(query: Query, finder: Finder, scans: list[Scan]) -> Probe | None:
    snapshot, where, region = finder.snapshot, query.where, scans[0].region
    assert where is not None
    assert region is not None
    chunks: dict[str, Table] = {}
    suspects: dict[tuple[str, str], _Suspects] = {}
    number = int(scans[0].owners[0])
    layered = [scan.var for scan in scans if scan.var and scan.var in snapshot.state.stitched]
    for scan in scans:
        if scan.var in layered:
            continue
        if not (parts := finder.scan(scan)):
            return None
        series = parts[0].batch.series
        found = [_suspects(part, where) for part in parts]
        suspects[series.var, series.type] = _Suspects(
            *map(np.concatenate, zip(*found, strict=True))
        )
        chunks[series.var] = hits.table_of(finder, scan, parts)
    if layered and not (domain := _domain(finder, layered, scans[0], suspects)).size:
        return None
    for var in layered:
        chunks[var] = _pieces(finder, var, number, domain)
        dtype = chunks[var]["dtype"][0]
        suspects[var, dtype] = _suspect_pieces(finder, var, dtype, chunks[var], where)
    start, stop = _agreed(where, suspects)
    for axis, low, high in axis_limits(region, scans[0].var, start.shape[1]) or ():
        start[:, axis], stop[:, axis] = start[:, axis].clip(low), stop[:, axis].clip(None, high)
    boxes = Boxes(start, stop).take((start < stop).all(axis=1))
    if not len(boxes.start):
        return None
    commit = snapshot.commit(number)
    assert commit.step is not None
    around = boxes.bounds()
    for var in query.also:
        if var in snapshot.state.stitched and var not in chunks:
            chunks[var] = _pieces(finder, var, number, around)
        elif var not in chunks:
            nearby = Region(tuple(map(Axis, around.start, around.stop)))
            if shown := hits.table_of(finder, Scan("chunks", None, var, scans[0].owners, nearby)):
                chunks[var] = shown
    return Probe(snapshot.name, commit.step, _reads(boxes), chunks)


def _domain(
    finder: Finder,
    layered: list[str],
    scan: Scan,
    ordinary: dict[tuple[str, str], _Suspects],
) -> Box:
    """Where to search stitched variables, which have a value everywhere within their shapes.

    That is what `read` would give for the box, unless ordinary variables say where to look.
    """
    snapshot, commit, region = finder.snapshot, int(scan.owners[0]), scan.region or Region()
    assert scan.cells is not None
    limits: list[Box] = []
    extents: list[Box] = []
    for var in layered:
        layers = snapshot.state.stitched[var].up_to(commit).commits
        variable = stitched.variable_at(snapshot, var, layers)
        extents.append(cover.bounds(finder, var, variable, commit))
        limits += extents[-1:] * (variable.shape is not None)
    nowhere = Box((0,), (0,))
    if not all(len(each.start) for each in ordinary.values()):
        return nowhere
    limits += [each.boxes.bounds() for each in ordinary.values()]
    whole = limits[0] if limits else functools.reduce(Box.hull, extents)
    limits.append(region.within(layered[0], whole, False))
    for var in () if region.axes else layered:  # a box has made the search small already
        if (boxes := _suspect_blocks(finder, var, commit, scan.cells)) is not None:
            if not boxes:
                return nowhere
            limits.append(functools.reduce(Box.hull, boxes))
    start = tuple(map(max, zip(*(box.start for box in limits), strict=True)))
    stop = tuple(map(min, zip(*(box.stop for box in limits), strict=True)))
    return nowhere if any(map(int.__gt__, start, stop)) else Box(start, stop)


def _suspect_blocks(finder: Finder, var: str, commit: int, where: Node) -> list[Box] | None:
    """Bounds of the stored blocks that may match, visible or not. None if the fill may, too."""
    state = finder.snapshot.state
    fill = state.definitions[var].fill_value
    value = stitched.fill_statistic(fill).reshape(1)
    leaf = functools.partial(cell_verdict, var, fill.dtype.name, value, value, np.isnan(value))
    if np.any(predicate.prune(where, leaf).may):
        return None
    layers = state.stitched[var].up_to(commit).commits
    parts = finder.scan(Scan("chunks", None, var, layers, cells=where, beneath=True))
    return [part.boxes().bounds() for part in parts]


def _pieces(finder: Finder, var: str, commit: int, box: Box) -> Table:
    state = finder.snapshot.state
    layers = state.stitched[var].up_to(commit).commits
    return stitched.pieces(finder, var, layers, box, state.definitions[var].fill_value)


def _suspect_pieces(finder: Finder, var: str, dtype: str, pieces: Table, where: Node) -> _Suspects:
    """A piece's values lie within the range of the block that it was cut from, and of its tiles."""
    found = _Suspects(*(pieces[name] for name in ("start", "stop", "min", "max", "nans")))
    may = predicate.prune(where, functools.partial(found.verdict, var, dtype)).may
    is_large = (found.stop - found.start).prod(axis=1, dtype=float) > _TILED_CELLS
    is_tiled = may & is_large & (pieces["commit"] > 0)
    kept = [found.take(may & ~is_tiled)]
    for commit in np.unique(pieces["commit"][is_tiled]).tolist():
        own = found.boxes.take(is_tiled & (pieces["commit"] == commit))
        around = Region.of(own.bounds())
        scan = Scan("chunks", None, var, np.array([commit]), around, cells=where, beneath=True)
        for tiles in (_suspects(part, where) for part in finder.scan(scan)):
            for piece, tile in overlap.overlapping_pairs(own, tiles.boxes):
                start = np.maximum(own.start[piece], tiles.start[tile])
                stop = np.minimum(own.stop[piece], tiles.stop[tile])
                kept.append(tiles.take(tile)._replace(start=start, stop=stop))
    return _Suspects(*map(np.concatenate, zip(*kept, strict=True)))


def _suspects(part: Part, where: Node) -> _Suspects:
    """The tiles that may match; in place of all its tiles, a chunk itself."""
    series = part.batch.series
    absent = part.stored("nans") + part.stored("masked")
    whole = _Suspects(*part.boxes(), part.stored("min"), part.stored("max"), absent)
    counts, positions = rows.tile_positions(part)
    if not len(positions):
        return whole
    owner = np.repeat(np.arange(part.count), counts)
    low, high, nans = (rows.tile_column(part, name, positions) for name in TILE_COLUMNS)
    leaf = functools.partial(cell_verdict, series.var, series.type, low, high, nans > 0)
    may = np.broadcast_to(predicate.prune(where, leaf).may, owner.shape)
    entire = np.bincount(owner[may], minlength=part.count) == counts
    picked = np.flatnonzero(may & ~entire[owner])
    owner = owner[picked]
    tile, size = part.stored("tile")[owner], part.stored("size")[owner]
    number, corner = picked - (counts.cumsum() - counts)[owner], np.empty_like(tile)
    for axis in reversed(range(series.ndim)):
        number, corner[:, axis] = np.divmod(number, -(-size[:, axis] // tile[:, axis]))
    start = whole.start[owner] + corner * tile
    stop = np.minimum(start + tile, whole.stop[owner])
    tiles = _Suspects(start, stop, low[picked], high[picked], nans[picked])
    return _Suspects(*map(np.concatenate, zip(whole.take(entire), tiles, strict=True)))


def _agreed(where: Node, suspects: dict[tuple[str, str], _Suspects]) -> Boxes:
    """Of the variable with the least to read, the boxes that the others do not rule out."""
    lead = min(suspects, key=lambda key: _cells(suspects[key].boxes))
    mine = suspects[lead]
    if len(suspects) == 1:
        return mine.boxes

    def meeting(others: _Suspects, chosen: Array) -> Array:
        chosen = np.broadcast_to(chosen, others.low.shape)
        return overlap.touched(mine.boxes, others.boxes.take(chosen), disjoint=True)

    def leaf(test: Test) -> Verdict:
        key = next((key for key in suspects if key[0] == test.field.name), None)
        if key is None or key == lead:
            return SOME if key is None else mine.verdict(*lead, test)
        may, must = suspects[key].verdict(*key, test)
        return Verdict(meeting(suspects[key], may), ~meeting(suspects[key], ~must))

    keep = np.ones(len(mine.low), bool) & predicate.prune(where, leaf).may
    for key, others in suspects.items():
        keep &= key == lead or meeting(others, np.array(True))
    return mine.boxes.take(keep)


def _cells(boxes: Boxes) -> int:
    return int((boxes.stop - boxes.start).prod(axis=1).sum())


def _reads(boxes: Boxes) -> Boxes:
    """Cover disjoint boxes with disjoint reads of bounded size, by halving space until it is dense.

    A read has a fixed cost, so the more boxes it replaces, the more needless cells it may hold.
    """
    ndim, found = boxes.start.shape[1], []
    # A row for each edge, with the stops negated, so that one minimum gives the bounds.
    stack = [np.concatenate([boxes.start.T, ~boxes.stop.T]).copy(order="C")]
    while stack:
        edges = stack.pop()
        bounds, count = np.minimum.reduce(edges, axis=1).tolist(), edges.shape[1]
        shape = [~stop - start for start, stop in zip(bounds, bounds[ndim:], strict=False)]
        size, needless = math.prod(shape), count * min(512 * count, 65536)
        is_dense = count == 1 or size - needless <= _cells(Boxes(edges[:ndim].T, ~edges[ndim:].T))
        if is_dense and size <= _READ_CELLS:
            found.append(bounds)
            continue
        # Along the slowest axis, a read stays contiguous; along the widest, features come apart.
        lengths = [min(n, 2) for n in shape] if is_dense else shape
        axis = lengths.index(max(lengths))
        starts, low = edges[axis], bounds[axis]
        faces, middle = starts[starts > low], low + shape[axis] // 2
        cut = int(faces[np.abs(faces - middle).argmin()]) if len(faces) else middle
        lower, upper = edges.compress(starts < cut, 1), edges.compress(edges[ndim + axis] < ~cut, 1)
        np.maximum(lower[ndim + axis], ~cut, out=lower[ndim + axis])
        np.maximum(upper[axis], cut, out=upper[axis])
        stack += [upper, lower]
    edges = np.array(found, np.int64)
    return Boxes(edges[:, :ndim], ~edges[:, ndim:])
