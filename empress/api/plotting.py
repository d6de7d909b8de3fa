"""Pictures of a run: a slice, and a statistic over time."""

import copy
import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from empress.api.exchange import chosen_run
from empress.api.run import Params, Run
from empress.api.store import Store
from empress.api.store import open as open_store
from empress.core.errors import UsageError, require, unknown
from empress.interop.slices import gather_slice
from empress.interop.trends import gather_trend
from empress.storage import disk

_DOTS_PER_INCH = 120


def plot_slice(
    run: Any,
    var: str,
    step: int | None = None,
    box: Any = None,
    *,
    time: float | None = None,
    where: str | None = None,
    hits: Any = None,
    params: Params = None,
    tags: Any = True,
    outlines: bool = True,
    cmap: Any = "viridis",
    vmin: float | None = None,
    vmax: float | None = None,
    log: bool = False,
    ax: Any = None,
    out: Any = None,
) -> Any:
    """Draw a plane or a line of a variable, with its chunks, hits and tags. Returns the figure.

    run: a run; or a store, or its path, if it has only one.
    step, time, box: as in `run.read`. Axes beyond two are cut in the middle.
    where: marks the chunks that meet this condition.
    hits: or marks these chunks, tags or cells: a table, or a query's text.
    tags: True for all that are on the slice, False for none, or their names.
    ax, out: Matplotlib axes to draw on, and a file to save to.
    """
    colormaps = require("matplotlib", "plot").colormaps
    from empress.interop.drawing import draw_slice

    if isinstance(cmap, str) and cmap not in colormaps:
        raise unknown("colour map", cmap, colormaps)
    if where is not None:
        if hits is not None:
            raise UsageError("give a condition on chunks or the hits of a query, not both")
        hits = f"chunks where {where}"
    picture = gather_slice(
        _plain(run), var, step, box, time=time, hits=hits, params=params, tags=tags
    )
    style: dict[str, Any] = {"outlines": outlines, "cmap": cmap, "vmin": vmin, "vmax": vmax}
    return _figure(lambda ax: draw_slice(ax, picture, log=log, **style), ax, out, (6, 5.2))


def plot_statistic(
    run: Any,
    var: str | None = None,
    statistic: Any = "max",
    *,
    box: Any = None,
    steps: Any = None,
    log: bool = False,
    ax: Any = None,
    out: Any = None,
) -> Any:
    """Draw one or several of min, max, mean, nans and "tag.NAME" over time. Returns the figure.

    A statistic is over the whole chunks that `box` touches, and no data file is opened for it.
    """
    require("matplotlib", "plot")
    from empress.interop.drawing import draw_trend

    trend = gather_trend(_plain(run), var, statistic, box=box, steps=steps)
    return _figure(lambda ax: draw_trend(ax, trend, log=log), ax, out, (6, 4))


def _plain(source: Any) -> Run:
    """A handle of its own, so that one rank can draw without the others."""
    if not isinstance(source, Run):
        store = source if isinstance(source, Store) else open_store(source)
        source = store[chosen_run(store, None, "store[name]")]
    return copy.copy(source)


def _figure(draw: Callable[[Any], None], ax: Any, out: Any, inches: tuple[float, float]) -> Any:
    if ax is None:
        # pyplot shows a figure in a notebook or a window, but holds it until it is closed.
        if out is None:
            make = require("matplotlib.pyplot", "plot").figure
        else:
            make = require("matplotlib.figure", "plot").Figure
        ax = make(figsize=inches, layout="compressed").add_subplot()
    draw(ax)
    figure = ax.figure.figure  # the whole one, if this is a subfigure
    if out is not None:
        _save(figure, out)
    return figure


def _save(figure: Any, out: Any) -> None:
    if not isinstance(out, str | os.PathLike):
        raise UsageError(f"a file is named by a path, not by {out!r}")
    format = Path(out).suffix.lower().removeprefix(".")
    if format not in figure.canvas.get_supported_filetypes():
        raise UsageError(
            f"the name {out} tells no format of pictures; end it in .png, .pdf or .svg"
        )
    picture = io.BytesIO()  # so that a failure to draw leaves an older file as it is
    figure.savefig(picture, format=format, dpi=_DOTS_PER_INCH, bbox_inches="tight")
    with disk.failing_to("write", str(out)):
        Path(out).write_bytes(picture.getvalue())
