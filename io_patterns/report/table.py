"""Figures as Markdown."""

from collections.abc import Iterable, Mapping, Sequence

from io_patterns.cases import Case
from io_patterns.harness.figures import Figure

_HEADER = "work", "against", "Empress", "other", "figure", "target", "verdict"


def facts(title: str, known: Mapping[str, object]) -> str:
    return f"**{title}:** " + "; ".join(f"{name} {value}" for name, value in known.items()) + "."


def section(case: Case, figures: Sequence[Figure]) -> str:
    mark = " †" if case.is_logical else ""
    lines = [_HEADER, ["---"] * len(_HEADER), *(_cells(figure, mark) for figure in figures)]
    table = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    footnote = "† From logical ranks, which one process plays in turn." if mark else ""
    return "\n\n".join(filter(None, [f"## {case.title}", case.notes, table, footnote]))


def _cells(figure: Figure, mark: str) -> Iterable[str]:
    times = map(_duration, figure.seconds) if figure.seconds else ("", "")
    value = "" if figure.value is None else amount(figure.value, figure.unit) + mark
    verdict = "**missed**" if figure.verdict == "missed" else figure.verdict
    return figure.work, figure.against, *times, value, _target(figure), verdict


def _target(figure: Figure) -> str:
    if (target := figure.target) is None:
        return ""
    text = f"{'≤' if target.is_limit else '≥'} {amount(target.bound, figure.unit)}"
    return f"{text}, or under {_duration(target.or_under_s)}" if target.or_under_s else text


def amount(value: float, unit: str) -> str:
    number = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return number + (unit if unit[0] in "×%" else f" {unit}")


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return amount(seconds * scale, unit)
