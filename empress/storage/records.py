"""The records of a run's log, and their form on disk: JSON under a checksum."""

from typing import TypeAlias

import msgspec
import xxhash

from empress.core.errors import DamagedError
from empress.core.text import size_text
from empress.core.values import TagType
from empress.core.variable import Definition, Variable
from empress.storage.foreign import Indexed, Original
from empress.storage.layout import FORMAT, check_format
from empress.storage.process import this_process


class _Record(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag=str.lower):
    """The log fills in all of these but `tx`."""

    tx: str
    number: int = 0
    run: str = ""  # the first job's name: it tells this run's files from any other's
    epoch: int = 0  # the number of the newest fence
    date: float = 0.0

    def summary(self) -> str:
        """For `empress log`."""
        return ""


class Job(msgspec.Struct, frozen=True):
    application: str
    job_id: str | None
    ranks: int
    params: str  # JSON with Python's NaN and Infinity, and integers of any size
    process: str = msgspec.field(default_factory=this_process)  # the coordinator


class Fence(_Record, frozen=True, kw_only=True):
    """A job opens the run. No earlier job can commit after this."""

    job: Job

    def summary(self) -> str:
        job = self.job
        where = f", Slurm job {job.job_id}" if job.job_id else ""
        return f"{job.application} on {_count(job.ranks, 'rank')}{where}"


class Removal(msgspec.Struct, frozen=True, array_like=True):
    """Takes away the tags of one name at exactly one place, that were added `before` a record.

    With a `value`, in MessagePack, it takes only those. 0 for `before` is the removal's own record.
    """

    target: int
    start: tuple[int, ...]
    stop: tuple[int, ...]
    value: bytes | None = None
    before: int = 0


Removals: TypeAlias = dict[str, dict[str, list[Removal]]]
"""By the tag's name, then by its variable."""


class Commit(_Record, frozen=True, kw_only=True):
    """A step, or tags without one. `files` and `shards` give sizes, by writer and by server."""

    step: int | None = None
    time: float | None = None
    rewind: int | None = None
    variables: dict[str, Variable] = {}
    definitions: dict[str, Definition] = {}
    tag_types: dict[str, TagType] = {}
    targets: tuple[int, ...] = ()  # the earlier commits whose steps this one tags; 0 is the run
    removals: Removals = {}
    files: dict[int, int] = {}
    shards: dict[int, int] = {}
    indexed: Indexed | None = None
    links: dict[str, Original] = {}  # where indexed files are now, by `Original.key`

    def summary(self) -> str:
        parts = [] if self.rewind is None else [f"supersedes the steps from {self.rewind} on"]
        if self.links:
            parts.append(f"relinks {_count(len(self.links), 'file')}")
        if self.indexed:
            name = self.indexed.files[0].path.rpartition("/")[2]
            parts.append(f"{_count(len(self.variables), 'variable')}, indexed in {name}")
        elif self.variables:
            size = size_text(sum(self.files.values()))
            parts.append(f"{_count(len(self.variables), 'variable')}, {size}")
        if self.tag_types:
            parts.append(f"tags {', '.join(self.tag_types)}")
        if self.removals:
            parts.append(f"removes tags {', '.join(self.removals)}")
        return "; ".join(parts)


class Supersede(_Record, frozen=True, kw_only=True):
    """Deletes, hides or shows again. Steps are given as commits, each with its step number."""

    deleted: dict[int, int] = {}
    hidden: dict[int, int] = {}
    shown: dict[int, int] = {}
    variables: tuple[str, ...] = ()
    tag_types: tuple[str, ...] = ()
    everything: bool = False

    def summary(self) -> str:
        parts = {
            "deletes the steps": self.deleted.values(),
            "hides the steps": self.hidden.values(),
            "shows the steps": self.shown.values(),
            "deletes the variable": self.variables,
            "deletes the tag type": self.tag_types,
        }
        said = [f"{verb} {', '.join(map(str, what))}" for verb, what in parts.items() if what]
        return "deletes the run" if self.everything else "; ".join(said)


class Abort(_Record, frozen=True, kw_only=True):
    """The transaction can never commit, and neither can an earlier one of its job."""

    reason: str
    culprits: tuple[int, ...] = ()
    silent: bool = False

    def summary(self) -> str:
        return self.reason


LOST = "this record was lost"
"""The reason of the Abort that `rebuild` puts in the place of a record that it cannot recover."""


class Close(_Record, frozen=True, kw_only=True):
    """The job finished."""

    definitions: dict[str, Definition] = {}


Record: TypeAlias = Fence | Commit | Supersede | Abort | Close


def is_lost(record: Record) -> bool:
    return isinstance(record, Abort) and record.reason == LOST


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


class _Envelope(msgspec.Struct):
    format: int
    checksum: str = ""
    record: msgspec.Raw = msgspec.Raw()


_envelopes = msgspec.json.Decoder(_Envelope)
_records: msgspec.json.Decoder[Record] = msgspec.json.Decoder(Record)


def encode(record: Record) -> bytes:
    body = msgspec.json.encode(record)
    envelope = _Envelope(FORMAT, xxhash.xxh3_64_hexdigest(body), msgspec.Raw(body))
    return msgspec.json.encode(envelope) + b"\n"


def decode(data: bytes, number: int, path: str) -> Record:
    try:
        envelope = _envelopes.decode(data)
        check_format(envelope.format, path)
        if xxhash.xxh3_64_hexdigest(envelope.record) != envelope.checksum:
            raise ValueError("its checksum is wrong")
        record = _records.decode(envelope.record)
        if record.number != number:
            raise ValueError(f"it holds record {record.number}")
    except (msgspec.DecodeError, ValueError) as error:
        raise damaged(path, f"record {number} cannot be read: {error}") from None
    return record


def damaged(path: str, problem: str) -> DamagedError:
    """The error for a file of the catalog."""
    return DamagedError(
        f"{path} is damaged: {problem}; restore it from a copy, "
        "or run `empress rebuild` to recover the catalog from the data files"
    )
