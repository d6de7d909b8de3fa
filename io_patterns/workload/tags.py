"""The ten tags of EMPRESS's evaluation: 2.641 on a chunk, on average."""

from collections.abc import Callable
from typing import Any, NamedTuple

from io_patterns.workload.grid import Array


class Kind(NamedTuple):
    share: float  # of the chunks
    value: Callable[[int, Array], Any]  # from a chunk's number and cells


def _blob(number: int, values: Array) -> bool:
    return True


def note(number: int, values: Array | None = None) -> str:
    return f"seen in chunk {number:07d} today"


def _range(number: int, values: Array) -> tuple[int, int]:
    return number, number + values.size


TAGS = {
    "blob_frequent": Kind(0.25, _blob),
    "blob_infrequent": Kind(0.05, _blob),
    "blob_rare": Kind(0.001, _blob),
    "max": Kind(1.0, lambda number, values: float(values.max())),
    "min": Kind(1.0, lambda number, values: float(values.min())),
    "note_frequent": Kind(0.2, note),
    "note_infrequent": Kind(0.025, note),
    "note_rare": Kind(0.005, note),
    "range_infrequent": Kind(0.01, _range),
    "range_frequent": Kind(0.1, _range),
}
BLOBS = tuple(name for name in TAGS if name.startswith("blob"))
