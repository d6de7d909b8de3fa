"""What one file holds: its steps, and the fields of each."""

import contextlib
import math
import posixpath
from collections.abc import Iterator
from typing import Any, NamedTuple

import h5py
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from empress.client import foreign
from empress.core.coordinates import Coordinate
from empress.core.errors import DamagedError, EmpressError, UsageError, unknown
from empress.core.variable import MAX_AXES, MAX_NAME_BYTES
from empress.interop.indexing import conventions, files, walking
from empress.interop.indexing.rules import Rules
from empress.storage import disk
from empress.storage.decoding import Decoding, printable
from empress.storage.foreign import Field, ForeignSource, Original
from empress.storage.foreignreader import LIBRARY_ERRORS, ForeignFile, missing_filter

_MAX_CACHE_BYTES = 128 * 2**20  # unless a single storage chunk is larger


class Found(Struct, frozen=True):
    """A variable. `axes` are positions among the survey's, since most variables share theirs."""

    field: Field
    dtype: str
    units: str | None
    axes: tuple[int, ...] | None


class Part(Struct, frozen=True):
    """A step. Its `number` is None where the file gives none."""

    number: int | None
    time: float | None
    time_units: str | None
    group: int
    record: int = 0


class Survey(Struct):
    files: list[Original]  # the file itself, and then those that it draws on
    groups: list[dict[str, Found]] = []
    parts: list[Part] = []
    axes: list[Coordinate] = []
    skipped: list[tuple[str, str]] = []

    def variables(self, part: Part) -> dict[str, Found]:
        """What has no record axis goes with the file's first record."""

        def records(field: Field) -> int:
            return 1 if field.axis is None else field.shape[field.axis]

        return {
            var: replace(found, field=replace(found.field, record=part.record))
            for var, found in self.groups[part.group].items()
            if part.record < records(found.field)
        }


class _Entry(NamedTuple):
    path: str
    var: str
    dataset: Any


def survey(path: str, rules: Rules) -> Survey:
    with disk.failing_to("read", path):
        itself = Original.of(path)
    with files.opened(path) as file:
        try:
            return _Surveyor(file, itself, rules).survey()
        except EmpressError:
            raise
        except LIBRARY_ERRORS as error:
            raise DamagedError(f"{path} is damaged: {error}") from error


