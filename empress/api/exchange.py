"""Tables out of a store, and tags into one."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from empress.api.store import Store
from empress.api.store import open as open_store
from empress.core.errors import UsageError


def export(
    store: Any, out: Any, *, format: str | None = None, run: str | None = None, force: bool = False
) -> None:
    """Write the tables of `store.sql` as a folder of Parquet files, or as one SQLite file.

    `store` is a path or an open store. Without `format`, the name `out` tells which.
    """
    from empress.interop import export as exporting

    exporting.export(_opened(store)._reader, _path(out), format, run, force)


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


def chosen_run(store: Store, run: str | None) -> str:
    """A store's only run needs no naming."""
    if run is None and len(store) != 1:
        raise UsageError(f"say which run with --run: {store.path} has {', '.join(store) or 'none'}")
    return next(iter(store)) if run is None else run


def _opened(store: Any) -> Store:
    return store if isinstance(store, Store) else open_store(store)


def _path(path: Any) -> Path:
    if not isinstance(path, str | bytes | os.PathLike):
        raise UsageError(f"a file is named by a path, not by {path!r}")
    return Path(os.fsdecode(path))
