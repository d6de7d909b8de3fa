"""Which stored rows a snapshot shows. Nothing is ever rewritten: the log says what is gone."""

from typing import Any

import msgspec
import numpy as np

from empress.core.columns import Array
from empress.query.rows import Part, owner_column
from empress.storage.batch import Batch
from empress.storage.records import Removal
from empress.storage.schema import ON_RUN
from empress.storage.state import RunState


def live_rows(state: RunState, batch: Batch) -> Any:
    """A mask; or True or False where all rows are alike."""
    series = batch.series
    floor = state.floor(series.var, series.name)
    if batch.commits is not None and series.kind == "chunks":
        first, last = batch.commits
        low, high = state.commits.searchsorted((max(first, floor), last + 1)).tolist()
        if high - low <= 0 or high - low == last - first + 1:
            return high > low
    owners, added = batch.stored(owner_column(batch)), batch.stored("commit")
    live = np.isin(owners, state.commits) | (owners == ON_RUN)
    live &= (added >= floor) & (added <= state.head)
    if removals := state.removals.get(series.name, {}).get(series.var):
        live[_removed(batch, removals)] = False
    return True if live.all() else live if live.any() else False


def _removed(batch: Batch, removals: list[Removal]) -> Array:
    by_place: dict[tuple[int, ...], list[Removal]] = {}
    for removal in removals:
        by_place.setdefault((removal.target, *removal.start, *removal.stop), []).append(removal)
    rows = np.flatnonzero(np.isin(batch.stored("target"), [place[0] for place in by_place]))
    part = Part(batch, rows)
    places = np.column_stack([part.owners(), *(part.boxes() if batch.series.var else ())])
    tags = zip(
        *(a.tolist() for a in (places, part.stored("commit"), part.stored("value"))), strict=True
    )
    return rows[
        [
            any(
                added < each.before and _takes(each, value)
                for each in by_place.get(tuple(place), ())
            )
            for place, added, value in tags
        ]
    ]


def _takes(removal: Removal, value: Any) -> bool:
    if removal.value is None:
        return True
    # Through MessagePack, so that NaN in a sequence equals itself. 3 and 3.0 are one number.
    wanted = msgspec.msgpack.decode(removal.value)
    return (
        wanted == value
        or removal.value == msgspec.msgpack.encode(value)
        or (wanted != wanted and value != value)
    )
