"""A journal: numbered batches of bytes, which several processes append to without a lock.

It works as a run's log does. A batch is published by one exclusive, atomic create, and older
batches merge into *spans*, which outrank whatever else is in their range. Spans are aligned to
their width, so two processes that merge at once make the same file, and spans never half overlap.
"""

import contextlib
import functools
import itertools
import os
import re
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar
from urllib.parse import quote, unquote

from xxhash import xxh3_64_intdigest

from empress.core.errors import DamagedError, FormatError, OutcomeUnknownError, StorageError
from empress.storage import disk

T = TypeVar("T")

FORMAT = 1

_MAGIC = b"EMPRJRNL"
_HEADER = struct.Struct("<8sII")  # magic, format, number of batches
_ENTRY = struct.Struct("<QQQ")  # offset, size, checksum seeded with the batch's number
_PART = re.compile(r"(\d{12})-(\d{12})\.batches")
_CHECKPOINT = re.compile(r"(\d{12})\.checkpoint")
_UNFINISHED = re.compile(re.escape(disk.TEMPORARY) + "[0-9a-f]+")
_ABANDONED_S = 3600.0
_CURSOR = ".cursor"
_FIRST_WIDTH, _FAN_IN = 16, 4
_MAX_SPAN_BYTES = 64 * 2**20
_PAGE_BATCHES = 256
_LOOKS = 3  # a listing that was made during a merge can lack both the old files and the new


class _Part(NamedTuple):
    first: int
    last: int

    @property
    def name(self) -> str:
        return f"{self.first:012d}-{self.last:012d}.batches"


class _Listing(NamedTuple):
    parts: list[_Part]
    stale: list[_Part]
    checkpoints: list[int]

    @property
    def spans(self) -> list[_Part]:
        return [part for part in self.parts if part.last > part.first]

    @property
    def head(self) -> int:
        return self.parts[-1].last if self.parts else 0


