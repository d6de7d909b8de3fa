"""Filtering chunks and tags: skip the batches that cannot match, then mask the rest with NumPy.

A scan is the one thing that a metadata server does for a query. All else is built on it.
"""

import functools
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from msgspec import Struct

from empress.core import columns, overlap, predicate
from empress.core.box import HIGHEST, LOWEST, Axis, Region
from empress.core.columns import Array
from empress.core.coordinates import in_indices, names_axes
from empress.core.overlap import Boxes
from empress.core.predicate import SOME, Field, Node, Test, Verdict
from empress.core.stats import statistic_dtype
from empress.query import rows
from empress.query.checking import flat_params
from empress.query.liveness import live_rows
from empress.query.rows import Part
from empress.storage.batch import Batch
from empress.storage.schema import ON_RUN, Series
from empress.storage.snapshot import EVERYTHING, Catalog, Share, Snapshot

_PER_SERIES = ("run", "name", "var")
_EXTREMES = ("min", "max")


class Scan(Struct, frozen=True):
    """`owners` lists, rising, the commits whose steps are wanted, with 0 for the run itself.

    None stands for all live ones. A `var` of "" asks for tags that are on no variable.
    """

    kind: str
    name: str | None = None
    var: str | None = None
    owners: Any = None
    region: Region | None = None
    where: Node | None = None
    cells: Node | None = None  # keeps the chunks in which a cell may meet this condition
    beneath: bool = False  # `owners` are stitched layers, which count even if their steps are gone


class Finder(Protocol):
    """Scans one run: from its files, or by asking servers."""

    snapshot: Snapshot
    reads_files: bool

    def scan(self, scan: Scan) -> list[Part]:
        """The matching rows, by series and then in the order of their commits."""


def tag_scan(snapshot: Snapshot, test: Test, var: str | None, owners: Any, region: Any) -> Scan:
    """The scan for the tags that make a test such as `tag.energy > 3` hold."""
    name = test.field.name
    can_be_false = snapshot.state.tag_types.get(name) == "bool"
    checks = tuple(c for c in test.checks if c.op != "has" and (c.op != "true" or can_be_false))
    where = Test(Field("value", magnitude=test.field.magnitude), checks) if checks else None
    return Scan("tags", name, var, owners, region, where)


def constant(snapshot: Snapshot, field: Field) -> Array:
    """A run's parameter, as a column of one."""
    return columns.objects([flat_params(snapshot.params).get(field.name)])


