"""What a picture of a slice shows, gathered as plain values for whatever draws it."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from empress.core.box import Box, Region
from empress.core.columns import Array
from empress.core.coordinates import Coordinate, in_indices
from empress.core.errors import NotFoundError, UsageError
from empress.core.table import Table
from empress.interop.dimensions import DIRECTIONS
from empress.interop.fields import Field, Readable, names_of, read_points, survey
from empress.query.find import Cells
from empress.query.hits import Chunks, Tags
from empress.query.request import step_number, time_value

MAX_SAMPLES = 2048
"""Along each side. A longer one shows every n-th cell."""


class Side(NamedTuple):
    """One of the variable's axes that the slice runs along."""

    axis: int
    start: int
    stop: int
    stride: int
    coordinate: Coordinate | None

    @property
    def label(self) -> str:
        if self.coordinate is None:
            return f"axis {self.axis}"
        return with_units(self.coordinate.name, self.coordinate.units)

    def faces(self, index: Any = None) -> Array:
        """Where the cells at `index` begin, in the units shown; by default, around each sample."""
        if index is None:
            index = [*range(self.start, self.stop, self.stride), self.stop]
        coordinate = self.coordinate or Coordinate("")
        if coordinate.points is None:
            return coordinate.at(np.asarray(index) - 0.5)
        points = np.array(coordinate.points)
        if len(points) == 1:
            return points[0] + np.asarray(index) - 0.5
        padded = np.pad(points, 1, "reflect", reflect_type="odd")
        return ((padded[:-1] + padded[1:]) / 2)[index]


class TagBoxes(NamedTuple):
    name: str
    boxes: Array
    values: list[Any]


@dataclass(frozen=True)
class Slice:
    """A line, or a plane whose first side runs across. In `values`, a missing cell is NaN.

    Boxes are cut to the slice, in the units shown: arrays of shape (boxes, 2 corners, sides).
    """

    run: str
    var: str
    step: int
    time: float | None
    label: str
    position: str  # along the other axes
    sides: tuple[Side, ...]
    values: Array
    outlines: Array
    hits: Array
    hit_cells: Array | None  # a mask like `values`, of the samples that stand for a cell found
    tags: list[TagBoxes]


def with_units(name: str, units: str | None) -> str:
    return f"{name} ({units})" if units else name


