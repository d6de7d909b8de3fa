"""HDF5 virtual datasets, which show a store's data files as whole arrays and copy nothing."""

import math
from typing import Any

import h5py
import numpy as np

from empress.core.box import Box, Index
from empress.core.columns import Array
from empress.core.errors import UsageError
from empress.interop.fields import Field, common
from empress.interop.selection import Selection
from empress.storage.datafile import dataset_path
from empress.storage.datareader import DataFile, OpenFiles
from empress.storage.schema import FILTERED, RAW


def create(file: Any, path: str, selection: Selection, field: Field, marker: Array | None) -> Any:
    if field.is_stitched:
        raise _refusal(field, "it is stitched from many steps")
    shape = (len(selection.steps), *field.hull.shape)
    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    if marker is not None:
        settings.set_fill_value(marker)
    files = OpenFiles()
    for row, step in enumerate(selection.steps):
        for chunk in _chunks(selection, field, step):
            with files.using(chunk.source) as data:
                name = dataset_path(field.name, chunk.rank, chunk.dataset)
                source = _source_space(data, name, chunk)
            start = (row, *map(int.__sub__, chunk.start, field.hull.start))
            target = _space(shape, start, (1, *chunk.size))
            settings.set_virtual(target, _literal(data.path), _literal(name), source)
    dtype = h5py.h5t.py_create(field.dtype if marker is None else marker.dtype, logical=True)
    dataset = h5py.h5d.create(file.id, None, dtype, h5py.h5s.create_simple(shape), dcpl=settings)
    file[path] = h5py.Dataset(dataset)
    return file[path]


def _chunks(selection: Selection, field: Field, step: int) -> Any:
    kept = selection.kept(field, step)
    if isinstance(kept, np.ndarray):
        raise _refusal(field, "the hits are single cells")
    if kept == []:
        return []
    chunks = selection.run.chunks(field.name, steps=step)
    if kept is not None:
        boxes: list[Box] = [chunk.box for chunk in chunks]
        wanted = {inside for box in kept if (inside := common(box, field.bounds[step]))}
        if not wanted <= set(boxes):
            raise _refusal(field, "the hits are not whole chunks")
        chunks = chunks[np.array([box in wanted for box in boxes], bool)]
    if not np.isin(chunks["codec"], (RAW, FILTERED)).all():
        raise _refusal(field, "its values are decoded from files that Empress did not write")
    if chunks["masked"].any():
        raise _refusal(field, "it has masked cells")
    if chunks["order"].any():
        raise _refusal(field, "it is stored in Fortran order, and HDF5 cannot transpose")
    return chunks


def _source_space(data: DataFile, name: str, chunk: Any) -> Any:
    """The chunk's own dataset, or its run of cells in a pack."""
    dataset = data.dataset(name)
    if dataset.shape == chunk.size:
        return dataset.id.get_space()
    first = chunk.offset
    if chunk.codec == RAW:
        first = (first - dataset.id.get_offset()) // dataset.dtype.itemsize
    return _space(dataset.shape, (first,), (math.prod(chunk.size),))


def _space(shape: Index, start: Index, size: Index) -> Any:
    space = h5py.h5s.create_simple(shape)
    space.select_hyperslab(start, (1,) * len(shape), block=size)
    return space


def _literal(name: str) -> bytes:
    """HDF5 reads the names of sources as patterns."""
    return name.replace("%", "%%").encode(errors="surrogateescape")


def _refusal(field: Field, reason: str) -> UsageError:
    return UsageError(
        f'a virtual dataset cannot show "{field.name}": {reason}; '
        "export a real copy, or choose other variables with --var"
    )
