"""The checks that need every server's ballot, and the record that they lead to."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace
from xxhash import xxh3_128_digest

from empress.core import overlap
from empress.core.box import Box
from empress.core.coordinates import check_fit
from empress.core.errors import ConflictError, unknown
from empress.core.overlap import Boxes
from empress.core.variable import Definition, Variable
from empress.query import stitched
from empress.query.scan import Scanner
from empress.server import tagrows
from empress.server.claims import Claims, agree, agree_on_types, check_completed
from empress.server.intake import Ballot, Layout, write_shard
from empress.storage import disk
from empress.storage.layout import RunFolder, shard_name
from empress.storage.log import Log
from empress.storage.records import Close, Commit
from empress.storage.schema import THIS_COMMIT
from empress.storage.snapshot import Snapshot
from empress.storage.state import RunState

_REMEMBERED_LAYOUTS = 256


class Coordinator:
    def __init__(self, folder: RunFolder, state: RunState) -> None:
        self._folder = folder
        self._state = state
        self._disjoint: set[bytes] = set()  # most variables and steps share one decomposition

    def record(self, tx: str, ballots: Sequence[Ballot]) -> Commit | Close:
        """The transaction's record, with everything that it names durable."""
        accounts = [account for ballot in ballots for account in ballot.accounts]
        claims = agree(accounts)
        check_completed(accounts, claims.completed)
        tag_types = agree_on_types([typing for ballot in ballots for typing in ballot.typings])
        intent = claims.intent
        if intent.call == "close":
            return Close(tx=tx, definitions=claims.definitions)
        variables = {var: self._variable(var, claims) for var in claims.empty | claims.variables}
        bounds: dict[str, Any] = {}
        for var in variables:
            if self._definition(var, claims).fill is not None:
                variables[var] = self._stitched(var, variables[var], claims, ballots)
                bounds[var] = variables[var].bounds
        for ballot in ballots:
            for var in {var for own in ballot.handed.values() for var in own} - bounds.keys():
                raise ConflictError(f'the stitched "{var}" has been deleted meanwhile')
        for var in claims.variables:
            if var in bounds:
                continue
            layouts = [ballot.layouts[var] for ballot in ballots if var in ballot.layouts]
            bounds[var] = self._check_layout(var, variables[var], layouts)
        shards = {ballot.server: ballot.shard_bytes for ballot in ballots}
        # The tags of ranks that did not write their variable go into one more shard.
        placed = tagrows.bundled(self._placed_tags(ballots, claims, variables, bounds))
        series, name = list(tagrows.as_series(placed, tag_types)), shard_name(tx, len(ballots))
        shards[len(ballots)] = write_shard(self._folder, self._state, name, series)
        files = {writer: size for ballot in ballots for writer, size in ballot.files.items()}
        with disk.failing_to("sync", self._folder.path):
            for folder, written in ((self._folder.data, files), (self._folder.shards, shards)):
                if any(written.values()):
                    disk.sync(folder)
        return Commit(
            tx=tx,
            step=intent.step,
            time=intent.time,
            rewind=intent.rewind,
            variables=variables,
            definitions=claims.definitions,
            tag_types=tag_types,
            targets=tuple(claims.targets),
            removals=claims.removals,
            files=files,
            indexed=claims.indexed,
            shards={server: size for server, size in sorted(shards.items()) if size},
        )

    def _definition(self, var: str, claims: Claims) -> Definition:
        known = self._state.definitions.get(var, Definition())
        return known.updated(claims.definitions[var]) if var in claims.definitions else known

    def _variable(self, var: str, claims: Claims) -> Variable:
        """The variable in this step. A shape that no rank gave is the defined or the last one."""
        definition, known = self._definition(var, claims), self._state.variables.get(var)
        if (variable := claims.variables.get(var)) is None:
            variable = claims.empty[var]
            variable = replace(variable, dtype=definition.dtype or (known or variable).dtype)
        if variable.shape is None:
            said = claims.empty[var].shape if var in claims.empty else None
            candidates = (said, definition.shape, known and known.shape)
            variable = replace(variable, shape=next((s for s in candidates if s is not None), None))
        if definition.dtype not in (None, variable.dtype):
            raise ConflictError(
                f'"{var}" is defined as {definition.dtype}, but written as {variable.dtype}'
            )
        if variable.shape is not None and len(variable.shape) != variable.ndim:
            raise ConflictError(
                f'"{var}" has the shape {variable.shape}, but blocks of {variable.ndim} axes'
            )
        check_fit(var, definition.axes, variable.ndim, variable.shape)
        return variable

    def _stitched(
        self, var: str, variable: Variable, claims: Claims, ballots: Sequence[Ballot]
    ) -> Variable:
        """With its new bounds. What was handed over counts, whether or not it changed anything."""
        if variable.summary:
            raise ConflictError(f'"{var}" is stitched, and cannot be summarized')
        windows = {r: own[var] for b in ballots for r, own in b.handed.items() if var in own}
        for layout in (ballot.layouts[var] for ballot in ballots if var in ballot.layouts):
            for rank in set(layout.rank.tolist()) - windows.keys():
                raise ConflictError(
                    f'"{var}" is stitched, but rank {rank} wrote it without knowing that; '
                    "call run.define first, on each rank that writes it"
                )
        bounds = Box((0,) * variable.ndim, (0,) * variable.ndim)
        if windows:
            handed = np.frombuffer(b"".join(windows.values()), np.int64)
            handed = handed.reshape(-1, 1 + 2 * variable.ndim)
            middle = 1 + variable.ndim
            layout = Layout(handed[:, 0], handed[:, 1:middle], handed[:, middle:])
            bounds = self._check_layout(var, variable, [layout])
        bounds = bounds.hull(self._earlier_bounds(var, variable.ndim, claims))
        return replace(variable, bounds=bounds, provisional=False)

    def _earlier_bounds(self, var: str, ndim: int, claims: Claims) -> Box:
        """What a stitched variable brings into this step; any other brings nothing."""
        layers = self._state.layers(var).beneath(claims.intent.step, claims.intent.rewind).commits
        if len(layers):
            finder = Scanner(Snapshot(Log(self._folder), self._state))
            earlier = stitched.variable_at(finder.snapshot, var, layers)
            if earlier.ndim == ndim:  # otherwise the log refuses the commit
                return stitched.written_bounds(finder, var, earlier, layers)
        return Box((0,) * ndim, (0,) * ndim)

    def _check_layout(self, var: str, variable: Variable, layouts: Sequence[Layout]) -> Box:
        """Chunks lie within the shape and apart from each other. Returns their bounds."""
        ranks = np.concatenate([layout.rank for layout in layouts])
        start = np.concatenate([layout.start for layout in layouts])
        boxes = Boxes(start, start + np.concatenate([layout.size for layout in layouts]))
        bounds = boxes.bounds()
        if variable.shape is not None and (
            min(bounds.start, default=0) < 0 or any(map(int.__gt__, bounds.stop, variable.shape))
        ):
            row = int(((boxes.start < 0) | (boxes.stop > variable.shape)).any(axis=1).argmax())
            raise ConflictError(
                f'the block {boxes.box(row)} of rank {ranks[row]} lies outside "{var}", '
                f"of shape {variable.shape}"
            )
        digest = xxh3_128_digest(
            np.concatenate(boxes, axis=1).tobytes() + start.shape[0].to_bytes(8)
        )
        if len(start) > 1 and digest not in self._disjoint:
            if pair := overlap.first_overlap(boxes):
                first, second = (f"{boxes.box(row)} of rank {ranks[row]}" for row in pair)
                remedy = "leave halo cells out" if variable.ndim else "write a scalar on one rank"
                raise ConflictError(f'blocks of "{var}" overlap: {first} and {second}; {remedy}')
            if len(self._disjoint) >= _REMEMBERED_LAYOUTS:
                self._disjoint.clear()
            self._disjoint.add(digest)
        return bounds

    def _placed_tags(
        self,
        ballots: Sequence[Ballot],
        claims: Claims,
        variables: dict[str, Variable],
        bounds: dict[str, Box],
    ) -> list[tagrows.TagRows]:
        placed = []
        for tags in (tags for ballot in ballots for tags in ballot.unplaced):
            var = tags.var
            variable = variables.get(var) or self._state.variables.get(var)
            shape = variable.shape if variable else self._definition(var, claims).shape
            if variable is None and shape is None:
                error = unknown("variable", var, {*variables, *self._state.variables})
                raise ConflictError(
                    f'tag "{tags.name}" is on a variable that nobody wrote: {error}'
                )
            if shape is not None:
                limits = Box((0,) * len(shape), shape)
            else:
                assert variable is not None
                limits = bounds.get(var) or self._earlier_bounds(var, variable.ndim, claims)
            placed.append(
                tags.placed(
                    THIS_COMMIT, limits, shape is not None, self._definition(var, claims).axes
                )
            )
        return placed
