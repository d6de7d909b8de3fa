"""A variable as other tools expect it: one array, with the steps as its first axis.

Empress is freer than that. A variable can skip steps, change shape, have no shape, or leave cells
unwritten. The array therefore spans the `hull` of all steps, and some of its cells are missing.
Everything here goes through a run's public methods, so it holds for any kind of run.
"""

import contextlib
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from empress.core.box import Box
from empress.core.columns import Array
from empress.core.coordinates import Coordinate
from empress.core.errors import NotFoundError, UnwrittenError, UsageError
from empress.query.read import not_stored

BLOCK_BYTES = 16 * 2**20
"""About how much of an array is in memory at once."""

MAX_COMPONENTS = 9


class Readable(Protocol):
    """What the modules of this package use of an `empress.Run`."""

    name: str

    @property
    def variables(self) -> Mapping[str, Any]: ...
    @property
    def params(self) -> dict[str, Any]: ...
    def steps(self, *arguments: Any, **filters: Any) -> Any: ...
    def chunks(self, *arguments: Any, **filters: Any) -> Any: ...
    def tags(self, *arguments: Any, **filters: Any) -> Any: ...
    def query(self, *arguments: Any, **filters: Any) -> Any: ...
    def read(self, *arguments: Any, **options: Any) -> Array: ...


@dataclass(frozen=True)
class Field:
    """`bounds` has a box for each step at which the variable can be read."""

    name: str
    dtype: np.dtype[Any]
    units: str | None
    axes: tuple[Coordinate, ...] | None
    bounds: dict[int, Box]
    hull: Box
    is_shaped: bool
    is_stitched: bool

    @property
    def ndim(self) -> int:
        return len(self.hull.start)

    @property
    def component_axis(self) -> int | None:
        """Of four axes, a short last or first one holds the components of each point."""
        ends = (3, 0) if self.ndim == 4 else ()
        return next((axis for axis in ends if self.hull.shape[axis] <= MAX_COMPONENTS), None)

    def readable(self, step: int, wanted: Box | None = None) -> Box | None:
        """Outside its bounds, a stitched variable without a shape still reads as its fill."""
        unbounded = self.is_stitched and not self.is_shaped and step in self.bounds
        return (wanted or self.hull) if unbounded else self.bounds.get(step)

    def coordinate(self, axis: int) -> Coordinate | None:
        """None too where a variable without a shape has outgrown the points of its axis."""
        found = self.axes[axis] if self.axes else None
        if found is None or found.points is None:
            return found
        fits = self.hull.start[axis] >= 0 and self.hull.stop[axis] <= len(found.points)
        return found if fits else None


def stored_names(run: Readable) -> list[str]:
    """The variables that have values, and not only statistics."""
    return [name for name, info in run.variables.items() if not info.summary]


def survey(run: Readable, var: str, steps: Sequence[int]) -> Field | None:
    """The variable over some rising steps; None if none of them holds it."""
    info = run.variables[var]
    if info.summary:
        raise not_stored(var)
    bounds, is_shaped = (_stitched if info.stitch else _plain)(run, info, steps)
    if not bounds:
        return None
    hull = hull_of(set(bounds.values()))
    return Field(var, info.dtype, info.units, info.axes, bounds, hull, is_shaped, info.stitch)


def _plain(run: Readable, info: Any, steps: Sequence[int]) -> tuple[dict[int, Box], bool]:
    """As `bounds_at` for each step, but with one scan for all."""
    try:
        written = run.steps(var=info.name, steps=steps).values("step")
    except NotFoundError:  # it is only defined
        written = []
    shapes = {step: info.shape_at(step) for step in written}
    shapeless = [step for step, shape in shapes.items() if shape is None]
    seen = _written_bounds(run.chunks(info.name, steps=shapeless)) if shapeless else {}
    origin = (0,) * (info.ndim or 0)
    boxes = {shape: Box(origin, shape or origin) for shape in set(shapes.values())}
    return {step: seen.get(step, boxes[shape]) for step, shape in shapes.items()}, not shapeless


