"""What the user has chosen: which datasets to take, and what makes a step."""

import fnmatch
import numbers
import re
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from empress.core.errors import UsageError

_STEP = re.compile(r"\{step\}|%0?\d*T")


class Rules(Struct, frozen=True, omit_defaults=True):
    """A run keeps these among its parameters, so that later files are read alike."""

    step_axis: int | str | None = None
    step_pattern: str | None = None
    include: tuple[str, ...] | None = None
    exclude: tuple[str, ...] | None = None

    @classmethod
    def of(cls, step_axis: Any, step_pattern: Any, include: Any, exclude: Any) -> "Rules":
        if isinstance(step_axis, numbers.Integral) and not isinstance(step_axis, bool):
            step_axis = int(step_axis)
        elif step_axis is not None and not (isinstance(step_axis, str) and step_axis):
            raise UsageError(f"step_axis is a dimension's name or an axis, not {step_axis!r}")
        if step_pattern is not None:
            if not isinstance(step_pattern, str) or len(_STEP.findall(step_pattern)) != 1:
                raise UsageError(
                    f'step_pattern holds {{step}} once, as in "data/{{step}}"; not {step_pattern!r}'
                )
            if step_axis is not None:
                raise UsageError("give step_axis or step_pattern, not both")
        return cls(step_axis, step_pattern, _globs("include", include), _globs("exclude", exclude))

    def wants(self, *names: str) -> bool:
        """Whether to take what goes by these names. A glob for a group takes all within it."""

        def matches(globs: Iterable[str]) -> bool:
            return any(
                name == glob
                or fnmatch.fnmatchcase(name, glob)
                or fnmatch.fnmatchcase(name, f"{glob}/*")
                for glob in globs
                for name in names
            )

        return (self.include is None or matches(self.include)) and not matches(self.exclude or ())

    def place(self, path: str) -> tuple[int | None, str, str] | None:
        """A dataset's step number, its step's group and its variable; None outside the pattern."""
        if self.step_pattern is None:
            return None, "", path
        before, after = (
            re.escape(part).replace(r"\*", "[^/]*?")
            for part in _STEP.split(self.step_pattern.strip("/"))
        )
        if (found := re.fullmatch(rf"({before}([0-9]{{1,18}}){after})(?:/(.*))?", path)) is None:
            return None
        if found[3]:
            # What a * stood for tells the groups of one step apart, so it stays in the name.
            parts = zip(self.step_pattern.strip("/").split("/"), found[1].split("/"), strict=True)
            kept = [name for part, name in parts if "*" in part and not _STEP.search(part)]
            return int(found[2]), found[1], "/".join([*kept, found[3]])
        # The pattern names the dataset itself, as "u_{step}" does.
        name = path[: found.start(2)].rstrip("/_-.") + path[found.end(2) :]
        return int(found[2]), "", name.strip("/") or "data"


def _globs(what: str, given: Any) -> tuple[str, ...] | None:
    if given is None:
        return None
    several = isinstance(given, Iterable) and not isinstance(given, str)
    globs = tuple(given) if several else (given,)
    if not all(isinstance(glob, str) for glob in globs):
        raise UsageError(f'{what} is a glob or a list of them, such as "fields/*"; not {given!r}')
    return tuple(glob.strip("/") for glob in globs)
