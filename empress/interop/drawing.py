"""Slices and trends on Matplotlib's axes.

Names and units are users' text. Every call that shows some turns off `parse_math` and `usetex`.
"""

import itertools
from typing import Any

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.colors import ListedColormap, LogNorm, Normalize
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from empress.core.columns import Array
from empress.core.errors import UsageError
from empress.core.text import cell_text
from empress.interop.slices import Side, Slice
from empress.interop.trends import Trend

_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
_OUTLINE, _HIT, _MISSING = "#9a9a9a", "#ff3030", "#e4e4e4"
_TAG_COLOURS = ("#00d8ff", "#ff40ff", "#ffa500", "#c8a078", "#000000")  # none is in viridis
_MAX_LEGEND_TAGS = 8
_MAX_TRUE_ASPECT = 8  # a thinner slice is stretched, so that it can be seen
_MAX_MARKERS = 60


def draw_slice(
    ax: Any, picture: Slice, *, outlines: bool, cmap: Any, vmin: Any, vmax: Any, log: bool
) -> None:
    if vmin is not None and vmax is not None and not vmin < vmax:
        raise UsageError(f"vmin={vmin} must lie below vmax={vmax}")
    values = np.ma.masked_invalid(picture.values.astype(np.float64))
    if log:
        values = np.ma.masked_less_equal(values, 0)
        if not values.count() or any(end is not None and end <= 0 for end in (vmin, vmax)):
            raise UsageError("a logarithmic scale needs positive values and limits")
    if len(picture.sides) == 2:
        _draw_plane(ax, picture, values, cmap, (LogNorm if log else Normalize)(vmin, vmax))
    else:
        _draw_line(ax, picture, values)
        ax.set_yscale("log" if log else "linear")
        ax.set_ylim(vmin, vmax)
    ax.set_xlabel(picture.sides[0].label, **_PLAIN)
    when = f"step {picture.step}" + ("" if picture.time is None else f", time {picture.time:.6g}")
    ax.set_title(f"{picture.run}: {', '.join(filter(None, [when, picture.position]))}", **_PLAIN)
    _draw_boxes(ax, picture, outlines)


def _draw_plane(ax: Any, picture: Slice, values: Array, cmap: Any, norm: Any) -> None:
    across, up = (side.faces() for side in picture.sides)
    ax.set_facecolor(_MISSING)
    mesh = ax.pcolormesh(across, up, values.T, cmap=cmap, norm=norm, rasterized=True)
    if picture.hit_cells is not None:
        found = np.ma.masked_equal(picture.hit_cells.T.astype(np.uint8), 0)
        ax.pcolormesh(across, up, found, cmap=ListedColormap([_HIT]), alpha=0.6, rasterized=True)
    units = {side.coordinate and side.coordinate.units for side in picture.sides}
    if len(units) == 1 and 1 / _MAX_TRUE_ASPECT <= np.ptp(up) / np.ptp(across) <= _MAX_TRUE_ASPECT:
        ax.set_aspect("equal")
    ax.set_ylabel(picture.sides[1].label, **_PLAIN)
    for axis, side in zip((ax.xaxis, ax.yaxis), picture.sides, strict=True):
        _tick_whole_indices(axis, side)
    beside = ax.inset_axes((1.04, 0, 0.04, 1))  # which follows the plane, whatever its aspect
    ax.figure.colorbar(mesh, cax=beside).set_label(picture.label, **_PLAIN)


def _draw_line(ax: Any, picture: Slice, values: Array) -> None:
    faces = picture.sides[0].faces()
    centres = (faces[:-1] + faces[1:]) / 2
    ax.plot(centres, values, marker="." if len(centres) <= _MAX_MARKERS else "")
    if picture.hit_cells is not None:
        ax.plot(centres[picture.hit_cells], values[picture.hit_cells], ".", color=_HIT)
    ax.set_ylabel(picture.label, **_PLAIN)
    _tick_whole_indices(ax.xaxis, picture.sides[0])


def _tick_whole_indices(axis: Any, side: Side) -> None:
    if side.coordinate is None:
        axis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 5, 10]))


def _draw_boxes(ax: Any, picture: Slice, outlines: bool) -> None:
    legend = []

    def layer(label: str, boxes: Array, colour: str, width: float, dashes: Any = "-") -> None:
        style: dict[str, Any] = {"edgecolor": colour, "linewidth": width, "linestyle": dashes}
        if len(boxes):
            ax.add_collection(_rectangles(ax, boxes, style), autolim=False)
            legend.append((label, Patch(facecolor="none", **style)))

    if outlines:
        layer("chunks", picture.outlines, _OUTLINE, 0.6)
    layer("hits", picture.hits, _HIT, 3)
    if picture.hit_cells is not None and picture.hit_cells.any():
        legend.append(("hits", Patch(color=_HIT, alpha=0.6)))
    listed = len(legend) + _MAX_LEGEND_TAGS
    for tag, colour in zip(picture.tags, itertools.cycle(_TAG_COLOURS)):
        value = "" if tag.values[1:] or tag.values[0] is None else f" = {cell_text(tag.values[0])}"
        layer(f"tag.{cell_text(tag.name)}{value}", tag.boxes, colour, 1.1, (0, (3, 4)))
    _legend(ax, legend[:listed])


def _rectangles(ax: Any, boxes: Array, style: dict[str, Any]) -> Any:
    """Along a line, a box spans the whole height."""
    transform = ax.transData
    if boxes.shape[2] == 1:
        boxes = np.dstack([boxes, np.broadcast_to([0, 1], boxes.shape[:2])])
        transform = ax.get_xaxis_transform()
    corners = np.dstack([boxes[:, [0, 1, 1, 0], 0], boxes[:, [0, 0, 1, 1], 1]])
    return PolyCollection(list(corners), facecolor="none", transform=transform, **style)


def draw_trend(ax: Any, trend: Trend, *, log: bool) -> None:
    legend = []
    for name, (positions, values) in trend.lines.items():
        # Tags may have several values a step, and a line through those would mean nothing.
        is_cloud = len(np.unique(positions)) < len(positions)
        marker = "." if is_cloud or len(positions) <= _MAX_MARKERS else ""
        (line,) = ax.plot(positions, values, marker=marker, linestyle="" if is_cloud else "-")
        legend.append((name, line))
    if log:
        if not any((values > 0).any() for _, values in trend.lines.values()):
            raise UsageError("a logarithmic scale needs positive values")
        ax.set_yscale("log")
    if trend.along == "step":
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    ax.grid(alpha=0.3)
    ax.set_xlabel(trend.along)
    ax.set_ylabel(trend.label, **_PLAIN)
    ax.set_title(trend.run, **_PLAIN)
    _legend(ax, legend if legend[1:] else [])


def _legend(ax: Any, entries: list[tuple[str, Any]]) -> None:
    """Below the axes, where it hides no value."""
    if not entries:
        return
    legend = ax.legend(
        [handle for _, handle in entries],
        ["-"] * len(entries),  # the legend would typeset its labels while it lays them out
        loc="upper center",
        bbox_to_anchor=(0.5, -0.14),
        ncols=4 if sum(len(label) for label, _ in entries[:4]) < 48 else 2,
        frameon=False,
        fontsize="small",
    )
    for text, (label, _) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=label, **_PLAIN)
