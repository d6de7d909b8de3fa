"""`xarray.open_dataset(store, engine="empress")`: a run as a lazy Dataset."""

import copy
import itertools
import json
import os
import threading
from typing import Any

import numpy as np

from empress.api.exchange import chosen_run
from empress.api.run import Run
from empress.api.store import Store
from empress.api.store import open as open_store
from empress.core.columns import Array
from empress.core.errors import UsageError, require, unknown
from empress.interop import blocks, gaps
from empress.interop.dimensions import OWN_NAMES, Dimension, dimensions, free_name
from empress.interop.fields import Field, names_of, read_points, stored_names, survey

xarray: Any = require("xarray", "xarray")
indexing: Any = require("xarray.core.indexing", "xarray")

_MAX_DASK_CHUNK_BYTES = 256 * 2**20


class Backend(xarray.backends.BackendEntrypoint):  # type: ignore[misc]
    description = "Open a run of an Empress store"

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        if isinstance(filename_or_obj, str | os.PathLike):
            path = os.fsdecode(filename_or_obj).rstrip("/")
            return path.endswith(".empress") or os.path.isfile(f"{path}/empress.json")
        return isinstance(filename_or_obj, Store | Run)

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: Any = None,
        mask_and_scale: bool = True,
        decode_times: Any = None,  # often passed out of habit; our times are plain numbers
        run: str | None = None,
        steps: Any = None,
        group: str | None = None,
        fill: Any = None,
        token: str | None = None,
    ) -> Any:
        """A path, a URL, a store or a run. Only the catalog is read until values are asked for.

        steps: only these, as in a query.
        group: only the variables whose names begin with this and a slash, under their short names.
        fill: stands in for missing cells, in each variable's own type.
        mask_and_scale: if False, integers with missing cells stay integers, with a `_FillValue`.
        """
        handles = _Handles(_run_of(filename_or_obj, run, token))
        opened = handles.own()
        table = opened.steps(steps=steps)
        numbers = table.values("step")
        names = _shown_names(opened, group, drop_variables)
        fields = [field for var in names if (field := survey(opened, var, numbers))]
        dims = dimensions(fields)
        coords: dict[str, Any] = {
            "step": ("step", table["step"].copy()),
            "time": ("step", table["time"].copy()),
        }
        for field in fields:
            for dim in dims[field.name]:
                is_plain = dim.coordinate is None and field.is_shaped  # labels would say nothing
                if not is_plain and (labels := dim.labels()) is not None:
                    coords[dim.name] = (dim.name, labels, dim.attributes())
        reserved = {*OWN_NAMES, *(dim.name for own in dims.values() for dim in own)}
        variables = {}
        for field in fields:
            if (name := names[field.name]) in reserved:
                name = free_name(f"var.{name}", {*reserved, *names.values()})
            stand_in, attributes = _stand_in(opened, field, numbers, fill, mask_and_scale)
            lazy = indexing.LazilyIndexedArray(_Values(handles, field, table["step"], stand_in))
            variables[name] = xarray.Variable(
                ("step", *(dim.name for dim in dims[field.name])),
                lazy,
                ({"units": field.units} if field.units else {}) | attributes,
                {"preferred_chunks": _preferred_chunks(opened, field, dims[field.name])},
            )
        dataset = xarray.Dataset(
            variables, coords, {"run": opened.name, "params": json.dumps(opened.params)}
        )
        dataset.set_close(handles.close)
        return dataset


class _Handles:
    """A copy of a run for each thread, since Dask reads on many and a handle has caches."""

    def __init__(self, run: Run) -> None:
        self._run = copy.copy(run)  # which the caller's `refresh()` cannot move
        self._threads = threading.local()

    def own(self) -> Run:
        if not hasattr(self._threads, "run"):
            self._threads.run = copy.copy(self._run)
        return self._threads.run

    def close(self) -> None:
        self._run._reader.close()
        self._threads = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Handles, (self._run,)


