"""The tags that one rank adds to a transaction."""

import collections
import struct
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from empress.client.blocks import Blocks
from empress.core.box import Box, Index, Region
from empress.core.columns import Array
from empress.core.errors import UsageError
from empress.core.values import TagType, converter, typed, wrong_type
from empress.core.variable import Definition, check_name
from empress.server.tagrows import TagRows, Unplaced
from empress.storage.records import Removal, Removals
from empress.storage.schema import THIS_COMMIT
from empress.storage.state import RunState


class ChunkTags:
    """The tags on one variable's chunks in one step."""

    def __init__(self, tagger: "Tagger", var: str) -> None:
        self.tagger = tagger
        self.var = var
        self.found: dict[str, list[Any]] = collections.defaultdict(list)
        """For each name, boxes and values in turn, so that one append adds a tag."""
        self.shortcuts: dict[str, tuple[type, Callable[[Any], Any], list[Any]]] = {}
        """For each name: a Python type that suits it, that type's `converter`, and its list."""


class Written:
    """A block that `write` has taken. Pass it to `tag` as `on=`."""

    __slots__ = ("_box", "_tags")

    def __init__(self, tags: ChunkTags, box: bytes | None) -> None:
        self._tags = tags
        self._box = box

    def tag(self, name: str, value: Any = None) -> None:
        """As `empress.tag(name, value, on=self)`."""
        shortcut = self._tags.shortcuts.get(name) if type(name) is str else None
        if shortcut is not None and type(value) is shortcut[0] and self._box is not None:
            shortcut[2].extend((self._box, shortcut[1](value)))
        else:
            self._tags.tagger.on_chunk(name, value, self)

    @property
    def var(self) -> str:
        return self._tags.var

    @property
    def box(self) -> Box | None:
        """The block's cells. None if it had none."""
        if self._box is None:
            return None
        numbers = struct.unpack(f"={len(self._box) // 8}q", self._box)
        start, size = numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]
        return Box(start, tuple(map(int.__add__, start, size)))

    @property
    def start(self) -> Index | None:
        return self.box.start if self.box else None

    @property
    def stop(self) -> Index | None:
        return self.box.stop if self.box else None

    def __repr__(self) -> str:
        return f"<chunk {self.box or 'without cells'} of {self.var!r}>"


class Place(NamedTuple):
    """A committed step, or the run; with the bounds of the variable, where tags go on one."""

    target: int
    bounds: Box | None = None
    shaped: bool = True


