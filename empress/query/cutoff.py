"""In a search for the greatest or least cells: a value that they are known to reach.

The maximum of a chunk or a tile is the value of one of its cells. If `limit` such values meet the
condition, no lesser cell can make the list, and the catalog alone rules out nearly every tile.
"""

import numpy as np

from empress.core.columns import Array
from empress.core.predicate import And, Check, Field, Node, Test
from empress.query import rows
from empress.query.checking import cell_column, cell_variables
from empress.query.request import Query
from empress.query.rows import Part
from empress.query.scan import Finder, Scan, axis_limits, cells_meeting


def sharpened(query: Query, finder: Finder, scan: Scan) -> Node:
    """The query's condition, and a cutoff if one is known. `scan` finds the chunks to search."""
    assert query.where is not None
    state, var = finder.snapshot.state, scan.var or ""
    if not query.limit or not query.order_by or cell_variables(query) != [var]:
        return query.where
    column, descending, magnitude = query.order_by[0]
    is_real = not state.variables[var].dtype.startswith("complex")
    is_own_column = column == var == cell_column(var)
    if not is_own_column or magnitude or not is_real or var in state.stitched:
        return query.where
    leaders = finder.snapshot.steadily(_leaders, query, finder, scan, descending)
    if len(leaders) < query.limit:
        return query.where
    cutoff = Test(Field(var), (Check(">=" if descending else "<=", leaders[-1]),))
    return And((query.where, cutoff))


def _leaders(query: Query, finder: Finder, scan: Scan, descending: bool) -> Array:
    """The most extreme values that are known to be of distinct matching cells, best first."""
    where, limit, end = query.where, query.limit, "max" if descending else "min"
    assert where is not None

    def best_first(values: Array) -> Array:
        return np.argsort(values)[:: -1 if descending else 1][:limit]

    def matching(values: Array) -> Array:
        return values[cells_meeting(where, lambda _: values)]

    leaders: list[Array] = []
    for part in finder.scan(scan):
        usable = np.flatnonzero(_is_inside(part, scan) & ~rows.is_empty(part))
        chosen = usable[best_first(part.stored(end)[usable])]
        values = np.concatenate([*leaders, matching(_extremes(part.take(chosen), end))])
        leaders = [values[best_first(values)]]
    return leaders[0] if leaders else np.empty(0)


def _is_inside(part: Part, scan: Scan) -> Array:
    assert scan.region is not None
    series, (start, stop) = part.batch.series, part.boxes()
    inside = np.ones(part.count, bool)
    for axis, low, high in axis_limits(scan.region, series.var, series.ndim) or ():
        inside &= (start[:, axis] >= low) & (stop[:, axis] <= high)
    return inside


def _extremes(part: Part, end: str) -> Array:
    """Of each tile that has a value; a chunk without tiles is one."""
    counts, positions = rows.tile_positions(part)
    low, high = (rows.tile_column(part, name, positions) for name in ("tile_min", "tile_max"))
    of_tiles = (high if end == "max" else low)[low <= high]
    return np.concatenate([part.stored(end)[counts == 0], of_tiles])
