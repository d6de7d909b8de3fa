"""The six read patterns. Those that cross each axis in turn have three parts."""

from typing import NamedTuple

from io_patterns.workload.fields import Workload
from io_patterns.workload.grid import Box


class Pattern(NamedTuple):
    number: int
    text: str
    variables: tuple[str, ...]
    box: Box

    def __str__(self) -> str:
        return f"{self.number}. {self.text}"


def patterns(workload: Workload) -> list[Pattern]:
    names, whole = workload.variables, workload.grid.whole
    centre = tuple(slice(n // 4, max(3 * n // 4, 1)) for n in workload.grid.shape)

    def planes(number: int, text: str, within: Box, divisor: int) -> list[Pattern]:
        found = []
        for axis, length in enumerate(workload.grid.shape):
            at = length // divisor
            box = (*within[:axis], slice(at, at + 1), *within[axis + 1 :])
            found.append(Pattern(number, f"{text} across {'xyz'[axis]}", names[:1], box))
        return found

    return [
        Pattern(1, "all variables", names, whole),
        Pattern(2, "one variable", names[:1], whole),
        Pattern(3, "three variables", names[:3], whole),
        *planes(4, "plane", whole, 2),
        Pattern(5, "central box", names[:1], centre),
        *planes(6, "part plane", centre, 4),
    ]