def gather_slice(
    run: Readable,
    var: str,
    step: int | None = None,
    box: Any = None,
    *,
    time: float | None = None,
    hits: Any = None,
    params: Any = None,
    tags: Any = True,
    max_samples: int = MAX_SAMPLES,
) -> Slice:
    """Where `box` leaves more than two axes, the last ones are cut in the middle.

    `hits` is a table of chunks, tags or cells, or the text of a query for one.
    `tags` is True for all that are on boxes of the variable, False for none, or their names.
    """
    step, at = _step_and_time(run, var, step, time)
    if (field := survey(run, var, [step])) is None:
        raise NotFoundError(
            f'step {step} of run "{run.name}" does not hold "{var}"; '
            "run.steps(var=...) lists those that do"
        )
    cut, axes = _cut(field, Region.of(box))
    sides = tuple(
        Side(n, cut.start[n], cut.stop[n], -(-cut.shape[n] // max_samples), field.coordinate(n))
        for n in axes
    )
    strides = {side.axis: side.stride for side in sides}
    indices = [np.arange(cut.start[n], cut.stop[n], strides.get(n, 1)) for n in range(field.ndim)]
    is_complex = field.dtype.kind == "c"
    missing = np.array(np.nan, np.promote_types(field.dtype, np.float32))
    values = read_points(run, field, step, indices, missing).reshape(
        [len(indices[n]) for n in axes]
    )
    ways = [side.coordinate and DIRECTIONS.get(side.coordinate.name.lower()) for side in sides]
    if ways in ([1, 0], [2, 0], [2, 1]):  # as in (lat, lon), where the second runs across
        sides, values = sides[::-1], values.T

    if isinstance(hits, str):
        own = {} if hits.lower().split()[:1] == ["cells"] else {"var": var}
        hits = run.query(hits, params, steps=step, **own, **_narrowing(hits, cut))
    found = _hits_here(hits, run.name, var, step)
    on_boxes = run.tags(var=var, steps=step, box=cut) if tags else None
    return Slice(
        run.name,
        var,
        step,
        at,
        with_units(f"|{var}|" if is_complex else var, field.units),
        ", ".join(_position(field, n, cut.start[n]) for n in range(field.ndim) if n not in axes),
        sides,
        np.abs(values) if is_complex else values,
        _corners(run.chunks(var, steps=step, box=cut), cut, sides),
        _corners(None if isinstance(found, Cells) else found, cut, sides),
        _cell_mask(found, cut, sides, values.shape) if isinstance(found, Cells) else None,
        [] if on_boxes is None else _tag_boxes(run, on_boxes, tags, cut, sides),
    )


def _narrowing(text: str, cut: Box) -> dict[str, Any]:
    """Searching only the slice is cheaper, but would change what a limit keeps."""
    return {} if "limit" in text.lower().split() else {"box": cut}


def _step_and_time(run: Readable, var: str, step: Any, time: Any) -> tuple[int, float | None]:
    """As `run.read` chooses."""
    is_stitched = run.variables[var].stitch
    if step is not None and time is not None:
        raise UsageError("give a step or a time, not both")
    if step is not None:
        rows, what = run.steps(steps=step_number(step)), f"no step {step}"
    elif time is not None:
        time = time_value(time)
        rows, what = run.steps(time=(None, time) if is_stitched else time), f"no step by {time}"
    else:
        rows, what = run.steps(var=None if is_stitched else var), f'no step with "{var}"'
    if not len(rows):
        raise NotFoundError(f'run "{run.name}" has {what}; run.steps() lists its steps')
    return rows[-1].step, None if math.isnan(rows[-1].time) else rows[-1].time


def _cut(field: Field, region: Region) -> tuple[Box, list[int]]:
    """The cells shown, and the one or two axes that they run along."""
    region = in_indices(region, field.name, field.axes, field.is_shaped)
    box = region.within(field.name, field.hull, field.is_shaped)
    given = region.expand(field.name, field.ndim, field.is_shaped)
    free = [n for n, axis in enumerate(given) if not axis.dropped]
    if not box.size or not free:
        raise UsageError(
            f'the box {box} of "{field.name}" has no line or plane of cells to draw; '
            "for one value a step, plot a statistic"
        )
    long = [n for n in free if box.shape[n] > 1] or free[:1]
    axes = sorted(sorted(long, key=lambda n: n == field.component_axis)[:2])
    start, stop = list(box.start), list(box.stop)
    for n in set(free) - set(axes):
        start[n] += box.shape[n] // 2
        stop[n] = start[n] + 1
    return Box(tuple(start), tuple(stop)), axes


def _position(field: Field, axis: int, index: int) -> str:
    if (coordinate := field.coordinate(axis)) is None:
        return f"axis {axis} at {index}"
    return f"{coordinate.name} = {float(coordinate.at(index)):.6g} {coordinate.units or ''}".strip()


def _hits_here(hits: Any, run: str, var: str, step: int) -> Table | None:
    if hits is None:
        return None
    if not isinstance(hits, Chunks | Tags | Cells):
        raise UsageError("hits are chunks, tags or cells, or the text of a query for them")
    here = (hits["run"] == run) & (hits["step"] == step)
    return hits[here if isinstance(hits, Cells) else here & (hits["var"] == var)]


def _corners(rows: Table | None, cut: Box, sides: tuple[Side, ...]) -> Array:
    """Of the rows' boxes that cross the slice."""
    if not rows:
        return np.empty((0, 2, len(sides)))
    # Where a table mixes tags on steps and on boxes, its corners are tuples.
    start, stop = (np.array(rows.values(end), np.int64) for end in ("start", "stop"))
    start, stop = np.maximum(start, cut.start), np.minimum(stop, cut.stop)
    corners = np.stack([start, stop], axis=1)[(start < stop).all(axis=1)]
    return np.stack([side.faces(corners[..., side.axis]) for side in sides], axis=-1)


def _cell_mask(cells: Cells, cut: Box, sides: tuple[Side, ...], shape: tuple[int, ...]) -> Array:
    mask = np.zeros(shape, bool)
    if len(cells):
        if cells.index.shape[1] != len(cut.start):
            raise UsageError("the cells found and the variable shown differ in their axes")
        index = cells.index[((cells.index >= cut.start) & (cells.index < cut.stop)).all(axis=1)]
        mask[tuple((index[:, side.axis] - side.start) // side.stride for side in sides)] = True
    return mask


def _tag_boxes(
    run: Readable, tags: Table, wanted: Any, cut: Box, sides: tuple[Side, ...]
) -> list[TagBoxes]:
    names = sorted(set(tags.values("name"))) if wanted is True else names_of(wanted)
    found = []
    for name in names:
        if own := tags[tags["name"] == name]:
            found.append(TagBoxes(name, _corners(own, cut, sides), own.values("value")))
        else:
            run.tags(name, limit=0)  # raises for a name that the run does not know
    return found