class Scanner:
    """Scans one share of a run's shards. `tags`, if given, holds all that tag tests can need."""

    reads_files = True

    def __init__(
        self, snapshot: Snapshot, share: Share = EVERYTHING, tags: Catalog | None = None
    ) -> None:
        self.snapshot = snapshot
        self._share = share
        self._tags = tags

    def scan(self, scan: Scan) -> list[Part]:
        return self.snapshot.steadily(self._scan, scan)

    def _catalog(self, scan: Scan, share: Share) -> Catalog:
        first, last = 1, self.snapshot.state.head
        if scan.owners is not None:
            of_steps = scan.owners[1:] if scan.owners[:1].tolist() == [ON_RUN] else scan.owners
            first, last = (of_steps.item(0), of_steps.item(-1)) if len(of_steps) else (1, 0)
        return self.snapshot.catalog(scan.kind, first, last, share)

    def _scan(self, scan: Scan, catalog: Catalog | None = None) -> list[Part]:
        catalog, parts = catalog or self._catalog(scan, self._share), []
        for series in catalog.series(scan.kind, scan.name, scan.var):
            limits: tuple[tuple[int, int, int], ...] | None = ()
            if scan.region is not None:
                limits = self._limits(scan, scan.region, series)
            if limits is None:
                continue
            for batch in catalog.batches(series):
                mask = self._mask(scan, batch, limits)
                if mask is True:
                    parts.append(Part(batch))
                elif mask is not False and len(found := mask.nonzero()[0]):
                    parts.append(Part(batch, found))
        return parts

    def _limits(self, scan: Scan, region: Region, series: Series) -> Any:
        state, var = self.snapshot.state, series.var
        variable = state.variables.get(var)
        shaped = variable is None or variable.shape is not None
        if var in state.stitched:
            region = region.of_sites(series.ndim)
        if not var or not region.fits(series.ndim):
            return None
        if region.physical:
            axes = state.axes(var)
            if not names_axes(region, axes) or len(axes or ()) != series.ndim:
                return None
            region = in_indices(region, var, axes, shaped)
        if scan.var is None and region.is_negative and shaped:
            return None  # the box is meant for the variables without a shape
        return axis_limits(region, var, series.ndim)

    def _mask(self, scan: Scan, batch: Batch, limits: tuple[tuple[int, int, int], ...]) -> Any:
        """The rows that match; True or False where bounds alone settle it for all of them."""
        cuts = _cuts(batch, limits)
        if cuts is None or (mask := self._owned(batch, scan.owners, scan.beneath)) is False:
            return False
        may, must = True, True
        if scan.where is not None:
            may, must = predicate.prune(scan.where, functools.partial(self._verdict, batch))
        if not may:
            return False
        if scan.cells is not None:
            if (suspect := _may_hold_cells(batch, scan.cells)) is False:
                return False
            mask = suspect if mask is True else mask & suspect
        if cuts:
            edges = batch.cached("edges", _edges, batch)
            for edge, compare, bound in cuts:
                inside = compare(edges[edge], bound)
                mask = inside if mask is True else np.logical_and(inside, mask, out=inside)
        if scan.where is not None and not must:
            passed = predicate.evaluate(scan.where, functools.partial(self._passes, batch))
            if passed.shape != (batch.rows,):
                return mask if passed.all() else False
            mask = passed if mask is True else mask & passed
        return mask

    def _owned(self, batch: Batch, owners: Array | None, beneath: bool) -> Any:
        live = beneath or batch.cached("live", live_rows, self.snapshot.state, batch)
        if owners is None or live is False:
            return live
        first, last = batch.commits or (LOWEST, HIGHEST - 1)
        low, high = _between(owners, first, last)
        if low == high or high - low == last - first + 1:
            return live if high > low else False
        mine = batch.stored(rows.owner_column(batch))
        wanted = mine == owners.item(low) if high - low == 1 else np.isin(mine, owners[low:high])
        return wanted if live is True else wanted & live

    def _verdict(self, batch: Batch, test: Test) -> Verdict:
        field = test.field
        if field.space == "tag" or any(check.other for check in test.checks):
            return SOME
        if field.space == "param" or field.name in _PER_SERIES:
            holds = self._passes(batch, test)[0]
            return Verdict(holds, holds)
        if batch.values is None or field.magnitude or batch.has_loaded(field.name):
            return SOME  # or else the column is at hand, and as quick to test as its range
        if field.name == "value" and batch.series.type == "number":
            low, high = (columns.objects([end]) for end in batch.values)
            may = predicate.within_range(test, low, high).may
        elif field.name in _EXTREMES:
            low, high = batch.cached("range", _typed_range, batch)
            may = predicate.within_range(test, low, high).may
        else:
            return SOME
        # The range says nothing of the rows that are NaN, so it never shows that all match.
        unordered = any(check.op in ("!=", "isnan") for check in test.checks)
        return Verdict(unordered or bool(may), False)

    def _passes(self, batch: Batch, test: Test) -> Any:
        if test.field.space == "tag":
            if self._tags is not None:
                return self._tagged(batch, test)
            return batch.cached(test, self._tagged, batch, test)
        of_chunks = batch.series.kind == "chunks"
        passed = predicate.matches(
            test, functools.partial(self._values, batch), exact=not of_chunks
        )
        if of_chunks and _could_mistake_empty(batch, test):
            empty = batch.cached("empty", rows.is_empty, Part(batch))
            passed = passed | empty if test.checks[0].op == "isnan" else passed & ~empty
        return passed

    def _values(self, batch: Batch, field: Field) -> Array:
        if field.space == "param":
            values = constant(self.snapshot, field)
        elif field.name in _PER_SERIES:
            values = rows.column(self.snapshot, Part(batch, _FIRST_ROW), field.name)
        elif field.name in ("step", "time", "cells"):
            values = batch.cached(field.name, rows.column, self.snapshot, Part(batch), field.name)
        else:
            values = Part(batch).stored(field.name)
        return rows.absolute(values) if field.magnitude else values

    def _tagged(self, batch: Batch, test: Test) -> Array:
        """The rows that a matching tag applies to: it overlaps them, or is on their step or run."""
        whole = Part(batch)
        owners = whole.owners()
        wanted = np.union1d(owners[np.append(True, owners[1:] != owners[:-1])], [ON_RUN])
        scan = tag_scan(self.snapshot, test, "", wanted, None)
        catalog = self._tags or self._catalog(scan, EVERYTHING)
        marked = [part.owners() for part in self._scan(scan, catalog)]
        mask = np.zeros(batch.rows, bool)
        if marked:
            commits = np.concatenate(marked)
            mask = np.isin(owners, commits) | (commits == ON_RUN).any()
        if batch.series.var and not mask.all():
            around = batch.corners and Region(tuple(map(Axis, *batch.corners)))
            scan = tag_scan(self.snapshot, test, batch.series.var, wanted, around)
            if parts := self._scan(scan, catalog):
                tags = Boxes(*map(np.concatenate, zip(*map(_step_boxes, parts), strict=True)))
                mask |= overlap.touched(
                    _step_boxes(whole), tags, disjoint=batch.series.kind == "chunks"
                )
        return mask