def _stitched(run: Readable, info: Any, steps: Sequence[int]) -> tuple[dict[int, Box], bool]:
    bounds = {}
    for step in steps:
        with contextlib.suppress(NotFoundError):  # before its first write
            bounds[step] = info.bounds_at(step)
    return bounds, info.shape is not None


def _written_bounds(chunks: Any) -> dict[int, Box]:
    if not len(chunks):
        return {}
    steps, firsts = np.unique(chunks["step"], return_index=True)  # rows come in step order
    start = np.minimum.reduceat(chunks["start"], firsts).tolist()
    stop = np.maximum.reduceat(chunks["stop"], firsts).tolist()
    return dict(zip(steps.tolist(), map(Box, start, stop), strict=True))


def hull_of(boxes: Iterable[Box]) -> Box:
    """The smallest box around them. Empty ones count only if all are."""

    def around(a: Box, b: Box) -> Box:
        return Box(tuple(map(min, a.start, b.start)), tuple(map(max, a.stop, b.stop)))

    boxes = list(boxes)
    return functools.reduce(around, [box for box in boxes if box.size] or boxes)


def common(a: Box, b: Box | None) -> Box | None:
    """The cells that both hold, if any."""
    if b is None:
        return None
    start, stop = tuple(map(max, a.start, b.start)), tuple(map(min, a.stop, b.stop))
    return Box(start, stop) if all(map(int.__lt__, start, stop)) else None


def relative(box: Box, outer: Box) -> tuple[slice, ...]:
    """`box` as an index into an array that holds `outer`."""
    ends = zip(box.start, box.stop, outer.start, strict=True)
    return tuple(slice(first - origin, last - origin) for first, last, origin in ends)


def read_filled(run: Readable, field: Field, step: int, box: Box, fill: Array) -> Array:
    """Any box, in the type of `fill`, which stands in for the cells that are missing."""
    if (inside := common(box, field.readable(step, box))) is None:
        return np.full(box.shape, fill)
    values = _read_inside(run, field, step, inside, fill)
    if inside == box:
        return values
    padded = np.full(box.shape, fill)
    padded[relative(inside, box)] = values
    return padded


def _read_inside(run: Readable, field: Field, step: int, box: Box, fill: Array) -> Array:
    read = functools.partial(run.read, field.name, step, box)
    if fill.dtype == field.dtype and not field.is_stitched:
        return np.asarray(read(fill=fill[()]))
    try:
        values = read()
    except UnwrittenError:  # `fill` is no value of the stored type; the gaps are what differs
        values = read(fill=0)
        values = np.ma.MaskedArray(values, (values != read(fill=1)) & (values == 0))
    return np.asarray(np.ma.filled(values.astype(fill.dtype, copy=False), fill.item()))


def read_points(
    run: Readable, field: Field, step: int, indices: Sequence[Array], fill: Array
) -> Array:
    """The cells at rising indices along each axis, without holding all that lies between."""
    shape = tuple(map(len, indices))
    if 0 in shape:
        return np.empty(shape, fill.dtype)
    box = Box(tuple(int(i[0]) for i in indices), tuple(int(i[-1]) + 1 for i in indices))
    thinned = [axis for axis, i in enumerate(indices) if (np.diff(i) != 1).any()]
    if thinned and box.size * fill.itemsize > BLOCK_BYTES:
        axis = thinned[0]
        halves = [
            read_points(run, field, step, [*indices[:axis], half, *indices[axis + 1 :]], fill)
            for half in np.array_split(indices[axis], 2)
        ]
        return np.concatenate(halves, axis)
    values = read_filled(run, field, step, box, fill)
    for axis in thinned:
        values = values.take(indices[axis] - box.start[axis], axis)
    return values


def names_of(given: Any) -> list[str]:
    """One name, or several."""
    names = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"give a name or a list of names, not {given!r}")
    return list(dict.fromkeys(names))