class _Surveyor:
    def __init__(self, file: Any, itself: Original, rules: Rules) -> None:
        self._file, self._path, self._rules = file, itself.location, rules
        self._result = Survey([itself])
        self._axes = conventions.Axes()
        self._file_numbers = {self._path: 0}
        self._axis_numbers: dict[Coordinate, int] = {}

    def survey(self) -> Survey:
        steps: dict[int | None, list[_Entry]] = {}
        groups: dict[int | None, str] = {}
        for path, dataset in walking.datasets(self._file, self._skip):
            if (place := self._rules.place(path)) is None:
                self._skip(path, f"it lies outside {self._rules.step_pattern}")
            elif reason := _unreadable(dataset):
                self._skip(path, reason)
            else:
                steps.setdefault(place[0], []).append(_Entry(path, place[2], dataset))
                groups[place[0]] = place[1]
        if self._rules.step_axis is not None:
            self._by_records(steps.get(None, []), self._rules.step_axis)
        elif self._rules.step_pattern is None:
            self._add_step(None, steps.get(None, []), _lone_groups(self._file))
        elif not steps:
            raise UsageError(
                f"no dataset of {self._path} lies under {self._rules.step_pattern}; "
                f"at its top are {', '.join(map(printable, list(self._file)[:8])) or 'none'}"
            )
        else:
            for number in sorted(steps, key=lambda n: n or 0):
                group = self._file.get(groups[number]) if groups[number] else None
                self._add_step(number, steps[number], [] if group is None else [group])
        self._result.axes = list(self._axis_numbers)
        return self._result

    def _skip(self, path: str, reason: str) -> None:
        place = self._rules.place(path)
        if self._rules.wants(path, place[2] if place else path):
            self._result.skipped.append((path, reason))

    def _add_step(self, number: int | None, entries: list[_Entry], groups: Any) -> None:
        time, units = conventions.stated_time(groups)
        self._result.parts.append(Part(number, time, units, len(self._result.groups)))
        self._result.groups.append({v: f for e in entries for v, f in self._variables(e, None)})

    def _by_records(self, entries: list[_Entry], given: int | str) -> None:
        axes = self._record_axes(entries, given)
        group = {v: f for e in entries for v, f in self._variables(e, axes.get(e.path))}
        self._result.groups.append(group)
        along = [entry for entry in entries if entry.path in axes]
        count = max(entry.dataset.shape[axes[entry.path]] for entry in along)
        clocks = [
            entry.dataset
            for is_clock in (lambda e: e.dataset.is_scale, _is_named_time)
            for entry in along
            if conventions.is_series(entry.dataset) and is_clock(entry)
        ]
        times = conventions.physical(clocks[0]).tolist() if clocks else []
        units = conventions.calendar_units(clocks[0]) if clocks else None
        self._result.parts += [
            Part(None, times[n] if n < len(times) else None, units, 0, n) for n in range(count)
        ]

    def _record_axes(self, entries: list[_Entry], given: int | str) -> dict[str, int]:
        """The record axis of each dataset that has one."""
        names = {e.path: [a and a.name for a in self._axes.of(e.dataset)] for e in entries}
        if isinstance(given, str):
            if found := {path: own.index(given) for path, own in names.items() if given in own}:
                return found
            known = {name for own in names.values() for name in own if name}
            raise unknown("dimension", given, known, self._path)
        able = [entry for entry in entries if -entry.dataset.ndim <= given < entry.dataset.ndim]
        if not able:
            raise UsageError(f"no dataset of {self._path} has an axis {given} to take steps from")

        def weight(entry: _Entry) -> tuple[bool, ...]:
            is_wanted = self._rules.wants(entry.path) or _is_named_time(entry)
            return is_wanted and entry.dataset.maxshape[given] is None, self._rules.wants(
                entry.path
            )

        # A latitude has an axis 0 too. The dataset that can grow, or else the largest, decides.
        lead = max(able, key=lambda entry: (weight(entry), entry.dataset.size))
        name, found = names[lead.path][given], {}
        for entry in able:
            dataset, own = entry.dataset, names[entry.path]
            if name is not None and name in own:
                found[entry.path] = own.index(name)
            elif own[given] is None or name is None:
                can_grow = dataset.maxshape[given] is None is lead.dataset.maxshape[given]
                if can_grow or dataset.shape[given] == lead.dataset.shape[given]:
                    found[entry.path] = given % dataset.ndim
        return found

    def _variables(self, entry: _Entry, axis: int | None) -> Iterator[tuple[str, Found]]:
        dataset = entry.dataset
        for member, extra, stored in walking.members(dataset.dtype):
            path, var = ("/".join([name, *map(printable, member)]) for name in entry[:2])
            shape = dataset.shape + extra
            if not self._rules.wants(path, var):
                continue
            if reason := walking.unfit(stored) or _beyond_limits(var, shape):
                self._skip(path, reason)
            elif (code := missing_filter(dataset)) is not None:
                self._skip(path, f"it needs the HDF5 filter {code}, which is not installed")
            else:
                field = self._field(dataset, member, shape, stored, axis)
                axes = self._axes_of(dataset, len(extra), axis)
                yield var, Found(field, self._dtype(field), conventions.units(dataset), axes)

    def _axes_of(self, dataset: Any, extra: int, axis: int | None) -> tuple[int, ...] | None:
        found = [each for n, each in enumerate(self._axes.of(dataset)) if n != axis]
        if not any(found):
            return None
        numbers, named = self._axis_numbers, conventions.named(found + [None] * extra)
        return tuple(numbers.setdefault(each, len(numbers)) for each in named)

    def _field(
        self, dataset: Any, member: tuple[str, ...], shape: Any, stored: Any, axis: int | None
    ) -> Field:
        def without_records(lengths: Any) -> Any:
            return lengths and tuple(n for at, n in enumerate(lengths) if at != axis)

        storage = dataset.chunks and dataset.chunks + shape[dataset.ndim :]
        is_indirect = dataset.is_virtual or bool(dataset.external)
        return Field(
            tuple(map(self._file_number, [walking.home(dataset), *walking.drawn_on(dataset)])),
            dataset.name,
            shape,
            stored.str,
            *foreign.chunking(without_records(shape), without_records(storage)),
            member=member,
            axis=axis,
            decoding=Decoding.of(dataset),
            offset=None if is_indirect else _offset(dataset),
            cache_bytes=_cache_bytes(dataset, axis),
            indirect=is_indirect,
        )

    def _file_number(self, path: str) -> int:
        if path not in self._file_numbers:
            self._file_numbers[path] = len(self._result.files)
            self._result.files.append(Original.of(path))
        return self._file_numbers[path]

    def _dtype(self, field: Field) -> str:
        """Integers that can be masked become floats, so that those cells can be NaN."""
        rules = field.decoding
        dtype = rules.decode(np.empty(0, field.stored))[0].dtype
        if dtype.kind in "iu" and (rules.declares_mask or rules.default_fill):
            is_certain = rules.declares_mask and dtype.itemsize < 8
            if is_certain or self._needs_and_fits_float(field):
                dtype = np.result_type(dtype, np.float32)
        return dtype.name

    def _needs_and_fits_float(self, field: Field) -> bool:
        """Only the values can tell: any NetCDF integer may be unwritten, and ids must not round."""
        source = ForeignSource(tuple(self._result.files[n] for n in field.files), field)
        is_masked = False
        with contextlib.closing(ForeignFile(source)) as file:
            for record in range(1 if field.axis is None else field.shape[field.axis]):
                for slab in foreign.slabs(field):
                    values, mask = field.decoding.decode(file.stored(slab, record))
                    valid = values if mask is None else values[~mask]
                    if max(int(valid.max(initial=0)), -int(valid.min(initial=0))) > 2**53:
                        return False
                    is_masked |= mask is not None
        return is_masked


