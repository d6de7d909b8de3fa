"""Tables and arrays out of a store, and tags into one."""

import copy
import functools
import importlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from empress.api.run import Params, Run
from empress.api.store import Store
from empress.api.store import open as open_store
from empress.core.errors import UsageError
from empress.core.table import Table
from empress.query.reader import portable
from empress.storage.layout import is_url


def export(
    store: Any,
    out: Any,
    *,
    format: str | None = None,
    run: str | None = None,
    var: Any = None,
    steps: Any = None,
    hits: Any = None,
    params: Params = None,
    fill: Any = None,
    virtual: bool = False,
    force: bool = False,
) -> None:
    """Write a run's arrays as hdf5, vtkhdf or xdmf, or the tables of `sql` as parquet or sqlite.

    `store` is a path, an open store or a run. Without `format`, the name `out` tells which.
    The other options are for arrays:

    var, steps: only this variable or these, and only these steps.
    hits: only these chunks, tag boxes, cells or steps: a table, or a query's text with `params`.
    fill: stands in for missing cells. By default NaN, or an integer that the variable never has.
    virtual: for hdf5, point at the store's data files and copy nothing.
    """
    from empress.interop.export import FORMATS, format_of, publish

    if isinstance(store, Run):
        if run not in (None, store.name):
            raise UsageError(f'this is run "{store.name}", not "{run}"; pass its store instead')
        store, run = Store(portable(store._reader, store.name)), store.name
    opened, path = _opened(store), _path(out)
    chosen = format_of(path, format)
    if virtual and chosen != FORMATS["hdf5"]:
        raise UsageError("only the format hdf5 has virtual datasets")
    if virtual and is_url(opened.path):
        raise UsageError(f"virtual datasets point at files, and {opened.path} is a URL")
    write = importlib.import_module(chosen.module).write
    if chosen.holds_arrays:
        from empress.interop.selection import select

        source = copy.copy(opened[chosen_run(opened, run or _only_run(hits))])  # not collective
        write = functools.partial(write, select(source, var, steps, hits, params, fill))
        if virtual:
            write = functools.partial(write, virtual=True)
    elif any(option is not None for option in (var, steps, hits, fill)):
        raise UsageError(
            "variables, steps, hits and fill apply to arrays, and this format holds whole tables; "
            "export to a .h5, .vtkhdf or .xdmf"
        )
    else:
        if run is not None:
            opened._reader.snapshot(run)
        write = functools.partial(write, opened._reader, run)
    publish(write, path, opened.path, force)


def _only_run(hits: Any) -> str | None:
    runs = set(hits.values("run")) if isinstance(hits, Table) and "run" in hits else set()
    return runs.pop() if len(runs) == 1 else None


def import_tags(
    store: Any,
    file: Any,
    *,
    run: str | None = None,
    name: str | None = None,
    var: str | None = None,
    step: int | None = None,
    type: str | None = None,
    replace: bool = False,
    ignore: Iterable[str] = (),
    delimiter: str = ",",
    encoding: str = "utf-8-sig",
) -> int:
    """Add a tag for each row of a CSV or Parquet file, in one transaction. Returns their number.

    `name`, `var`, `step` and `type` stand in for columns that the file lacks.
    """
    from empress.interop import sheets, tag_file

    opened = _opened(store)
    sheet = tag_file.prepared(
        sheets.read(_path(file), delimiter, encoding),
        {"name": name, "var": var, "step": step, "type": type},
        [ignore] if isinstance(ignore, str) else ignore,
    )
    sheet, run = tag_file.of_one_run(sheet, run)
    target = opened[chosen_run(opened, run)]
    with target.tagging() as batch:
        tag_file.add(sheet, batch, target._snapshot.state.tag_types, replace)
    return len(sheet.places)


def chosen_run(store: Store, run: str | None, option: str = "--run") -> str:
    """A store's only run needs no naming."""
    if run is None and len(store) != 1:
        raise UsageError(
            f"say which run with {option}: {store.path} has {', '.join(store) or 'none'}"
        )
    return next(iter(store)) if run is None else run


def _opened(store: Any) -> Store:
    return store if isinstance(store, Store) else open_store(store)


def _path(path: Any) -> Path:
    if not isinstance(path, str | bytes | os.PathLike):
        raise UsageError(f"a file is named by a path, not by {path!r}")
    return Path(os.fsdecode(path))
