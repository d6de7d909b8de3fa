"""What `run.read` needs from the catalog: which step is meant, its shape, and the chunks."""

import math
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from empress.core.box import Box, Region
from empress.core.coordinates import in_indices
from empress.core.errors import NotFoundError, UsageError, unknown
from empress.core.overlap import Boxes
from empress.core.table import Table
from empress.core.variable import Variable
from empress.query import hits, stitched
from empress.query.mosaic import MOSAIC_CHUNKS, Mosaic
from empress.query.patchwork import Patchwork
from empress.query.read import not_stored
from empress.query.request import TIME_TOLERANCE, step_number, time_value
from empress.query.route import Route
from empress.query.scan import Finder, Scan
from empress.storage.snapshot import Snapshot

_HELD_CHUNKS = 2**15
_HELD_PIECES = 2**13


class Wanted(Struct, frozen=True, tag=True):
    """A box of one variable, at a step, at a time, or at the newest step that holds it."""

    run: str
    var: str
    region: Region
    step: int | None = None
    time: float | None = None

    @classmethod
    def of(cls, run: str, var: Any, box: Any, step: Any, time: Any) -> "Wanted":
        if not isinstance(var, str):
            raise UsageError(f"a variable is named by text, not by {var!r}")
        if step is not None and time is not None:
            raise UsageError("give step= or time=, not both")
        step = None if step is None else step_number(step)
        return cls(run, str(var), Region.of(box), step, None if time is None else time_value(time))


class Cover(Struct, frozen=True):
    """A box in global indices, and the shape of the array that it reads as."""

    step: int
    dtype: str
    box: Box
    shape: tuple[int, ...]


class _Held(NamedTuple):
    """A variable at a step, with all its chunks unless they are very many."""

    commit: int
    step: int
    variable: Variable
    bounds: Box
    mosaic: Mosaic | None


class Covers:
    """Plans the reads of one snapshot, and remembers the steps and boxes that were read last."""

    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self._held: dict[tuple[str, int | None, float | None], _Held] = {}
        self._held_chunks = 0
        self._plans: dict[Wanted, tuple[Cover, Route | Patchwork]] = {}
        self._planned_pieces = 0

    def cover(self, wanted: Wanted) -> tuple[Cover, Route | Patchwork]:
        """With the route to its chunks; or for a stitched variable, with its pieces."""
        if (plan := self._plans.get(wanted)) is None:
            plan = self.plan(wanted)
            if (count := 32 + len(plan[1])) + self._planned_pieces > _HELD_PIECES:
                self._plans, self._planned_pieces = {}, 0
            if count <= _HELD_PIECES:
                self._plans[wanted] = plan
                self._planned_pieces += count
        return plan

    def plan(self, wanted: Wanted) -> tuple[Cover, Route | Patchwork]:
        """As `cover`, for a plan that will not be asked for again."""
        var = wanted.var
        held = self._held.get((var, wanted.step, wanted.time)) or self._hold(wanted)
        variable, shaped = held.variable, held.variable.shape is not None
        state = self._finder.snapshot.state
        region = in_indices(wanted.region, var, state.axes(var), shaped)
        if var in state.stitched:
            box, shape = region.of_sites(variable.ndim).selection(var, held.bounds, shaped)
            return Cover(held.step, variable.dtype, box, shape), self._patchwork(var, held, box)
        box, shape = region.selection(var, held.bounds, shaped)
        mosaic = held.mosaic or _mosaic(self._chunks(var, held.commit, Region.of(box)), variable)
        return Cover(held.step, variable.dtype, box, shape), Route(mosaic, box)

    def _patchwork(self, var: str, held: _Held, box: Box) -> Patchwork:
        state = self._finder.snapshot.state
        layers = state.stitched[var].up_to(held.commit).commits
        fill = state.definitions[var].fill_value
        pieces = stitched.pieces(self._finder, var, layers, box, fill, overlapping=True)
        return Patchwork(pieces, box, fill.itemsize, held.step)

    def _hold(self, wanted: Wanted) -> _Held:
        snapshot, var = self._finder.snapshot, wanted.var
        commit, variable = locate(snapshot, var, wanted.step, wanted.time)
        if variable.summary:
            raise not_stored(var)
        mosaic = None
        is_held = self._finder.reads_files and var not in snapshot.state.stitched
        if is_held and len(chunks := self._chunks(var, commit)) <= MOSAIC_CHUNKS:
            mosaic = _mosaic(chunks, variable)
        if (count := 32 + (len(mosaic.chunks) if mosaic else 0)) + self._held_chunks > _HELD_CHUNKS:
            self._held, self._held_chunks = {}, 0
            self._plans, self._planned_pieces = {}, 0  # their routes hold the mosaics
        step = snapshot.commit(commit).step
        assert step is not None
        held = _Held(commit, step, variable, bounds(self._finder, var, variable, commit), mosaic)
        self._held[var, wanted.step, wanted.time] = held
        self._held_chunks += count
        return held

    def _chunks(self, var: str, commit: int, region: Region | None = None) -> Table:
        return hits.table_of(self._finder, Scan("chunks", None, var, np.array([commit]), region))


