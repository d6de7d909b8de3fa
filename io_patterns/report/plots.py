"""A plot for each case: every figure as a dot, beside its target."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from io_patterns.cases import Case
from io_patterns.harness.figures import FASTER, Figure
from io_patterns.report.table import amount

_COLOURS = {"met": "#0072b2", "missed": "#d55e00", "": "#777777"}
_ROW_INCHES = 0.24


def draw(case: Case, figures: Sequence[Figure], path: Path) -> None:
    """One panel for each unit."""
    panels = [[f for f in figures if f.unit == u] for u in dict.fromkeys(f.unit for f in figures)]
    heights = [len(panel) + 1 for panel in panels]
    inches = _ROW_INCHES * sum(heights) + 0.6 * len(panels) + 0.8
    canvas = Canvas((11, inches), layout="constrained")
    grid = canvas.subplots(len(panels), squeeze=False, height_ratios=heights)
    for axes, panel in zip(grid.flat, panels, strict=True):
        _panel(axes, panel)
    canvas.suptitle(case.title + (" (logical ranks)" if case.is_logical else ""))
    keys = [
        Line2D([], [], color=colour, marker="o", ls="", label=verdict or "no target")
        for verdict, colour in _COLOURS.items()
    ]
    keys.append(Line2D([], [], color="black", marker="|", ms=12, ls="", label="target"))
    canvas.legend(handles=keys, loc="outside lower right", ncols=len(keys), frameon=False)
    canvas.savefig(path, dpi=100)


def _panel(axes: Axes, figures: Sequence[Figure]) -> None:
    unit = figures[0].unit
    is_ratio = unit.startswith("×")
    origin = 1 if is_ratio else 0
    for row, figure in enumerate(figures):
        text = "absent" if figure.value is None else amount(figure.value, unit)
        axes.text(1.01, row, text, transform=axes.get_yaxis_transform(), va="center", size=9)
        if figure.value is not None:
            colour = _COLOURS[figure.verdict]
            axes.plot([origin, figure.value], [row, row], "-o", color=colour, markevery=[1])
        if figure.target:
            axes.plot(figure.target.bound, row, "k|", markersize=12)
    axes.axvline(origin, color="#bbbbbb", zorder=0)
    if is_ratio:
        axes.set_xscale("log")
        low, high = axes.get_xlim()
        axes.set_xlim(min(low, 0.45), max(high, 2.2))
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
    labels = [" vs ".join(filter(None, (figure.work, figure.against))) for figure in figures]
    axes.set_yticks(range(len(figures)), labels, size=9)
    axes.set_ylim(len(figures) - 0.3, -0.7)
    axes.set_xlabel(f"{unit} ({'higher' if unit == FASTER else 'lower'} is better)")
    axes.spines[["top", "right"]].set_visible(False)
