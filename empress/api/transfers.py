"""Copying from a served store, and comparing runs that lie at two sites."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from empress.api import served
from empress.api.run import Params, Run
from empress.core.errors import RunExistsError, UsageError
from empress.core.table import Table
from empress.query import progress as bars
from empress.query.correlation import correlation_keys, joined
from empress.storage.layout import store_path

_ORIGIN = "pulled_from"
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
    with source:
        runs = [source[name] for name in (source if run is None else [run])]
        if where is None and not filters.keys() - {"params"}:
            return sum(
                pull_run(source._reader.link, each.name, store_path(path), bar) for each in runs
            )
        return sum(_pull_hits(each, path, where, filters, bar) for each in runs)


def _pull_hits(
    run: Run, path: Any, where: str | None, filters: dict[str, Any], bar: Callable[..., Any]
) -> int:
    """The copy is an ordinary run, written a step at a time, with gaps where nothing matched."""
    from empress.api.writing import create

    hits = run.chunks(where=where, **filters)
    if hits and any(run.variables[var].summary for var in set(hits.values("var"))):
        hits = hits[[not run.variables[var].summary for var in hits.values("var")]]
    origin = f"{run._snapshot.state.run} {where} {sorted(filters.items())}"
    try:
        copy = create(path, run.name, params=run.params | {_ORIGIN: origin})
    except RunExistsError:
        from empress.api.store import open

        if open(path)[run.name].params.get(_ORIGIN) != origin:
            raise RunExistsError(
                f'{path} holds another run "{run.name}"; pull into another store'
            ) from None
        copy = create(path, run.name, resume=True)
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
    return joined(
        left.query(text, params, **filters), right.query(text, params, **filters), keys, columns
    )
