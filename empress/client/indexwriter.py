"""Committing steps whose values stay in another program's files."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from empress.client.blocks import Blocks
from empress.client.draft import Draft
from empress.client.foreign import Measured
from empress.client.writer import Writer
from empress.core import wire
from empress.server.claims import Claims
from empress.server.intake import Rows
from empress.storage.foreign import Indexed


class IndexWriter(Writer):
    """Its steps take the same way as any other: rows to the servers, votes, and one record."""

    _indexed: Indexed | None = None

    def commit_indexed(
        self,
        step: int,
        time: float | None,
        indexed: Indexed,
        dtypes: Mapping[str, str],
        measured: Mapping[str, Sequence[Measured]],
    ) -> None:
        """Collective. `measured` is this rank's share of the chunks."""
        draft = self.begin_step(step, time)
        try:
            for var, field in indexed.fields.items():
                shape, dtype = field.variable_shape, np.dtype(dtypes[var])
                if not all(shape):
                    draft.write(var, np.empty(shape, dtype), None, shape)
                elif own := measured.get(var):
                    blocks = draft.variables[var] = Blocks(var, dtype, len(shape), None, draft.file)
                    blocks.shape, blocks.rows = shape, [each.rows for each in own]
                    blocks.tiles = [tiles for each in own for tiles in each.tiles]
        except BaseException as error:
            self.end(error)
            raise
        self._indexed = indexed if self._group.rank == 0 else None
        try:
            self.end(None)
        finally:
            self._indexed = None

    def _commit(self, draft: Draft, rows: Rows) -> None:
        if self._indexed is not None:
            claims = wire.decode(rows.claims, Claims)
            rows.claims = wire.encode(replace(claims, indexed=self._indexed))
        super()._commit(draft, rows)
