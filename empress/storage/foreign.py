"""What a commit records of another program's files, and how such a file is recognised again."""

import functools
import os
from collections.abc import Mapping
from typing import TypeAlias
from urllib.parse import quote, unquote_to_bytes

import msgspec
import xxhash
from msgspec import Struct
from msgspec.structs import replace

from empress.core.box import Index
from empress.core.errors import DamagedError
from empress.storage import disk
from empress.storage.decoding import Decoding

_SAMPLES, _SAMPLE_BYTES = 8, 8192


class Original(Struct, frozen=True):
    """A file as it was when it was indexed."""

    path: str  # percent-encoded; in a record, from the run's folder, so that both can move
    size_bytes: int
    modified_ns: int
    fingerprint: str

    @classmethod
    def of(cls, path: str) -> "Original":
        status = os.stat(path)
        version = status.st_ino, status.st_mtime_ns, status.st_ctime_ns
        fingerprint = _fingerprint(path, status.st_size, version)
        return cls(encoded(path), status.st_size, status.st_mtime_ns, fingerprint)

    @property
    def location(self) -> str:
        return os.fsdecode(unquote_to_bytes(self.path))

    @property
    def key(self) -> str:
        """Its name among a run's links."""
        return f"{self.fingerprint} {self.modified_ns} {self.path}"

    def seen_from(self, folder: str) -> "Original":
        return replace(self, path=encoded(os.path.relpath(self.location, folder)))

    def resolved(self, folder: str, links: "Links") -> "Original":
        """The recorded file, with the absolute path at which it should be now."""
        now = links.get(self.key, self)
        return replace(now, path=os.path.normpath(os.path.join(encoded(folder), now.path)))

    def resembles(self, other: "Original") -> bool:
        return (self.size_bytes, self.fingerprint) == (other.size_bytes, other.fingerprint)

    def check(self) -> bool:
        """Raise if the file is gone or another. False if it has been copied, or perhaps edited."""
        with disk.failing_to("read", self.location):
            try:
                now = Original.of(self.location)
            except (FileNotFoundError, NotADirectoryError):
                raise DamagedError(
                    f"the indexed file {self.location} is missing; "
                    "if it or the store has moved, run `empress relink`"
                ) from None
        if now.size_bytes != self.size_bytes:
            raise self.changed(f"it has {now.size_bytes} bytes instead of {self.size_bytes}")
        if not now.resembles(self):
            raise self.changed("its bytes differ")
        return now.modified_ns == self.modified_ns

    def changed(self, evidence: str) -> DamagedError:
        return DamagedError(
            f"{self.location} has changed since it was indexed: {evidence}; "
            "restore it, or index it again with --update (update=True)"
        )


Links: TypeAlias = Mapping[str, Original]
"""Files that have moved or been copied, by the `key` that they were recorded with."""


class Field(Struct, frozen=True, omit_defaults=True):
    """Where one variable of one step lies: a dataset, or a member or a record of one."""

    files: tuple[int, ...]  # among the step's: the dataset's own, then those that it draws on
    dataset: str
    shape: Index  # the dataset's, and then the member's
    stored: str  # the type of a cell, with its byte order
    unit: Index  # the chunks divide boxes of this shape, which are whole storage chunks
    chunk: Index
    member: tuple[str, ...] = ()
    axis: int | None = None  # the record axis, which the variable lacks
    record: int = 0
    decoding: Decoding = Decoding()
    offset: int | None = None  # of the bytes, if they are contiguous
    cache_bytes: int = 0  # what it takes to decompress each storage chunk only once
    indirect: bool = False  # a virtual dataset, or one with external storage

    @property
    def variable_shape(self) -> Index:
        return tuple(n for axis, n in enumerate(self.shape) if axis != self.axis)


class Indexed(Struct, frozen=True, omit_defaults=True):
    """A step whose values stay in others' files. It is step `part` of the first file's `parts`."""

    files: tuple[Original, ...]
    fields: dict[str, Field]
    part: int = 0
    parts: int = 1
    time_units: str | None = None

    def source(self, var: str, folder: str, links: Links) -> "ForeignSource":
        field = self.fields[var]
        return ForeignSource(
            tuple(self.files[n].resolved(folder, links) for n in field.files), field
        )


class ForeignSource(Struct, frozen=True):
    """A field with its files, as a reader needs to know it. Tables carry it as text."""

    files: tuple[Original, ...]
    field: Field

    def text(self) -> str:
        return msgspec.json.encode(self).decode()

    @staticmethod
    @functools.lru_cache(maxsize=1024)
    def parse(text: str) -> "ForeignSource":
        return msgspec.json.decode(text, type=ForeignSource)


def encoded(path: str) -> str:
    """A file's name may be any bytes, and JSON holds only text."""
    return quote(os.fsencode(path), safe="/+=,@ ")


@functools.lru_cache(maxsize=4096)
def _fingerprint(path: str, size_bytes: int, version: tuple[int, ...]) -> str:
    """Of a few samples, both ends among them. The chunks' checksums cover the rest."""
    digest = xxhash.xxh3_64()
    last = max(0, size_bytes - _SAMPLE_BYTES)
    with open(path, "rb", buffering=0) as file:
        for sample in range(_SAMPLES):
            digest.update(os.pread(file.fileno(), _SAMPLE_BYTES, last * sample // (_SAMPLES - 1)))
    return digest.hexdigest()