class Journal:
    """Its folder is made by the first write."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def read(self, after: int) -> Iterator[tuple[int, bytes]]:
        """The batches after a number, to the newest, with a bounded number in memory."""
        while True:
            page, head = self._steadily(functools.partial(self._page, after))
            yield from enumerate(page, after + 1)
            if (after := after + len(page)) >= head:
                return

    def publish(self, number: int, batch: bytes) -> bool:
        """Make a batch durable. False if its number is taken. No two batches may be equal."""
        path = self._path(_Part(number, number).name)
        with self._staged(number, [batch]) as new:
            try:
                if not disk.link(new, path):
                    return False
                # The name was also free if a merge had removed its first owner.
                merged = any(span.last >= number for span in self._listing().spans)
                if merged and next(self.read(number - 1))[1] != batch:
                    disk.discard(path)
                    return False
                disk.sync(self.folder)
            except (OSError, StorageError) as error:
                raise OutcomeUnknownError(f"cannot publish {path}: {error}") from error
        if number % _FIRST_WIDTH == 0:
            with contextlib.suppress(StorageError):  # the next merge makes up for this one
                self._merge()
        return True

    def sync(self) -> None:
        """Make durable what has been read: its author may have died before doing so."""
        with disk.failing_to("sync", self.folder):
            disk.sync(self.folder)

    def checkpoint(self) -> tuple[int, bytes]:
        """The newest summary, and the last batch in it. (0, b"") if there is none."""
        for number in self._listing().checkpoints[::-1]:
            with contextlib.suppress(StorageError):  # the batches say all that it does
                return number, self._load(f"{number:012d}.checkpoint", number, range(1))[0]
        return 0, b""

    def save_checkpoint(self, number: int, summary: bytes) -> None:
        self._replace(f"{number:012d}.checkpoint", number, summary)
        for older in self._listing().checkpoints[:-1]:
            disk.discard(self._path(f"{older:012d}.checkpoint"))

    def cursor_names(self) -> list[str]:
        names = (name for name in disk.names_in(self.folder) if name.endswith(_CURSOR))
        return sorted(unquote(name.removesuffix(_CURSOR)) for name in names)

    def cursor(self, reader: str) -> bytes | None:
        """What a named reader last saved of its progress."""
        name = quote(reader, safe="") + _CURSOR
        return self._load(name, 0, range(1))[0] if os.path.exists(self._path(name)) else None

    def save_cursor(self, reader: str, progress: bytes) -> None:
        self._replace(quote(reader, safe="") + _CURSOR, 0, progress)

    def _path(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def _listing(self) -> _Listing:
        for _ in range(_LOOKS):
            names = disk.names_in(self.folder)
            found = [_Part(int(m[1]), int(m[2])) for m in map(_PART.fullmatch, names) if m]
            checkpoints = sorted(int(m[1]) for m in map(_CHECKPOINT.fullmatch, names) if m)
            listing = _Listing([], [], checkpoints)
            for part in sorted(found, key=lambda part: (part.first, -part.last)):
                if part.first > listing.head + 1:
                    break
                (listing.parts if part.first > listing.head else listing.stale).append(part)
            else:
                if listing.head >= max(checkpoints, default=0):
                    return listing
        raise _damaged(self.folder, f"batch {listing.head + 1} is missing")

    def _steadily(self, read: Callable[[_Listing], T]) -> T:
        """Run `read` until no merge has come between its start and its end."""
        listing = self._listing()
        while True:
            try:
                result = read(listing)
            except StorageError:
                before, listing = listing, self._listing()
                if listing.parts == before.parts:
                    raise
            else:
                before, listing = listing, self._listing()
                if listing.spans == before.spans:
                    return result

    def _page(self, after: int, listing: _Listing) -> tuple[list[bytes], int]:
        """The next few batches, and the newest number."""
        page: list[bytes] = []
        for part in listing.parts:
            if part.last > after:
                wanted = range(part.last - part.first + 1)[max(0, after + 1 - part.first) :]
                page += self._load(part.name, part.first, wanted[:_PAGE_BATCHES])
                if part.last > part.first:
                    break
        return page, listing.head

    def _load(self, name: str, first: int, positions: range) -> list[bytes]:
        path = self._path(name)
        with disk.failing_to("read", path), open(path, "rb") as file:
            file_bytes = os.fstat(file.fileno()).st_size
            magic, version, count = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
            if magic == _MAGIC and version > FORMAT:
                raise FormatError(
                    f"{path} has journal format {version}, and this release reads up to "
                    f"{FORMAT}; upgrade Empress"
                )
            index_end = _HEADER.size + count * _ENTRY.size
            if magic != _MAGIC or count < positions.stop or file_bytes < index_end:
                raise _damaged(path, "its header is wrong")
            file.seek(_HEADER.size + positions.start * _ENTRY.size)
            entries = _ENTRY.iter_unpack(file.read(len(positions) * _ENTRY.size))
            batches = []
            for number, (offset, size, checksum) in enumerate(entries, first + positions.start):
                file.seek(min(offset, file_bytes))
                batches.append(file.read(min(size, file_bytes)))
                if xxh3_64_intdigest(batches[-1], number) != checksum:
                    raise _damaged(path, "a checksum is wrong")
            return batches

    @contextlib.contextmanager
    def _staged(self, first: int, batches: Sequence[bytes]) -> Iterator[str]:
        start = _HEADER.size + len(batches) * _ENTRY.size
        offsets = itertools.accumulate(map(len, batches), initial=start)
        entries = [
            _ENTRY.pack(offset, len(batch), xxh3_64_intdigest(batch, number))
            for number, offset, batch in zip(itertools.count(first), offsets, batches)
        ]
        data = b"".join([_HEADER.pack(_MAGIC, FORMAT, len(batches)), *entries, *batches])
        with disk.failing_to("write to", self.folder):
            if first == 1 or not os.path.isdir(self.folder):
                disk.make_folders(self.folder)
            with disk.staged(self.folder, data) as path:
                yield path

    def _replace(self, name: str, number: int, data: bytes) -> None:
        with self._staged(number, [data]) as new:
            disk.sync(self.folder)  # it must not outlast the batches that it speaks of
            os.replace(new, self._path(name))

    def _merge(self) -> None:
        while due := self._steadily(self._due):
            span, batches = due
            with self._staged(span.first, batches) as new:
                disk.link(new, self._path(span.name))
        if stale := self._listing().stale:
            self.sync()
            for part in stale:
                disk.discard(self._path(part.name))
        for name in filter(_UNFINISHED.fullmatch, disk.names_in(self.folder)):
            with contextlib.suppress(OSError):
                if time.time() - os.path.getmtime(self._path(name)) > _ABANDONED_S:
                    disk.discard(self._path(name))

    def _due(self, listing: _Listing) -> tuple[_Part, list[bytes]] | None:
        """A span that could be made now, with its batches."""
        width = _FIRST_WIDTH
        while width <= listing.head:
            groups: dict[int, list[_Part]] = {}
            for part in listing.parts:
                groups.setdefault((part.first - 1) // width, []).append(part)
            for index, parts in groups.items():
                span = _Part(index * width + 1, (index + 1) * width)
                if len(parts) < 2 or parts[-1].last != span.last:
                    continue
                with disk.failing_to("read", self.folder):
                    size_bytes = sum(os.path.getsize(self._path(part.name)) for part in parts)
                if size_bytes <= _MAX_SPAN_BYTES:
                    held = (self._load(p.name, p.first, range(p.last - p.first + 1)) for p in parts)
                    return span, list(itertools.chain.from_iterable(held))
            width *= _FAN_IN
        return None


def _damaged(path: str, problem: str) -> DamagedError:
    return DamagedError(f"the journal {path} is damaged: {problem}; restore it from a copy")
