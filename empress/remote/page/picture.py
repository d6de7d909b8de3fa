"""A plane of a variable as a small picture, at a bounded cost however large the variable is."""

import numpy as np
from msgspec import Struct

from empress.core.box import Box
from empress.core.columns import Array
from empress.core.errors import UsageError
from empress.query import cover
from empress.query.cover import Wanted
from empress.query.reader import FileReader
from empress.remote.shelf import Shelf

_MAX_PIXELS = 512  # along each side
_MAX_CELLS = 4096  # along each side; of a wider plane, the middle is shown
_STRIP_PIXELS = 16
_NO_VALUE = 255


class Plane(Struct, forbid_unknown_fields=True):
    """Along up to two `axes`, and on the others through `at`, or else the middle."""

    run: str
    var: str
    step: int
    axes: list[int]
    at: list[int | None] = []


class Picture(Struct):
    """`levels` has a byte for every `stride`-th cell: 0 at `low`, 254 at `high`, 255 for none."""

    bounds: Box
    box: Box
    stride: int
    height: int
    width: int
    low: float
    high: float
    levels: bytes


def draw(shelf: Shelf, plane: Plane) -> Picture:
    reader = shelf.reader(shelf.pins(plane.run))
    finder = reader.finder(plane.run)
    commit, variable = cover.locate(finder.snapshot, plane.var, plane.step, None)
    bounds = cover.bounds(finder, plane.var, variable, commit)
    box = _box(plane, bounds)
    height, width = [1, 1, *(box.shape[axis] for axis in sorted(plane.axes))][-2:]
    stride = -(-max(height, width) // _MAX_PIXELS)

    def sample(rows: range) -> Array:
        cells = list(box.slices)
        if len(plane.axes) == 2:
            top = box.start[axis := min(plane.axes)]
            cells[axis] = slice(top + rows.start, top + rows.stop)
        wanted = Wanted.of(plane.run, plane.var, tuple(cells), plane.step, None)
        return _values(reader, wanted, variable.dtype).reshape(-1, width)[::stride, ::stride]

    rows, thickness = range(height), _STRIP_PIXELS * stride
    image = np.concatenate([sample(rows[n : n + thickness]) for n in rows[::thickness]])
    finite = image[np.isfinite(image)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    scaled = np.clip((image / 2 - low / 2) / (high / 2 - low / 2 or 1), 0, 1) * (_NO_VALUE - 1)
    levels = np.where(np.isnan(image), _NO_VALUE, scaled.round()).astype(np.uint8)
    return Picture(bounds, box, stride, len(image), image.shape[1], low, high, levels.tobytes())


def _box(plane: Plane, bounds: Box) -> Box:
    ndim = len(bounds.start)
    if len(set(plane.axes) & set(range(ndim))) != len(plane.axes) or len(plane.axes) != min(
        2, ndim
    ):
        raise UsageError(f'a slice of "{plane.var}" lies along {min(2, ndim)} of its {ndim} axes')
    if not bounds.size:
        raise UsageError(f'"{plane.var}" has no cells at step {plane.step}')
    start, stop = [], []
    for axis, (low, high) in enumerate(zip(bounds.start, bounds.stop, strict=True)):
        length = min(high - low, _MAX_CELLS) if axis in plane.axes else 1
        given = plane.at[axis] if axis < len(plane.at) and axis not in plane.axes else None
        start.append(
            (low + high - length) // 2 if given is None else min(max(given, low), high - 1)
        )
        stop.append(start[-1] + length)
    return Box(tuple(start), tuple(stop))


def _values(reader: FileReader, wanted: Wanted, dtype: str) -> Array:
    """As floats, with NaN where a cell is masked or was never written."""

    def read(fill: float) -> Array:
        return reader.read(lambda: wanted, None, fill, False)

    if dtype[0] in "fc":
        return (np.abs(read(np.nan)) if dtype[0] == "c" else read(np.nan)).astype(float)
    values = read(0)
    return np.where(values == read(1), values, np.nan)  # an integer has no NaN to fill with