class _Values(xarray.backends.BackendArray):  # type: ignore[misc]
    def __init__(self, handles: _Handles, field: Field, steps: Array, fill: Array) -> None:
        self.shape = (len(steps), *field.hull.shape)
        self.dtype = fill.dtype
        self._handles, self._field, self._steps, self._fill = handles, field, steps, fill

    def __getitem__(self, key: Any) -> Array:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> Array:
        """Each item is an integer, a rising slice or a sorted array."""
        rows, *positions = (
            np.arange(*item.indices(n)) if isinstance(item, slice) else np.atleast_1d(item)
            for item, n in zip(key, self.shape, strict=True)
        )
        indices = [at + first for at, first in zip(positions, self._field.hull.start, strict=True)]
        run, steps = self._handles.own(), self._steps[rows].tolist()
        planes = (read_points(run, self._field, step, indices, self._fill) for step in steps)
        if len(steps) == 1:  # Dask's usual request, which needs no copy
            values = next(planes)[np.newaxis]
        else:
            values = np.empty((len(steps), *map(len, indices)), self.dtype)
            for row, plane in enumerate(planes):
                values[row] = plane
        dropped = (axis for axis, item in enumerate(key) if isinstance(item, int | np.integer))
        return values.squeeze(tuple(dropped))


def _run_of(source: Any, name: str | None, token: str | None) -> Run:
    if isinstance(source, Run):
        if name not in (None, source.name):
            raise UsageError(f'this is run "{source.name}", not "{name}"; pass its store instead')
        return source
    if not isinstance(source, Store):
        options: dict[str, Any] = {} if token is None else {"token": token}
        source = open_store(source, **options)
    return source[chosen_run(source, name, "run=")]


def _shown_names(run: Run, group: str | None, dropped: Any) -> dict[str, str]:
    """For each variable to show, its name in the Dataset."""
    names = {var: var for var in stored_names(run)}
    if group and (prefix := group.strip("/")):
        paths = {var: var.lstrip("/") for var in names}
        names = {
            var: path.removeprefix(f"{prefix}/")
            for var, path in paths.items()
            if path.startswith(f"{prefix}/")
        }
        if not names:
            groups = {path.rpartition("/")[0] for path in paths.values()} - {""}
            raise unknown("group", group, groups, f'run "{run.name}"')
    unwanted = set() if dropped is None else set(names_of(dropped))
    return {var: name for var, name in names.items() if unwanted.isdisjoint((var, name))}


def _stand_in(
    run: Run, field: Field, steps: list[int], given: Any, promote: bool
) -> tuple[Array, dict[str, Any]]:
    """What missing cells read as, which sets the type shown; and the attributes that say so."""
    if given is not None or field.dtype.kind in "fc":
        return gaps.marker(run, field, given), {}
    if not gaps.has_gaps(run, field, steps):
        return np.zeros((), field.dtype), {}
    # As xarray does with NetCDF, except that no integer is rounded.
    if promote and max(map(abs, gaps.value_range(run, field))) <= 2**53:
        return np.array(np.nan, np.promote_types(field.dtype, np.float32)), {}
    marker = gaps.marker(run, field)
    return marker, {"_FillValue": marker[()]}


def _preferred_chunks(run: Run, field: Field, dims: tuple[Dimension, ...]) -> dict[str, Any]:
    """Those of the newest step. A stitched state is made of many steps, so it goes by size."""
    chunks = () if field.is_stitched else run.chunks(field.name, steps=max(field.bounds))
    edges = blocks.chunk_edges(field.hull, chunks)
    edges = blocks.split(edges, _MAX_DASK_CHUNK_BYTES // field.dtype.itemsize)
    return {"step": 1} | {
        dim.name: tuple(b - a for a, b in itertools.pairwise(own))
        for dim, own in zip(dims, edges, strict=True)
    }
