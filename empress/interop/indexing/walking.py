"""The datasets of a file, their numeric members, and the other files that they draw on."""

import os
import re
from collections.abc import Callable, Iterator
from typing import Any

import h5py
import numpy as np

from empress.core.errors import DamagedError, NotFoundError
from empress.interop.indexing import files
from empress.storage import decoding
from empress.storage.foreignreader import LIBRARY_ERRORS

_PLACEHOLDER = "This is a netCDF dimension but not a netCDF variable"
_RENAMED = "_nc4_non_coord_"  # NetCDF's prefix for a variable with the name of another dimension
_MAX_DEPTH = 16  # of virtual datasets that draw on virtual datasets


def datasets(
    group: Any, skip: Callable[[str, str], None], path: str = "", above: tuple[Any, ...] = ()
) -> Iterator[tuple[str, Any]]:
    """Each dataset with its path. `skip` is told of the others, and why."""
    for name in group:
        own = path + decoding.printable(name).removeprefix(_RENAMED)
        if isinstance(name, bytes):
            skip(own, "its name is not UTF-8")
            continue
        link = group.get(name, getlink=True)
        try:
            found = group[name]
        except LIBRARY_ERRORS:
            if isinstance(link, h5py.HardLink):
                raise
            where = f" in {link.filename}" if isinstance(link, h5py.ExternalLink) else ""
            skip(own, f"it is a link to {link.path}{where}, which does not exist")
            continue
        if isinstance(found, h5py.Dataset):
            if is_placeholder(found):
                skip(own, "it is a NetCDF dimension without values")
            else:
                yield own, found
        elif isinstance(found, h5py.Group):
            if found.id in (*above, group.id):
                skip(own, "it is a link back to a group above it")
            elif not len(found) and "value" in found.attrs and "shape" in found.attrs:
                skip(own, f"it is an openPMD constant, {found.attrs['value']}, with no dataset")
            else:
                yield from datasets(found, skip, f"{own}/", (*above, group.id))


def is_placeholder(dataset: Any) -> bool:
    return (decoding.text(dataset.attrs, "NAME") or "").startswith(_PLACEHOLDER)


def members(
    dtype: np.dtype[Any], path: tuple[str, ...] = (), shape: tuple[int, ...] = ()
) -> Iterator[tuple[tuple[str, ...], tuple[int, ...], np.dtype[Any]]]:
    """The leaves of a type: each one's names, the axes that it adds, and its own type."""
    if dtype.subdtype:
        yield from members(dtype.subdtype[0], path, shape + dtype.subdtype[1])
    elif dtype.names:
        for name in dtype.names:
            yield from members(dtype[name], (*path, name), shape)
    else:
        yield path, shape, dtype


def unfit(dtype: np.dtype[Any]) -> str | None:
    """Why values of this type cannot be a variable."""
    if h5py.check_string_dtype(dtype):
        return "it holds text"
    if h5py.check_vlen_dtype(dtype) is not None:
        return "its cells have varying lengths"
    if h5py.check_ref_dtype(dtype):
        return "it holds references"
    if dtype.kind not in "biufc":
        return f"its type, {dtype}, is not a number"
    if dtype.itemsize > (16 if dtype.kind == "c" else 8):
        return f"its type, {dtype}, is wider than 64 bits"
    return None


def home(dataset: Any) -> str:
    """The file that holds a dataset, which an external link may have led to."""
    return files.canonical(os.path.abspath(dataset.file.filename))


def drawn_on(dataset: Any, depth: int = 0) -> list[str]:
    """The files behind a virtual dataset or external storage. HDF5 would read a gap as zeros."""
    own = home(dataset)
    folder, what = os.path.dirname(own), f"{dataset.name} of {own}"
    found = [files.canonical(os.path.join(folder, name)) for name, *_ in dataset.external or ()]
    if missing := [path for path in found if not os.path.isfile(path)]:
        raise NotFoundError(f"{what} keeps its values in {missing[0]}, which is missing")
    if dataset.external:
        _check_external(dataset, found, what)
    if depth > _MAX_DEPTH:
        raise DamagedError(f"the virtual dataset {what} draws on itself")
    for name, inner in _mappings(dataset):
        tried = [own] if name == "." else _candidates(name, folder)
        if (path := next(filter(os.path.isfile, tried), None)) is None:
            raise NotFoundError(f"the virtual dataset {what} lacks its source {tried[0]}")
        with files.opened(path) as file:
            if not isinstance(source := file.get(inner), h5py.Dataset):
                raise NotFoundError(
                    f"the virtual dataset {what} lacks its source {inner} in {path}"
                )
            found += [files.canonical(path), home(source), *drawn_on(source, depth + 1)]
    return [path for path in dict.fromkeys(found) if path != own]


def has_open_ended_sources(dataset: Any) -> bool:
    """Whether a virtual dataset names its sources by a pattern, so that none is ever missing."""
    return any("%b" in "".join(names).replace("%%", "") for names in _mappings(dataset, False))


def _mappings(dataset: Any, unescape: bool = True) -> list[tuple[str, ...]]:
    if not dataset.is_virtual:
        return []
    settings = dataset.id.get_create_plist()
    found = (
        (settings.get_virtual_filename(n), settings.get_virtual_dsetname(n))
        for n in range(settings.get_virtual_count())
    )
    return [
        tuple(re.sub("%%", "%", name) if unescape else name for name in names)
        for names in dict.fromkeys(found)
    ]


def _candidates(name: str, folder: str) -> list[str]:
    """Where HDF5 looks, but for the working directory, which a later reader will not share."""
    return [os.path.join(folder, name), os.path.join(folder, os.path.basename(name))]


def _check_external(dataset: Any, paths: list[str], what: str) -> None:
    left_bytes = dataset.nbytes
    for path, (_, offset, size_bytes) in zip(paths, dataset.external, strict=True):
        if left_bytes > 0 and os.path.getsize(path) < offset + min(size_bytes, left_bytes):
            raise DamagedError(f"{path}, which holds values of {what}, is truncated")
        left_bytes -= size_bytes