_FIRST_ROW = np.zeros(1, np.int64)


def _between(owners: Array, first: int, last: int) -> list[int]:
    """Where the owners from `first` to `last` begin and end."""
    if len(owners) == 1:
        return [0, int(first <= owners.item() <= last)]
    return owners.searchsorted((first, last + 1)).tolist()


@functools.lru_cache(maxsize=1024)
def axis_limits(region: Region, var: str, ndim: int) -> tuple[tuple[int, int, int], ...] | None:
    """The axes that a region limits, each with its ends. None if it holds no cell."""
    limits = tuple(
        (number, LOWEST if a.start is None else a.start, HIGHEST if a.stop is None else a.stop)
        for number, a in enumerate(region.expand(var, ndim, shaped=False))
    )
    return None if any(low >= high for _, low, high in limits) else limits


def _cuts(batch: Batch, limits: tuple[tuple[int, int, int], ...]) -> list[Any] | None:
    """The comparisons that the box needs on this batch. None if it misses the batch."""
    cuts: list[Any] = []
    ndim = batch.series.ndim
    start, stop = batch.corners or ((LOWEST,) * ndim, (HIGHEST,) * ndim)
    for axis, low, high in limits:
        if start[axis] >= high or stop[axis] <= low:
            return None
        if stop[axis] > high:
            cuts.append((axis, np.ndarray.__lt__, high))
        if start[axis] < low:
            cuts.append((ndim + axis, np.ndarray.__gt__, low))
    return cuts


def _may_hold_cells(batch: Batch, cells: Node) -> Any:
    def may(low: Any, high: Any, has_nan: Any) -> Any:
        leaf = functools.partial(
            cell_verdict, batch.series.var, batch.series.type, low, high, has_nan
        )
        return predicate.prune(cells, leaf).may

    if batch.values is not None:
        low, high = batch.cached("range", _typed_range, batch)
        if not may(low, high, np.True_):
            return False
    whole = Part(batch)
    return np.broadcast_to(
        may(whole.stored("min"), whole.stored("max"), batch.stored("nans") > 0), batch.rows
    )


def cells_meeting(where: Node, values_of: Callable[[str], Array]) -> Array:
    """Which cells meet a condition, given each variable's values at them."""

    def column(field: Field) -> Array:
        values = values_of(field.name)
        return np.abs(values) if field.magnitude else values

    with np.errstate(all="ignore"):
        return predicate.evaluate(where, functools.partial(predicate.matches, column=column))


def cell_verdict(var: str, dtype: str, low: Any, high: Any, has_nan: Any, test: Test) -> Verdict:
    """None, some or all of the cells of `var`, from their range and whether any is NaN."""
    if test.field.name != var or any(check.other for check in test.checks):
        return SOME
    has_values = low <= high
    if test.field.magnitude and dtype[0] in "fi":  # complex ranges are of magnitudes already
        if dtype[0] == "i" and np.any(low == np.iinfo(dtype).min):
            return SOME  # NumPy's abs() leaves the lowest integer negative
        least = np.where((low < 0) & (high > 0), 0, np.minimum(abs(low), abs(high)))
        low, high = least, np.maximum(abs(low), abs(high))
    may, must = predicate.within_range(test, low, high)
    may, must = may & has_values, must | ~has_values
    if dtype[0] not in "fc":
        return Verdict(may, must)
    nan_passes = predicate.matches(test, lambda _: np.array([np.nan], low.dtype))[0]
    return Verdict(may | (has_nan & nan_passes), must & (~has_nan | nan_passes))


def _edges(batch: Batch) -> Array:
    """Starts, then stops, an axis to a row, narrow: the form that NumPy compares fastest."""
    start = batch.stored("start").T.astype(np.int64, order="C")
    return columns.narrow(np.concatenate([start, start + batch.stored("size").T]))


def _typed_range(batch: Batch) -> Array:
    return np.array(batch.values, statistic_dtype(np.dtype(batch.series.type)))


def _could_mistake_empty(batch: Batch, test: Test) -> bool:
    """Whether the stored statistics of a chunk with no valid cell could give the wrong answer."""
    if batch.series.type[0] not in "biu" and _TRUE_OF_NAN.isdisjoint([c.op for c in test.checks]):
        return False
    return not test.columns.isdisjoint(("min", "max", "mean"))


_TRUE_OF_NAN = {"!=", "true", "has"}


def _step_boxes(part: Part) -> Boxes:
    """Boxes with their step's commit as one more axis, so that steps never meet."""
    owners, (start, stop) = part.owners(), part.boxes()
    return Boxes(np.column_stack([owners, start]), np.column_stack([owners + 1, stop]))
