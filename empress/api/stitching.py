"""Importing the files of the Stitch library."""

import os
from pathlib import Path
from typing import Any

from empress.api.run import Run
from empress.api.store import open as open_store
from empress.api.writing import create
from empress.comm import world
from empress.core.errors import UsageError
from empress.core.variable import check_name
from empress.interop import stitch_import
from empress.storage import layout


def import_stitch(file: Any, store: Any, run: str | None = None) -> Run:
    """Convert a SPPARKS `.st` file into a new run, by default named after the file.

    Each field becomes a stitched variable, indexed [x, y, z], and each time a step, from 0.
    If this fails, no run appears. Not collective: call it on one rank.
    """
    if not isinstance(file, str | bytes | os.PathLike):
        raise UsageError(f"a file is named by a path, not by {file!r}")
    source, path = os.fsdecode(file), layout.store_path(store)
    name = check_name(Path(source).stem if run is None else run, "run")

    def start(stage: str) -> Any:
        return create(stage, name, comm=world.alone(), application="empress import")

    stitch_import.convert(source, path, name, start)
    return open_store(path)[name]