def _is_named_time(entry: _Entry) -> bool:
    return posixpath.basename(entry.path) in conventions.TIME_NAMES


def _lone_groups(group: Any) -> Iterator[Any]:
    """The root, and the groups under it for as long as there is only one."""
    for _ in range(8):
        yield group
        inner = [found for name in group if isinstance(found := group.get(name), h5py.Group)]
        if len(inner) != 1:
            return
        group = inner[0]


def _unreadable(dataset: Any) -> str | None:
    try:
        dataset.dtype  # noqa: B018
    except (TypeError, ValueError) as error:
        return f"NumPy has no type for it ({error})"
    if dataset.shape is None:
        return "it has no dataspace"
    if walking.has_open_ended_sources(dataset):
        return "it is a virtual dataset that names its sources by a pattern; index those instead"
    return None


def _beyond_limits(var: str, shape: tuple[int, ...]) -> str | None:
    if len(shape) > MAX_AXES:
        return f"it has over {MAX_AXES} axes"
    return (
        f"its name is over {MAX_NAME_BYTES} bytes" if len(var.encode()) > MAX_NAME_BYTES else None
    )


def _offset(dataset: Any) -> int | None:
    """Where the values lie, if they are exactly the bytes of a NumPy array."""
    dtype = dataset.dtype
    if dtype.kind not in "iuf" or dataset.id.get_storage_size() != dataset.nbytes:
        return None
    return dataset.id.get_offset() if dataset.id.get_type() == h5py.h5t.py_create(dtype) else None


def _cache_bytes(dataset: Any, axis: int | None) -> int:
    if not dataset.chunks or not dataset.id.get_create_plist().get_nfilters():
        return 0
    chunk_bytes = math.prod(dataset.chunks) * dataset.dtype.itemsize
    if axis is None or dataset.chunks[axis] == 1:
        return chunk_bytes
    # The next record lies in the same storage chunks.
    grid = [-(-n // edge) for n, edge in zip(dataset.shape, dataset.chunks, strict=True)]
    layer_bytes = chunk_bytes * math.prod(grid[:axis] + grid[axis + 1 :])
    return max(chunk_bytes, min(layer_bytes, _MAX_CACHE_BYTES))
