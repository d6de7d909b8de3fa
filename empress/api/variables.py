"""A run's variables, as users see them."""

import fnmatch
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from empress.core.box import Box, Index
from empress.core.coordinates import Coordinate
from empress.core.errors import UsageError, unknown
from empress.core.variable import Definition
from empress.query import cover
from empress.query.request import step_number
from empress.query.scan import Scanner
from empress.storage.snapshot import Snapshot


@dataclass(frozen=True)
class VariableInfo:
    """`shape` is the newest, and None for a variable that was never given one."""

    name: str
    dtype: np.dtype[Any] | None
    shape: Index | None
    ndim: int | None
    units: str | None
    compression: str | None
    axes: tuple[Coordinate, ...] | None
    summary: bool
    stitch: bool
    fill: Any  # of a stitched variable, in its dtype; otherwise None
    _snapshot: Snapshot = field(repr=False, compare=False)

    def shape_at(self, step: int) -> Index | None:
        return cover.locate(self._snapshot, self.name, step_number(step), None)[1].shape

    def bounds_at(self, step: int | None = None) -> Box:
        """The cells that `read` gives without a box; by default at the newest step."""
        number = None if step is None else step_number(step)
        commit, variable = cover.locate(self._snapshot, self.name, number, None)
        return cover.bounds(Scanner(self._snapshot), self.name, variable, commit)


class Variables(Mapping[str, VariableInfo]):
    """The variables that a live step holds or that were defined, by name."""

    def __init__(self, snapshot: Snapshot, uncommitted: Mapping[str, Definition]) -> None:
        self._snapshot = snapshot
        self._definitions = {**snapshot.state.definitions, **uncommitted}
        self._names = dict.fromkeys(sorted({*snapshot.variables, *self._definitions}))

    def known_as(self, name: Any) -> Any:
        """h5py shows a dataset's path with a leading slash, which an indexed variable lacks."""
        is_path = isinstance(name, str) and name.startswith("/") and name not in self._names
        return name[1:] if is_path and name[1:] in self._names else name

    def __getitem__(self, name: str) -> VariableInfo:
        name = self.known_as(name)
        if name not in self._names:
            raise unknown("variable", name, self._names, f'run "{self._snapshot.name}"')
        defined = self._definitions.get(name, Definition())
        written = self._snapshot.variables.get(name)
        if written is None and len(self._snapshot.state.layers(name).commits):
            written = self._snapshot.state.variables[name]  # it outlives the steps that wrote it
        dtype, shape = (written or defined).dtype, (written or defined).shape
        return VariableInfo(
            name,
            None if dtype is None else np.dtype(dtype),
            shape,
            written.ndim if written else None if shape is None else len(shape),
            defined.units,
            defined.compression,
            defined.axes,
            bool(written and written.summary),
            defined.fill is not None,
            None if defined.fill is None else defined.fill_value[()],
            self._snapshot,
        )

    def matching(self, pattern: str) -> list[str]:
        """The names that match a glob such as "rho_*"; or, with no wildcard, contain it."""
        if not isinstance(pattern, str):
            raise UsageError(f"a pattern of names is text, not {pattern!r}")
        if set(pattern).isdisjoint("*?["):
            return [name for name in self._names if pattern in name]
        return [name for name in self._names if fnmatch.fnmatchcase(name, pattern)]

    def __contains__(self, name: object) -> bool:
        return self.known_as(name) in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<variables: {', '.join(self._names) or 'none'}>"
