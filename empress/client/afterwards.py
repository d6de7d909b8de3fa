"""Tags on what is already committed."""

from typing import Any

import numpy as np

from empress.client.tags import Place, Tagger
from empress.core.errors import UsageError
from empress.core.variable import check_name
from empress.query import cover
from empress.query.hits import Chunk, Chunks
from empress.query.scan import Scanner
from empress.storage.schema import ON_RUN
from empress.storage.snapshot import Snapshot


def place(snapshot: Snapshot, step: Any, var: str | None) -> Place:
    """Where a tag goes: on the run, on a step, or within a variable as it was at that step."""
    if step is None:
        if var is not None:
            raise UsageError(f'a tag on "{var}" needs step=; inside a step, call empress.tag')
        return Place(ON_RUN)
    if var is None:
        return Place(cover.commit_at(snapshot, cover.step_number(step)))
    commit, variable = cover.locate(
        snapshot, check_name(var, "variable"), cover.step_number(step), None
    )
    return Place(
        commit, cover.bounds(Scanner(snapshot), var, variable, commit), variable.shape is not None
    )


def tag_afterwards(
    tagger: Tagger,
    snapshot: Snapshot,
    name: str,
    value: Any,
    on: Any,
    var: Any,
    step: Any,
    box: Any,
) -> None:
    if on is None:
        tagger.one(name, value, var, box, place(snapshot, step, var))
        return
    if var is not None or step is not None or box is not None:
        raise UsageError(f'tag "{name}" takes on=, or step=, var= and box=, but not both')
    hits = on if isinstance(on, Chunks | list | tuple) else [on]
    groups: dict[tuple[str, int], list[Chunk]] = {}
    for chunk in hits:
        if not isinstance(chunk, Chunk):
            raise UsageError(f"on= takes chunks that run.chunks returned, not {chunk!r}")
        if chunk.run != snapshot.name or not snapshot.state.is_live(chunk.commit):
            raise UsageError(
                f'step {chunk.step} of "{chunk.run}" is not a live step of run "{snapshot.name}"'
            )
        groups.setdefault((chunk.var, chunk.step), []).append(chunk)
    for (var, step), chunks in groups.items():
        start, stop = (np.array([c[end] for c in chunks], np.int64) for end in ("start", "stop"))
        tagger.many(name, [value] * len(chunks), var, start, stop, place(snapshot, step, var))
