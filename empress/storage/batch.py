"""A batch: neighbouring segments of one series, filtered as one. Its columns load on demand."""

import collections
import functools
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from empress.core import columns
from empress.core.box import Index
from empress.core.columns import Array
from empress.storage.schema import THIS_COMMIT, Series
from empress.storage.shard import SEGMENT_ROWS, SEGMENT_TILES, Segment, Shard

CACHE_BYTES = 96 * 2**20
"""For the columns of all batches in this process."""


class Placed(NamedTuple):
    """A segment with its shard. `commit` numbers the rows of a shard that one server wrote."""

    segment: Segment
    shard: Shard
    commit: int | None


class Batch:
    """Columns are as narrow as they were stored. A bound that is None prunes nothing."""

    commits: tuple[int, int] | None = None
    values: tuple[Any, Any] | None = None
    corners: tuple[Index, Index] | None = None

    def __init__(self, series: Series, rows: int, load: Callable[[str], Array]) -> None:
        self.series = series
        self.rows = rows
        self._load = load
        self._cache: dict[Hashable, Any] = {}

    @classmethod
    def of(cls, series: Series, arrays: Mapping[str, Array]) -> "Batch":
        return cls(series, len(arrays["commit"]), arrays.__getitem__)

    def stored(self, name: str) -> Array:
        return self.cached(name, self._load, name)

    def has_loaded(self, name: str) -> bool:
        return name in self._cache

    def uncached(self, name: str) -> Array:
        """For a single pass, which should not push others' columns out of the cache."""
        return self._load(name)

    def cached(self, key: Hashable, compute: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return self._cache[key]
        except KeyError:
            value = self._cache[key] = compute(*arguments)
            _budget.charge(self, key, value)
            return value


class _Budget:
    """Forgets the oldest columns. A hit costs nothing, which a true LRU could not offer."""

    def __init__(self) -> None:
        self._entries: collections.deque[tuple[weakref.ref[Batch], Hashable, int]]
        self._entries = collections.deque()
        self._total_bytes = 0
        self._lock = threading.Lock()

    def charge(self, batch: Batch, key: Hashable, value: Any) -> None:
        size_bytes = 512
        if isinstance(value, np.ndarray) and value.strides[:1] != (0,):
            size_bytes += value.nbytes * (10 if value.dtype == object else 1)
        with self._lock:
            self._entries.append((weakref.ref(batch), key, size_bytes))
            self._total_bytes += size_bytes
            while self._total_bytes > CACHE_BYTES:
                reference, old_key, old_bytes = self._entries.popleft()
                self._total_bytes -= old_bytes
                if (owner := reference()) is not None:
                    owner._cache.pop(old_key, None)


_budget = _Budget()


def batches(placed: Sequence[Placed]) -> Iterator[Batch]:
    """Join small segments, so that many servers and steps do not mean many NumPy calls."""
    first = rows = tiles = 0
    for position, (segment, _, _) in enumerate(placed):
        rows, tiles = rows + segment.rows, tiles + segment.tiles
        if position > first and (rows > SEGMENT_ROWS or tiles > SEGMENT_TILES):
            yield _batch(placed[first:position])
            first, rows, tiles = position, segment.rows, segment.tiles
    yield _batch(placed[first:])


def _batch(placed: Sequence[Placed]) -> Batch:
    segments = [entry.segment for entry in placed]
    series = segments[0].series
    directories = functools.cache(lambda: [shard.directory(seg) for seg, shard, _ in placed])

    def load(name: str) -> Array:
        pairs = zip(placed, directories(), strict=True)
        return columns.concatenate([_column(entry, found, name) for entry, found in pairs])

    batch = Batch(series, sum(segment.rows for segment in segments), load)
    commits = [
        commit if end in (None, THIS_COMMIT) else end
        for segment, _, commit in placed
        for end in (segment.first_commit, segment.last_commit)
    ]
    batch.commits = min(commits), max(commits)  # type: ignore[assignment,type-var]
    ends = [end for segment in segments for end in (segment.low, segment.high)]
    if None not in ends:
        ends = [int(end) if isinstance(end, str) else end for end in ends]
        batch.values = min(ends), max(ends)
    if series.var:
        starts = zip(
            *(msgspec.json.decode(segment.start or "") for segment in segments), strict=True
        )
        stops = zip(*(msgspec.json.decode(segment.stop or "") for segment in segments), strict=True)
        batch.corners = tuple(map(min, starts)), tuple(map(max, stops))
    return batch


def _column(placed: Placed, directory: dict[str, Any], name: str) -> Array:
    segment, shard, commit = placed
    own = name == "commit" or (name == "target" and segment.first_commit == THIS_COMMIT)
    if own and commit is not None:
        return columns.repeated(commit, segment.rows)
    return shard.column(directory[name])
