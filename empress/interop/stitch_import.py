"""Turning a Stitch file into a run, which appears whole or not at all."""

import contextlib
import itertools
import os
import shutil
from collections.abc import Callable, Iterator
from typing import Any

from empress.core import visibility
from empress.core.errors import RunExistsError
from empress.interop import stitch_file
from empress.interop.stitch_file import Block, Field, StitchFile
from empress.storage import disk, layout
from empress.storage.layout import RunFolder
from empress.storage.log import Log


def convert(source: str, store: str, name: str, create: Callable[[str], Any]) -> None:
    """`create` starts the run in the store at a path."""
    target = layout.run_folder(store, name)
    with stitch_file.opened(source) as file, _staged(store, target) as stage, create(stage) as run:
        for field in file.fields.values():
            run.define(field.name, dtype=field.dtype, stitch=True, fill=field.fill)
        for number, (time, by_field) in enumerate(file.blocks.items()):
            with run.step(number, time) as step:
                for field_id, blocks in by_field.items():
                    _write(step, file, file.fields[field_id], blocks)


def _write(step: Any, file: StitchFile, field: Field, blocks: list[Block]) -> None:
    """A step's blocks may not overlap, so each gives only what no later row covers."""
    boxes = visibility.as_boxes([(block.box.start, block.box.stop) for block in blocks], 3)
    bounds = boxes.bounds()
    pieces, _ = visibility.showing(boxes, [(bounds.start, bounds.stop)])
    for row, own in itertools.groupby(sorted(pieces), lambda piece: piece.row):
        values, corner = file.values(field, blocks[row]), blocks[row].box.start
        for _, start, stop in own:
            step.write(field.name, values[visibility.within(start, stop, corner)], start)


@contextlib.contextmanager
def _staged(store: str, target: RunFolder) -> Iterator[str]:
    """A store inside the store, from which one rename moves the finished run into place."""
    _check_is_free(target)
    layout.create_store(store)
    stage = disk.temporary_path(store)
    try:
        yield stage
        with disk.failing_to("create", target.path):
            disk.make_folders(runs := os.path.dirname(target.path))
            if _check_is_free(target):
                os.rename(target.path, f"{stage}/deleted")
            os.rename(layout.run_folder(stage, target.name).path, target.path)
            disk.sync(runs)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _check_is_free(target: RunFolder) -> bool:
    """Whether the folder of a deleted run is in the way."""
    if not target.exists():
        return False
    if (state := Log(target).load()).head and not state.is_deleted:
        raise RunExistsError(
            f'run "{target.name}" exists already, in {target.path}; import under another name'
        )
    return True