class Tagger:
    def __init__(
        self,
        state: RunState,
        variables: Mapping[str, Blocks],
        definition: Callable[[str], Definition],
    ) -> None:
        self.types: dict[str, TagType] = {}
        self.targets: set[int] = set()
        self.removals: Removals = {}
        self._state = state
        self._definition = definition
        self._variables = variables
        self._on_chunks: dict[str, ChunkTags] = {}
        self._is_open = True
        self._placed: list[TagRows] = []
        self._unplaced: list[Unplaced] = []

    def chunk_tags(self, var: str) -> ChunkTags:
        return self._on_chunks.setdefault(var, ChunkTags(self, var))

    def on_chunk(self, name: str, value: Any, chunk: Any) -> None:
        if type(chunk) is not Written or chunk._tags.tagger is not self or not self._is_open:
            raise UsageError(
                f"on= takes what write() returned in this step, not {chunk!r}; "
                "to tag a committed chunk, use run.tag"
            )
        name, tag_type, plain = self._checked(name, value)
        if chunk._box is not None:
            self.types[name] = tag_type
            (found := chunk._tags.found[name]).extend((chunk._box, plain))
            if convert := converter(name, type(value)):
                chunk._tags.shortcuts[name] = type(value), convert, found

    def close(self) -> None:
        self._is_open = False
        for tags in self._on_chunks.values():
            tags.shortcuts.clear()

    def one(
        self, name: str, value: Any, var: str | None, box: Any, place: Place | None = None
    ) -> None:
        """Tag a box, or without `var` the whole step. `place` names another step, or the run."""
        name, tag_type, value = self._checked(name, value)
        if var is not None:
            self._add(Unplaced(name, check_name(var, "variable"), [value], Region.of(box)), place)
        elif box is not None:
            raise UsageError(f'the box of tag "{name}" needs var=, the variable that it lies in')
        else:
            self._keep(
                TagRows(name, "", THIS_COMMIT if place is None else place.target, b"", [value])
            )
        self.types[name] = tag_type

    def many(
        self, name: str, values: Any, var: str, start: Any, stop: Any, place: Place | None = None
    ) -> tuple[Array, Array]:
        """Tag many boxes, with a value for each or one for all. Returns their starts and stops."""
        name, var = check_name(name, "tag"), check_name(var, "variable")
        start, stop = _corners(name, start), _corners(name, stop)
        if start.shape != stop.shape:
            raise UsageError(
                f'tag "{name}" has starts of shape {start.shape}, and stops of {stop.shape}'
            )
        if hasattr(values, "__array__"):  # such as a column of pandas or Arrow
            values = np.asanyarray(values)
        if (
            not isinstance(values, list | tuple | range | np.ndarray)
            or getattr(values, "ndim", 1) == 0
        ):
            values = [typed(name, values)[1]] * len(start)
        if len(values) != len(start):
            raise UsageError(f'tag "{name}" has {len(start)} boxes, but {len(values)} values')
        if len(start):
            tag_type, plain = self._checked_all(name, values)
            self._add(Unplaced(name, var, plain, boxes=(start, stop)), place)
            self.types[name] = tag_type
        return start, stop

    def absorb(self, other: "Tagger") -> None:
        """Take over tags on committed steps."""
        for name, given in other.types.items():
            if (known := self.types.get(name, given)) != given:
                raise UsageError(wrong_type(name, known, given))
        self.types |= other.types
        self.targets |= other.targets
        self._placed += other._placed
        for name, by_var in other.removals.items():
            for var, removals in by_var.items():
                self.removals.setdefault(name, {}).setdefault(var, []).extend(removals)

    def remove(self, name: str, var: str | None, removal: Removal) -> None:
        self.removals.setdefault(str(name), {}).setdefault(str(var or ""), []).append(removal)

    def _checked(self, name: str, value: Any) -> tuple[str, TagType, Any]:
        if type(name) is not str or name not in self.types:
            name = check_name(name, "tag")
        given, value = typed(name, value)
        if (known := self.types.get(name) or self._state.tag_types.get(name, given)) != given:
            raise UsageError(wrong_type(name, known, given))
        return name, given, value

    def _checked_all(self, name: str, values: Any) -> tuple[TagType, list[Any]]:
        _, tag_type, _ = self._checked(name, values[0])
        if type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in "biuf":
            return tag_type, values.tolist()
        found = [typed(name, value) for value in values]
        if other := next((given for given, _ in found if given != tag_type), None):
            raise UsageError(wrong_type(name, tag_type, other))
        return tag_type, [value for _, value in found]

    def _add(self, tags: Unplaced, place: Place | None) -> None:
        if place is not None and place.bounds is not None:
            self._keep(
                tags.placed(
                    place.target, place.bounds, place.shaped, self._definition(tags.var).axes
                )
            )
        elif not self._place_here(tags):
            known = self._state.variables.get(tags.var)
            if known is not None and tags.region is not None:
                tags.region.expand(tags.var, known.ndim, known.shape is not None)
            self._unplaced.append(tags)

    def _place_here(self, tags: Unplaced) -> bool:
        """Place tags in this step, if this rank knows their variable's shape in it."""
        blocks = self._variables.get(tags.var)
        if blocks is None or blocks.shape is None:
            return False
        bounds = Box((0,) * blocks.ndim, blocks.shape)
        self._keep(tags.placed(THIS_COMMIT, bounds, True, self._definition(tags.var).axes))
        return True

    def _keep(self, rows: TagRows) -> None:
        if rows.target != THIS_COMMIT:
            self.targets.add(rows.target)
        self._placed.append(rows)

    def finish(self) -> tuple[list[TagRows], list[Unplaced]]:
        unplaced = [tags for tags in self._unplaced if not self._place_here(tags)]
        on_chunks = [
            TagRows(name, var, THIS_COMMIT, b"".join(found[::2]), found[1::2])
            for var, tags in self._on_chunks.items()
            for name, found in tags.found.items()
        ]
        for tags in self._on_chunks.values():
            tags.found.clear()  # the caller may keep its chunks for long
        return on_chunks + self._placed, unplaced


def _corners(name: str, corners: Any) -> Array:
    try:
        array = np.asarray(corners)
    except ValueError:
        array = np.empty((0, 0, 0))
    array = array[:, None] if array.ndim == 1 else array
    if array.ndim != 2 or (array.size and (array.dtype.kind not in "iu" or array.max() >= 2**63)):
        raise UsageError(
            f'the starts and stops of tag "{name}" must be integer arrays of shape (boxes, axes)'
        )
    return array.astype(np.int64)
