"""Writing a store in another format: whole or not at all, and over nothing by accident."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from empress.core.errors import UsageError, unknown
from empress.storage import disk


class Format(NamedTuple):
    """`module` has a `write`, which makes a file or a folder of files.

    That is `write(selection, path)` for arrays, and `write(reader, run, path)` for the catalog.
    """

    module: str
    suffixes: tuple[str, ...]
    holds_arrays: bool = False


FORMATS = {
    "parquet": Format("empress.interop.to_parquet", (".parquet", "")),
    "sqlite": Format("empress.interop.to_sqlite", (".db", ".sqlite", ".sqlite3")),
    "hdf5": Format("empress.interop.to_hdf5", (".h5", ".hdf5"), True),
    "vtkhdf": Format("empress.interop.to_vtkhdf", (".vtkhdf",), True),
    "xdmf": Format("empress.interop.to_xdmf", (".xdmf",), True),
}


def publish(write: Callable[[Path], None], out: Path, store: str, force: bool) -> None:
    """Let `write` make the output under another name, and then move it into place."""
    if out.resolve().is_relative_to(Path(store).resolve()):
        raise UsageError(f"{out} lies in the store {store}; export to another place")
    _check_is_free(out, force)
    with (
        disk.failing_to("write", str(out)),
        tempfile.TemporaryDirectory(prefix=".empress-export-", dir=out.parent) as scratch,
    ):
        new, old = Path(scratch, "new"), Path(scratch, "old")
        write(new)
        for path in (*new.glob("*"), new):
            disk.sync(str(path))
        _check_is_free(out, force)
        if out.is_dir():
            _check_is_an_export(out, new)
        if os.path.lexists(out) and (out.is_dir() or new.is_dir()):
            out.rename(old)  # only a file can replace a file in one step
        try:
            new.replace(out)
        except BaseException:
            if os.path.lexists(old):
                old.rename(out)
            raise


def format_of(out: Path, name: str | None) -> Format:
    if name is not None:
        if name not in FORMATS:
            raise unknown("format", name, FORMATS)
        return FORMATS[name]
    for format in FORMATS.values():
        if out.suffix.lower() in format.suffixes:
            return format
    raise UsageError(f"the name {out} does not tell the format; give --format {'|'.join(FORMATS)}")


def _check_is_free(out: Path, force: bool) -> None:
    if os.path.lexists(out) and not force:
        raise UsageError(f"{out} exists; to replace it, give --force (in Python, force=True)")


def _check_is_an_export(folder: Path, new: Path) -> None:
    """Even with force, a mistyped name must not cost a folder of other files."""
    for path in folder.iterdir():
        if not (path.is_file() and (new / path.name).is_file()):
            raise UsageError(
                f"the folder {folder} holds {path.name}, which is no part of this export, "
                "so it is not replaced; name a new folder"
            )