def _mosaic(chunks: Table, variable: Variable) -> Mosaic:
    return Mosaic(chunks, variable.ndim, np.dtype(variable.dtype).itemsize)


def bounds(finder: Finder, var: str, variable: Variable, commit: int) -> Box:
    """A variable's shape as a box; without a shape, the bounds of what the step wrote.

    Those of a stitched variable take in the earlier steps too.
    """
    origin = (0,) * variable.ndim
    if variable.shape is not None:
        return Box(origin, variable.shape)
    if (layers := finder.snapshot.state.stitched.get(var)) is not None:
        return stitched.written_bounds(finder, var, variable, layers.up_to(commit).commits)
    chunks = hits.table_of(finder, Scan("chunks", None, var, np.array([commit])))
    return Boxes(chunks["start"], chunks["stop"]).bounds() if len(chunks) else Box(origin, origin)


def locate(
    snapshot: Snapshot, var: str, step: int | None, time: float | None
) -> tuple[int, Variable]:
    """The commit that holds the variable at that step or time, and the variable as it was then."""
    state = snapshot.state
    if var not in state.variables:
        if var in state.definitions:
            raise NotFoundError(
                f'"{var}" is defined in run "{snapshot.name}", but no step holds it'
            )
        raise unknown("variable", var, snapshot.variables, f'run "{snapshot.name}"')
    if var in state.stitched:
        return _locate_stitched(snapshot, var, step, time)
    if step is None and time is None:
        newest = state.written[var]
        commits = [newest] if state.is_live(newest) else state.commits[::-1].tolist()
    else:
        commits = [commit_at(snapshot, step, time)]
    for commit in commits:
        if (variable := snapshot.commit(commit).variables.get(var)) is not None:
            return commit, variable
    where = (
        "no step" if step is None and time is None else f"step {snapshot.commit(commits[0]).step}"
    )
    verb = "holds" if where == "no step" else "does not hold"
    raise NotFoundError(
        f'{where} of run "{snapshot.name}" {verb} "{var}"; run.steps(var=...) lists those that do'
    )


def _locate_stitched(
    snapshot: Snapshot, var: str, step: int | None, time: float | None
) -> tuple[int, Variable]:
    """Every step from its first write on holds a stitched variable."""
    state, layers = snapshot.state, snapshot.state.stitched[var]
    if time is not None:
        commit = commit_up_to(snapshot, time)
    elif step is not None:
        commit = commit_at(snapshot, step)
    else:
        commit = int(state.commits[-1]) if len(state.commits) else 0
    if len(shown := layers.up_to(commit).commits):
        return commit, stitched.variable_at(snapshot, var, shown)
    if not commit or not len(layers.steps):
        raise NotFoundError(f'no step of run "{snapshot.name}" holds "{var}"')
    raise NotFoundError(
        f'step {snapshot.commit(commit).step} of run "{snapshot.name}" does not hold "{var}", '
        f"which is first written in step {layers.steps[0]}"
    )


def commit_up_to(snapshot: Snapshot, time: float) -> int:
    """The latest step at or before a time."""
    state = snapshot.state
    slack = TIME_TOLERANCE * abs(time)
    earlier = np.flatnonzero(state.times <= time + slack)
    if not len(earlier) or state.times[earlier[-1]] >= time - slack:
        return commit_at(snapshot, None, time)
    commit = int(state.commits[earlier[-1]])
    for hidden, (number, at) in reversed(state.hidden.items()):
        if hidden > commit and at <= time + slack:  # an older step would be the wrong answer
            raise _hidden(snapshot, number)
    return commit


def commit_at(snapshot: Snapshot, step: int | None, time: float | None = None) -> int:
    state = snapshot.state
    if time is not None:
        distance = np.abs(state.times - time)
        close = distance <= TIME_TOLERANCE * np.maximum(abs(time), np.abs(state.times))
        if close.any():
            return int(state.commits[distance == distance[close].min()][-1])
        for number, at in state.hidden.values():
            if math.isclose(at, time, rel_tol=TIME_TOLERANCE):
                raise _hidden(snapshot, number)
        raise _no_such(snapshot, "time", time, state.times[~np.isnan(state.times)])
    row = state.steps.searchsorted(step)
    if row == len(state.steps) or state.steps[row] != step:
        if any(number == step for number, _ in state.hidden.values()):
            raise _hidden(snapshot, step)
        raise _no_such(snapshot, "number", step, state.steps)
    return int(state.commits[row])


def _hidden(snapshot: Snapshot, step: int | None) -> NotFoundError:
    return NotFoundError(
        f'step {step} of run "{snapshot.name}" is hidden; run.show({step}) shows it'
    )


def _no_such(snapshot: Snapshot, what: str, value: Any, known: Any) -> NotFoundError:
    row = known.searchsorted(value)
    nearest = " and ".join(map(repr, known[max(0, row - 1) : row + 1].tolist()))
    hint = f"the nearest: {nearest}" if nearest else f"no step has a {what} yet"
    return NotFoundError(f'run "{snapshot.name}" has no step with the {what} {value!r}; {hint}')
