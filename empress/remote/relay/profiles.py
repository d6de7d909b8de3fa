"""How profiles merge on the way up a tree, and match on the way down. No I/O.

A merge may widen, and must never narrow: whatever matches either profile matches the result.
"""

from collections.abc import Hashable
from typing import Any, Protocol

import numpy as np
from msgspec.structs import replace

from empress.core import columns, predicate
from empress.core.columns import Array
from empress.core.table import Table
from empress.live.events import Event
from empress.remote.relay import widening
from empress.remote.watches.frames import Profile
from empress.storage.schema import chunk_row

_OWN_TYPE = ("min", "max", "mean")  # a table widens these to hold those of all its variables
_NUMBERS = {
    "chunks": {"min", "max", "mean", "nans", "rank", "step", "time"},
    "tags": {"value", "step"},
}


class CannotMatch(Exception):
    """An event's rows do not show which of them a profile wants. It gets a stream of its own."""


class Index(Protocol):
    """The profiles that one stream serves."""

    def add(self, key: bytes, profile: Profile) -> None: ...

    def remove(self, key: bytes) -> None: ...

    def match(self, event: Event) -> set[bytes]:
        """The keys of the profiles that may match. Too many do no harm."""
        ...


class Profiles(Protocol):
    """What an application supplies to route events in its own way. `Predicates` is a good base."""

    def topic(self, profile: Profile) -> Hashable:
        """Only profiles of one topic are merged."""
        ...

    def merge(self, first: Profile, second: Profile) -> Profile:
        """It must be `first` itself if that already covers `second`."""
        ...

    def match(self, event: Event, profile: Profile) -> Event | None:
        """The part of a wider profile's match that this one wants."""
        ...

    def index(self) -> Index: ...


class Predicates:
    """Conditions on the numbers in rows of chunks or tags merge; others are shared if equal."""

    def topic(self, profile: Profile) -> Hashable:
        return (_with(profile, None) if _is_mergeable(profile) else profile).key()

    def merge(self, first: Profile, second: Profile) -> Profile:
        if not _is_mergeable(first):
            return first
        where = widening.either(first.query.where, second.query.where)
        return first if where is first.query.where else _with(first, where)

    def match(self, event: Event, profile: Profile) -> Event | None:
        where, rows = profile.query.where, event.rows
        if where is None or not _is_mergeable(profile):
            return event
        keep = np.zeros(len(rows), bool)
        for dtype in set(rows.values("dtype")) if profile.query.subject == "chunks" else [None]:
            group = slice(None) if dtype is None else rows["dtype"] == dtype
            keep[group] = _passing(where, rows, group, dtype)
        if not keep.any():
            return None
        return event if keep.all() else replace(event, rows=_as_stored(rows[keep]))

    def index(self) -> Index:
        return Everyone()


class Everyone:
    """The index that rules nobody out. Equal profiles are still matched only once."""

    def __init__(self) -> None:
        self._keys: set[bytes] = set()

    def add(self, key: bytes, profile: Profile) -> None:
        self._keys.add(key)

    def remove(self, key: bytes) -> None:
        self._keys.discard(key)

    def match(self, event: Event) -> set[bytes]:
        return self._keys


def _with(profile: Profile, where: predicate.Node | None) -> Profile:
    return replace(profile, query=replace(profile.query, where=where, text=""))


def _is_mergeable(profile: Profile) -> bool:
    """Whether each row of the answer depends on nothing but its own columns."""
    query = profile.query
    if profile.sql is not None or query.subject not in _NUMBERS or query.limit is not None:
        return False
    tests = list(predicate.tests(query.where))
    return widening.size(query.where) <= widening.MAX_CHECKS and all(
        widening.is_plain(test) and test.field.name in _NUMBERS[query.subject] for test in tests
    )


def _passing(where: predicate.Node, rows: Table, group: Any, dtype: str | None) -> Any:
    def column(field: predicate.Field) -> Array:
        values = rows[field.name][group]
        if values.dtype.kind not in "iuf" or (dtype and np.dtype(dtype).kind not in "iuf"):
            raise CannotMatch
        if dtype is None or field.name not in _OWN_TYPE:
            return values
        return values.astype(chunk_row(dtype, 1)[field.name])

    return predicate.evaluate(where, lambda t: predicate.matches(t, column, exact=dtype is None))


def _as_stored(rows: Table) -> Table:
    """With the types that the narrower query's own answer would have had."""
    if "dtype" not in rows.hidden:
        return rows
    arrays, dtypes = rows.arrays(), sorted(set(rows.values("dtype")))
    groups = [np.flatnonzero(rows["dtype"] == dtype) for dtype in dtypes]
    order = np.concatenate(groups).argsort()
    for name in _OWN_TYPE:
        if arrays[name].dtype.kind not in "iuf":
            raise CannotMatch
        types = [chunk_row(dtype, 1)[name] for dtype in dtypes]
        pieces = [arrays[name][g].astype(t) for g, t in zip(groups, types, strict=True)]
        arrays[name] = columns.concatenate(pieces)[order]
    return type(rows)(rows.columns, len(rows), arrays.__getitem__, rows.hidden)
