"""Where things are in a store. Every name follows from a rule, so no path is ever stored."""

import contextlib
import os
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote

import msgspec

from empress.core.errors import FormatError, NotFoundError, UsageError
from empress.storage import disk

FORMAT = 1

_MARKER = "empress.json"
_RUNS = "runs"
_MAX_FOLDER_NAME = 255


class _Marker(msgspec.Struct):
    format: int


@dataclass(frozen=True)
class RunFolder:
    """One run: a folder that needs nothing outside itself."""

    path: str

    @property
    def name(self) -> str:
        return unquote(os.path.basename(self.path))

    @property
    def log(self) -> str:
        return f"{self.path}/log"

    @property
    def shards(self) -> str:
        return f"{self.path}/shards"

    @property
    def data(self) -> str:
        return f"{self.path}/data"

    def exists(self) -> bool:
        """Its data may be away on tape, or its log lost."""
        return os.path.isdir(self.log) or os.path.isdir(self.data)

    def create(self) -> None:
        """Every level is synced, even if it exists: whoever made it may have died before that."""
        with disk.failing_to("create", self.path):
            disk.make_folders(os.path.dirname(self.path))
            disk.make_folders(self.path)
            for folder in (self.log, self.shards, self.data):
                with contextlib.suppress(FileExistsError):
                    os.mkdir(folder)
            disk.sync(self.path)


def new_job(role: str) -> str:
    """A name for one writer's transactions: `j...` for a job, `a...` for an analyst."""
    return role[0] + os.urandom(6).hex()


def is_job(job: str) -> bool:
    """Jobs write steps, and a fence ends them. Analysts only tag, at any time."""
    return job.startswith("j")


def transaction_name(job: str, serial: int) -> str:
    return f"{job}-{serial:06d}"


def split_transaction(name: str) -> tuple[str, int]:
    """The job and the serial number in the name of a transaction, or of one of its files."""
    job, serial = name.split("-")[:2]
    return job, int(serial)


def transaction_of(file: str) -> str | None:
    """The transaction that a data file or a shard belongs to; None for any other name."""
    match = re.fullmatch(r"([ja][0-9a-f]{12}-\d{6,})-(w\d+\.h5|s\d+\.sqlite)", file)
    return match and match[1]


def file_number(file: str) -> int:
    """The writer in the name of a data file, or the server in that of a shard."""
    return int(file.rpartition("-")[2].partition(".")[0][1:])


def data_name(tx: str, writer: int) -> str:
    return f"{tx}-w{writer}.h5"


def shard_name(tx: str, server: int) -> str:
    return f"{tx}-s{server}.sqlite"


def is_url(path: Any) -> bool:
    return isinstance(path, str) and path.startswith(("http://", "https://"))


def store_path(path: Any) -> str:
    """An absolute path, so that a later `chdir` changes nothing."""
    if is_url(path):
        raise UsageError("this needs a store's folder; a URL can only be read, watched and pulled")
    try:
        text = os.fsdecode(path)
    except TypeError:
        raise UsageError(f"a store is named by a path, not by {path!r}") from None
    if not text or "\0" in text:
        raise UsageError(f"a store is named by a path, not by {text!r}")
    return os.path.realpath(os.path.expanduser(text))


def check_format(version: int, path: str) -> None:
    if version > FORMAT:
        raise FormatError(
            f"{path} has format version {version}, and this release reads up to version "
            f"{FORMAT}; upgrade Empress"
        )


def run_folder(store: str, run: str) -> RunFolder:
    escaped = quote(run, safe="+=,@")
    escaped = "%2E" + escaped[1:] if escaped.startswith(".") else escaped
    if len(escaped) > _MAX_FOLDER_NAME:
        raise UsageError(f'the run name "{run}" is too long for a folder; choose a shorter one')
    return RunFolder(os.path.join(store, _RUNS, escaped))


def create_store(path: str) -> None:
    """Make `path` a store, unless it is one. Many jobs may do this at once."""
    marker = os.path.join(path, _MARKER)
    with disk.failing_to("create the store", path):
        if not os.path.isdir(path):
            disk.make_folders(path)
        entries = [name for name in os.listdir(path) if not name.startswith(".")]
        if entries and not os.path.exists(marker):
            raise FormatError(
                f"{path} is not an Empress store, and is not empty (it holds {min(entries)}); "
                "name a new or empty folder"
            )
        if not entries:
            with contextlib.suppress(PermissionError):  # a folder that we were given
                disk.sync(os.path.dirname(path))
            with disk.staged(path, msgspec.json.encode(_Marker(FORMAT)) + b"\n") as temporary:
                disk.link(temporary, marker)
            disk.sync(path)
    _check_marker(marker)


def list_runs(path: str) -> dict[str, RunFolder]:
    """The run folders of a store, by name. A run's folder on its own is a store of one run."""
    marker = os.path.join(path, _MARKER)
    if not os.path.exists(path):
        raise NotFoundError(f"there is no store at {path}")
    with disk.failing_to("read", path):
        if os.path.isdir(path) and _MARKER in os.listdir(path):
            _check_marker(marker)
            runs = os.path.join(path, _RUNS)
            names = os.listdir(runs) if os.path.isdir(runs) else []
            folders = [RunFolder(os.path.join(runs, name)) for name in names]
        elif os.path.isdir(RunFolder(path).shards) and RunFolder(path).exists():
            folders = [RunFolder(path)]
        else:
            raise FormatError(f"{path} is not an Empress store: it has no {_MARKER}")
    return {f.name: f for f in sorted(folders, key=lambda f: f.name) if f.exists()}


def _check_marker(marker: str) -> None:
    with disk.failing_to("read", marker), open(marker, "rb") as file:
        text = file.read(65536)
    try:
        version = msgspec.json.decode(text, type=_Marker).format
    except msgspec.DecodeError as error:
        raise FormatError(f'{marker} should hold {{"format": {FORMAT}}}: {error}') from None
    check_format(version, os.path.dirname(marker))
