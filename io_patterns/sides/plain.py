"""The limits: the same bytes with no format, and the file operations that a commit needs."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from io_patterns.harness.files import sync
from io_patterns.sides.format import Format, Job, WriteStep
from io_patterns.workload.fields import Block
from io_patterns.workload.grid import Array

_BUFFER_BYTES = 2**17  # joins the smallest blocks; larger ones go straight to the kernel
_SHARD, _RECORD = bytes(4096), bytes(256)


def _write(path: Path, pieces: Sequence[Any]) -> None:
    with path.open("wb", _BUFFER_BYTES) as file:
        file.writelines(pieces)
        file.flush()
        os.fsync(file)


@contextlib.contextmanager
def _writer(job: Job) -> Iterator[WriteStep]:
    job.path.mkdir()
    yield lambda step, blocks: _write(job.path / str(step), [block.values for block in blocks])


@contextlib.contextmanager
def _committer(job: Job) -> Iterator[WriteStep]:
    data, shards, log = job.path, job.path / "shards", job.path / "log"
    for folder in (data, shards, log):
        folder.mkdir()

    def write(step: int, blocks: Sequence[Block]) -> None:
        _write(data / str(step), [block.values for block in blocks])
        _write(shards / str(step), [_SHARD])
        sync(data, shards)
        _write(staged := log / "staged", [_RECORD])
        os.link(staged, log / str(step))
        staged.unlink()
        sync(log)

    yield write


def _stored(path: Path, step: int, blocks: Sequence[Block]) -> Iterator[Array]:
    with (path / str(step)).open("rb") as file:
        for like in (block.values for block in blocks):
            yield np.frombuffer(file.read(like.nbytes), like.dtype).reshape(like.shape)


FORMAT = Format("write and fsync", _writer, _stored, is_parallel=False)
BARE_COMMIT = Format("bare file operations", _committer, _stored, is_parallel=False)
