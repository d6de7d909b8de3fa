"""Copying from a served store, and comparing runs that lie at two sites."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from empress.api import served
from empress.api.run import Params, Run
from empress.api.store import open as open_store
from empress.core.errors import ConflictError, RunExistsError, UsageError
from empress.core.table import Table
from empress.query import progress as bars
from empress.query.correlation import correlation_keys, joined
from empress.storage.layout import store_path

_ORIGIN = "pulled_from"
_SEQ = "pulled_at_seq"
_FILTERS = ("var", "box", "steps", "time", "params", "order_by", "limit")
_ON_THE_RUN = "not step >= -inf"


def pull(
    url: str,
    path: Any,
    run: str | None = None,
    where: str | None = None,
    *,
    token: str | None = None,
    certificate: Any = None,
    connections: int = 8,
    progress: bool = False,
    **filters: Any,
) -> int:
    """Copy a run, or every run, into the store at `path`. Returns the bytes that travelled.

    With `where` or any filter of `run.chunks`, only those chunks are copied, with their tags.
    An interrupted pull goes on where it stopped, and a later one fetches only what is new.
    """
    source: Any = served.open_url(url, token, certificate, connections)
    from empress.remote.pulling import pull_run

    bar = functools.partial(bars.of_bytes, shown=progress)
    filters = {name: value for name, value in filters.items() if value is not None}
    if odd := filters.keys() - set(_FILTERS):
        raise UsageError(f"pull has no filter {min(odd)}; it has {', '.join(_FILTERS)}")
    path = store_path(path)
    with source:
        runs = [source[name] for name in (source if run is None else [run])]
        if where is None and not filters.keys() - {"params"}:
            return sum(pull_run(source._reader.link, each.name, path, bar) for each in runs)
        return sum(_pull_hits(each, path, where, filters, bar) for each in runs)


def _pull_hits(
    run: Run, path: Any, where: str | None, filters: dict[str, Any], bar: Callable[..., Any]
) -> int:
    """The copy is an ordinary run, written a step at a time, with gaps where nothing matched."""
    from empress.api.writing import create
    from empress.comm import world

    hits = run.chunks(where=where, **filters)
    if hits and any(run.variables[var].summary for var in set(hits.values("var"))):
        hits = hits[[not run.variables[var].summary for var in hits.values("var")]]
    hits = hits[np.argsort(hits["step"], kind="stable")]  # whatever order chose them
    state = run._snapshot.state
    origin = f"{state.run} {where} {sorted(filters.items())}"
    params = run.params | {_ORIGIN: origin, _SEQ: state.head}
    try:
        copy = create(path, run.name, comm=world.alone(), params=params)
    except RunExistsError:
        _check_is_behind(open_store(path)[run.name], hits, origin, path)
        copy = create(path, run.name, comm=world.alone(), params=params, resume=True)
    with copy:
        hits = hits if copy.last_step is None else hits[hits["step"] > copy.last_step]
        for var in set(hits.values("var")):
            _define_alike(copy, run.variables[var])
        with bar(f'pulling "{run.name}"', hits.nbytes) as advance:
            found = zip(hits, hits.read(), strict=True)
            for (number, _), own in itertools.groupby(found, lambda f: (f[0].step, f[0].commit)):
                _copy_step(run, copy, number, own, advance)
        on_run = run.tags(where=_ON_THE_RUN)
        with copy.tagging() as batch:
            batch.untag(copy.tags(where=_ON_THE_RUN))
            for tag in on_run:
                batch.tag(tag.name, tag.value)
    return hits.nbytes


def _check_is_behind(copy: Run, hits: Table, origin: str, path: str) -> None:
    """Steps can only be added, so those that the copy has must still be what the source has."""
    if copy.params.get(_ORIGIN) != origin:
        raise RunExistsError(f'{path} holds another run "{copy.name}"; pull into another store')
    if copy.last_step is None:
        return
    old = hits[hits["step"] <= copy.last_step]

    def places(chunks: Table) -> set[tuple[Any, ...]]:
        return set(zip(*map(chunks.values, ("step", "var", "start")), strict=True))

    if (old["commit"] > copy.params[_SEQ]).any() or places(old) != places(copy.chunks()):
        raise ConflictError(
            f'the hits in run "{copy.name}" up to step {copy.last_step} have changed since they '
            f"were pulled into {path}; pull into another store"
        )


def _define_alike(copy: Any, variable: Any) -> None:
    axes = variable.axes
    where = axes and {
        "axes": [axis.name for axis in axes],
        "axis_units": [axis.units for axis in axes],
        "origin": [axis.origin for axis in axes],
        "spacing": [axis.spacing for axis in axes],
        "coords": {axis.name: axis.points for axis in axes if axis.points},
    }
    copy.define(
        variable.name, units=variable.units, compression=variable.compression, **where or {}
    )


def _copy_step(
    run: Run, copy: Any, number: int, found: Any, advance: Callable[[int], object]
) -> None:
    time = run.steps(steps=number)["time"][0]
    shape = functools.cache(lambda var: run.variables[var].shape_at(number))
    boxes: dict[str, list[Any]] = {}
    with copy.step(number, None if np.isnan(time) else time) as step:
        for chunk, values in found:
            step.write(chunk.var, values, chunk.start, shape(chunk.var))
            boxes.setdefault(chunk.var, []).append((chunk.start, chunk.stop))
            advance(values.nbytes)
        copied = {var: np.array(own, np.int64) for var, own in boxes.items()}
        for tag in run.tags(steps=number):
            own = copied.get(tag.var)
            if tag.var is None or (
                own is not None
                and ((own[:, 0] < tag.stop) & (own[:, 1] > tag.start)).all(axis=1).any()
            ):
                step.tag(tag.name, tag.value, var=tag.var, box=tag.box)


def correlate(
    left: Run,
    right: Run,
    text: str,
    on: str | Sequence[str] = "step",
    *,
    columns: Sequence[str] | None = None,
    params: Params = None,
    **filters: Any,
) -> Table:
    """Ask two runs the same query, wherever they lie, and pair the rows that agree `on` some keys.

    Only the keys and the `columns` are fetched. Those come twice, as `left.max` and `right.max`.
    """
    keys = [on] if isinstance(on, str) else list(on)
    ours, theirs = correlation_keys(left.params), correlation_keys(right.params)
    for key in keys:
        if key not in ours:
            raise UsageError(f'"{key}" is not a correlation key; those are {", ".join(ours)}')
        if ours[key] != theirs[key]:
            first, second = (each[key]["units"] or "no stated units" for each in (ours, theirs))
            raise UsageError(
                f'cannot join on "{key}": run "{left.name}" has it in {first}, and "{right.name}" '
                f'in {second}; the parameter "time_units" states them'
            )
    tables = [run.query(text, params, **filters) for run in (left, right)]
    if placed := [key for key in keys if ours[key]["type"] == "index"]:
        _check_axes(left, right, placed[0], tables[0], filters.get("var"))
    return joined(tables[0], tables[1], keys, [columns] if isinstance(columns, str) else columns)


def _check_axes(left: Run, right: Run, key: str, table: Table, var: str | None) -> None:
    """Where both runs declare a variable's axes, an index must mean the same place in both."""
    differing = [
        name
        for name, ours in left.variables.items()
        if ours.axes and name in right.variables
        if (theirs := right.variables[name].axes) and _places(ours.axes) != _places(theirs)
    ]
    if not differing:
        return
    used = [var] if var else table.values("var") if "var" in table else table.columns
    for name in set(used).intersection(differing):
        raise UsageError(
            f'cannot join on "{key}": the axes of "{name}" have other units or coordinates '
            f'in run "{left.name}" than in "{right.name}"'
        )


def _places(axes: Any) -> list[tuple[Any, ...]]:
    return [(axis.units, axis.origin, axis.spacing, axis.points) for axis in axes]
