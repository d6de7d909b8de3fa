"""Copying a run's files from a service: in pieces side by side, resumable, and checked."""

import contextlib
import errno
import os
import shutil
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlencode

import numpy as np
import xxhash

from empress.core.errors import ConflictError, DamagedError, NotFoundError, RunExistsError
from empress.query import verify
from empress.remote import striping
from empress.remote.lanes import Body
from empress.remote.link import Link
from empress.remote.messages import CHECKSUM, PIECE_BYTES, LinkError, Manifest
from empress.remote.shelf import is_run_file
from empress.storage import compaction, disk, layout
from empress.storage.layout import RunFolder
from empress.storage.log import Log
from empress.storage.records import Record

Progress = Callable[[str, int], contextlib.AbstractContextManager[Callable[[int], object]]]

_ATTEMPTS = 64  # each compaction at the source during a pull costs one, and keeps what has come
_SYNC_AHEAD_BYTES = 8 * PIECE_BYTES
_RACES = (errno.ENOENT, errno.ENOTEMPTY, errno.EEXIST)


def pull_run(link: Link, run: str, store: str, progress: Progress) -> int:
    """Copy a run, or what an earlier copy lacks. Returns the bytes that travelled."""
    manifest = _manifest(link, run)  # before anything is made here
    layout.create_store(store)
    target = layout.run_folder(store, run)
    staging = RunFolder(os.path.join(store, ".pulling", os.path.basename(target.path)))
    _check_is_behind(link, target, manifest)
    staging.create()
    moved_bytes = 0
    with disk.failing_to("copy into", target.path), _alone_in(staging, target):
        for attempt in range(_ATTEMPTS):
            needed = {
                name: size
                for name, size in manifest.files.items()
                if not os.path.exists(f"{target.path}/{name}")
            }
            try:
                with progress(f'pulling "{run}"', sum(needed.values())) as advance:
                    for size_bytes, has_moved in _fetch(link, run, staging, needed):
                        advance(size_bytes)
                        moved_bytes += size_bytes * has_moved
                break
            except NotFoundError:
                before, manifest = manifest, _manifest(link, run)
                if attempt == _ATTEMPTS - 1 or manifest == before:
                    raise
                _check_is_behind(link, target, manifest)
        _install(staging, target, list(needed))
        shutil.rmtree(staging.path)
        with contextlib.suppress(OSError):
            os.rmdir(os.path.dirname(staging.path))
    with progress(f'verifying "{run}"', verify.data_bytes(Log(target))) as advance:
        if found := verify.verify(Log(target), advance):
            raise DamagedError(f"the copy is complete, but the run is damaged: {found[0].problem}")
    return moved_bytes


@contextlib.contextmanager
def _alone_in(staging: RunFolder, target: RunFolder) -> Iterator[None]:
    """Pulls of one run share their staging folder, so that one can resume another."""
    try:
        yield
    except OSError as error:
        paths = map(str, (error.filename, error.filename2))
        if error.errno in _RACES and any(path.startswith(staging.path) for path in paths):
            raise ConflictError(
                f"another pull into {target.path} seems to be under way; let it end, and pull again"
            ) from error
        raise


def _manifest(link: Link, run: str) -> Manifest:
    return link.decoded(Manifest, "/v1/manifest", params={"run": run})


def _check_is_behind(link: Link, target: RunFolder, manifest: Manifest) -> None:
    """A copy can be brought up to date only if nothing was committed to it here."""
    if not all(map(is_run_file, manifest.files)):
        raise LinkError(f"{link.url} names files that no run has")
    if not target.exists() or not (state := (log := Log(target)).load()).head:
        return
    if state.run != manifest.pin.identity:
        raise RunExistsError(
            f'{target.path} holds another run "{target.name}"; pull into another store'
        )
    (ours,) = log.records(state.head, state.head)
    if state.head > manifest.pin.head or ours != link.decoded(
        Record, "/v1/record", (manifest.pin, state.head)
    ):
        raise ConflictError(
            f"{target.path} has been changed since it was pulled; pull into another store"
        )


def _fetch(
    link: Link, run: str, staging: RunFolder, files: dict[str, int]
) -> Iterator[tuple[int, bool]]:
    """The size of each piece that is now here, and whether it had to travel."""

    def fetch(piece: tuple[str, int]) -> tuple[int, bool]:
        name, offset = piece
        size_bytes = min(PIECE_BYTES, files[name] - offset)
        descriptor = os.open(f"{staging.path}/{name}", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            # Whatever an interrupted pull left is offered by its checksum, and never trusted.
            held = os.pread(descriptor, size_bytes, offset) if name in begun else b""
            offer = {CHECKSUM: xxhash.xxh3_64_hexdigest(held)} if held else {}
            asked = urlencode({"run": run, "name": name, "offset": offset})
            if (data := link.piece(f"/v1/file?{asked}", _whole, headers=offer)) is None:
                return size_bytes, False
            if len(data) != size_bytes:
                raise DamagedError(f'{name} of run "{run}" at {link.url} has the wrong size')
            disk.write_at(descriptor, data, offset)
            if offset and offset % _SYNC_AHEAD_BYTES == 0:
                os.fsync(descriptor)  # the disk works while other pieces travel
            return size_bytes, True
        finally:
            os.close(descriptor)

    begun = {name for name in files if os.path.exists(f"{staging.path}/{name}")}
    for name in begun:  # a file of that name from another source may have been longer
        os.truncate(path := f"{staging.path}/{name}", min(files[name], os.path.getsize(path)))
    # The catalog first, since compaction can take it away while the data is on its way.
    names = sorted(files, key=lambda name: name.startswith("data/"))
    pieces = ((name, at) for name in names for at in range(0, files[name], PIECE_BYTES))
    return striping.side_by_side(link, fetch, pieces)


def _whole(body: Body) -> Any:
    body.read_into(data := np.empty(min(body.remaining_bytes, PIECE_BYTES), np.uint8).data)
    return data


def _install(staging: RunFolder, target: RunFolder, names: list[str]) -> None:
    """In the manifest's order, so that the log never names a file that is not yet there."""
    is_new = not target.exists()
    home = RunFolder(f"{staging.path}/whole") if is_new else target
    shutil.rmtree(f"{staging.path}/whole", ignore_errors=True)
    home.create()
    for is_log in (False, True):
        for name in (name for name in names if name.startswith("log/") == is_log):
            disk.sync(f"{staging.path}/{name}")
            disk.link(f"{staging.path}/{name}", f"{home.path}/{name}")
        for folder in (home.log,) if is_log else (home.data, home.shards):
            disk.sync(folder)
    if is_new:
        disk.make_folders(os.path.dirname(target.path))
        os.rename(home.path, target.path)
        disk.sync(os.path.dirname(target.path))
    compaction.remove_stale(Log(target))
