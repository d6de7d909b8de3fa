"""Copies of data files elsewhere, through fsspec. A copy counts once it has been read back."""

import contextlib
import os
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import unquote

import xxhash

from empress.core.errors import (
    DamagedError,
    EmpressError,
    StorageError,
    UsageError,
    describe,
    require,
)
from empress.storage import disk

Advance = Callable[[int], object]
Options = Mapping[str, Any] | None

_BLOCK_BYTES = 4 * 2**20
_UNFINISHED = ".part-"
_LOCAL = ("file", "local")
_WHOLE_OR_ABSENT = ("s3", "s3a", "gs", "gcs")  # and a rename there would be a second copy
_NO_ARCHIVES = ("memory", "simplecache", "filecache", "blockcache", "cached")
# A password may hold slashes or at signs, but digits and a slash after the colon are a port.
_URL = re.compile(r"([A-Za-z][\w+.-]*)://(?:([^/]*|[^/:@]*:(?!\d+/)[^@]*)@)?(.*)", re.DOTALL)


class Fingerprint(NamedTuple):
    """What every copy of a file must match."""

    size_bytes: int
    checksum: str


def ignore(count: int) -> None:
    """For callers that show no progress."""


def fingerprint(path: str, advance: Advance = ignore) -> Fingerprint:
    with disk.failing_to("read", path), open(path, "rb") as file:
        return _stream(file, None, advance)


def _stream(source: BinaryIO, target: BinaryIO | None, advance: Advance) -> Fingerprint:
    digest, size_bytes = xxhash.xxh3_128(), 0
    while block := source.read(_BLOCK_BYTES):
        digest.update(block)
        if target is not None:
            target.write(block)
        size_bytes += len(block)
        advance(len(block))
    return Fingerprint(size_bytes, digest.hexdigest())


def _settle(path: str) -> None:
    """Make a local file durable, and have the next read come from the disk."""
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, str) and value:
        yield value


class Archive:
    """A folder that holds copies. `url` has no credentials, and is all that is stored or shown."""

    def __init__(self, url: Any, options: Options = None, subfolder: str = "") -> None:
        if not isinstance(url, str | os.PathLike) or not (text := os.fsdecode(url)):
            raise UsageError("an archive is named by a folder's path, or by a URL such as s3://b/p")
        if not isinstance(options, Mapping | None):
            raise UsageError("options is a dict of the file system's settings")
        self._options = dict(options or {})
        protocol, login, rest = m.groups() if (m := _URL.fullmatch(text)) else ("file", None, text)
        if protocol in _NO_ARCHIVES or re.match(r"\w+::", text) or (m and "::" in rest):
            raise UsageError("an archive cannot be in memory, behind a cache or in a chained URL")
        self._protocol, self._is_local = protocol, protocol in _LOCAL
        if login and protocol in ("abfs", "abfss", "az") and ":" not in login:
            login, rest = None, f"{login}@{rest}"  # a container, not a user
        if login:
            names = ("key", "secret") if protocol in ("s3", "s3a") else ("username", "password")
            self._options.update(zip(names, map(unquote, login.split(":", 1)), strict=False))
        if self._is_local:
            self.url = os.path.abspath(os.path.join(os.path.expanduser(rest), subfolder))
        elif "?" in rest:
            raise UsageError("an archive's URL takes no ?query; give its settings as options")
        else:
            self.url = f"{protocol}://{posixpath.join(rest, subfolder).rstrip('/')}"
        fsspec = require("fsspec", "archive")
        with self._failing_to("reach"):
            # What is remembered of a listing must never vouch for a copy.
            fresh = {"skip_instance_cache": True, "use_listings_cache": False}
            self._fs, self._root = fsspec.core.url_to_fs(self.url, **self._options | fresh)

    @contextlib.contextmanager
    def _failing_to(self, action: str, name: str = "") -> Iterator[None]:
        """Each file system has errors of its own, and some quote their settings."""
        try:
            yield
        except EmpressError:
            raise
        except Exception as error:
            cause = describe(error)
            for secret in sorted(_texts(self._options), key=len, reverse=True):
                cause = cause.replace(secret, "***")
            cause = re.sub(r"(?<=://)[^/\s]*@|(?<=\?)\S+=\S+", "***", cause)
            where = f"{self.url}/{name}".removesuffix("/")
            raise StorageError(f"cannot {action} {where}: {cause}") from None

    def _path(self, name: str) -> str:
        return posixpath.join(self._root, name)

    def is_within(self, folder: str) -> bool:
        inside = os.path.realpath(folder) + os.sep
        return self._is_local and (os.path.realpath(self.url) + os.sep).startswith(inside)

    def prepare(self) -> None:
        """Make the folder. A bucket is never made: its name may be a slip."""
        with self._failing_to("create"):
            if self._is_local:
                disk.make_folders(self._root)
            elif self._protocol not in _WHOLE_OR_ABSENT:
                self._fs.makedirs(self._root, exist_ok=True)

    def size_bytes(self, name: str) -> int | None:
        """None if there is no such copy."""
        with self._failing_to("look at", name):
            try:
                return self._fs.size(self._path(name))
            except FileNotFoundError:
                return None

    def check(self, name: str, expected: Fingerprint, advance: Advance = ignore) -> None:
        """Read the whole copy, and raise DamagedError unless it is right."""
        self._read(name, name, expected, None, advance)

    def check_separate(self, name: str, original: str) -> None:
        """Raise DamagedError if the copy is only another name for the original."""
        with self._failing_to("look at", name):
            if self._is_local:
                paths = (self._path(name), original)
                is_same = all(map(os.path.exists, paths)) and os.path.samefile(*paths)
            else:
                is_same = False
            # Another mount or protocol hides the inode, but not a file that we put beside it.
            with disk.staged(os.path.dirname(original), b"") as probe:
                is_same = is_same or self._fs.exists(self._path(os.path.basename(probe)))
        if is_same:
            raise DamagedError(f"{self.url}/{name} is the file itself, and not a copy of it")

    def put(self, original: str, expected: Fingerprint, advance: Advance = ignore) -> None:
        """Leave a right copy under the original's name. One that is there already stays."""
        name = os.path.basename(original)
        self.check_separate(name, original)
        with contextlib.suppress(DamagedError):
            self.check(name, expected, advance)
            if self._is_local:  # whoever made it may have died before this
                with self._failing_to("sync", name):
                    disk.sync(self._path(name))
                    disk.sync(self._root)
            return
        with self._failing_to("write", name):
            if self._protocol in _WHOLE_OR_ABSENT:
                self._fs.put_file(original, self._path(name))
                self.check(name, expected, advance)
                return
            unfinished = f"{name}{_UNFINISHED}{os.urandom(6).hex()}"
            try:
                self._fs.put_file(original, self._path(unfinished))
                if self._is_local:
                    _settle(self._path(unfinished))
                self._read(unfinished, name, expected, None, advance)
                if self._is_local:
                    os.replace(self._path(unfinished), self._path(name))
                    disk.sync(self._root)
                else:
                    self._fs.mv(self._path(unfinished), self._path(name))
            except Exception:
                with contextlib.suppress(Exception):
                    self._fs.rm_file(self._path(unfinished))
                if not self._is_right(name, expected):  # another process may have made it
                    raise

    def _is_right(self, name: str, expected: Fingerprint) -> bool:
        with contextlib.suppress(StorageError):
            self.check(name, expected)
            return True
        return False

    def sweep(self, finished: set[str]) -> None:
        """Remove what interrupted transfers left of files that have since been copied."""
        with contextlib.suppress(Exception):  # it only saves space
            for path in self._fs.ls(self._root, detail=False):
                name, unfinished, _ = posixpath.basename(path).partition(_UNFINISHED)
                if unfinished and name in finished:
                    self._fs.rm_file(path)

    def get(self, path: str, expected: Fingerprint, advance: Advance = ignore) -> None:
        """Bring a copy back to `path`, where it appears whole and right, or not at all."""
        folder, name = os.path.split(path)
        temporary = f"{folder}/{disk.TEMPORARY}{name}-{os.urandom(6).hex()}"
        try:
            with disk.failing_to("write", path):
                with open(temporary, "xb") as target:
                    self._read(name, name, expected, target, advance)
                _settle(temporary)
                if fingerprint(temporary) != expected:
                    raise DamagedError(f"{path} did not read back as it was written")
                os.replace(temporary, path)
                disk.sync(folder)
        finally:
            disk.discard(temporary)

    def _read(
        self, stored: str, name: str, expected: Fingerprint, to: BinaryIO | None, advance: Advance
    ) -> None:
        if (size_bytes := self.size_bytes(stored)) is None:
            raise DamagedError(f"the copy {self.url}/{name} is missing")
        if size_bytes != expected.size_bytes:
            problem = f"has {size_bytes} bytes instead of {expected.size_bytes}"
            raise DamagedError(f"the copy {self.url}/{name} {problem}")
        with self._failing_to("copy", name), self._fs.open(self._path(stored), "rb") as source:
            if _stream(source, to, advance) != expected:
                raise DamagedError(f"the copy {self.url}/{name} does not match its checksum")


class Archives:
    """Opens each archive once."""

    def __init__(self, options: Options = None) -> None:
        self._options = options
        self._known: dict[str, Archive] = {}

    def __getitem__(self, url: str) -> Archive:
        if url not in self._known:
            self._known[url] = Archive(url, self._options)
        return self._known[url]

    def add(self, archive: Archive) -> str:
        """Keep one whose URL had credentials in it."""
        self._known[archive.url] = archive
        return archive.url

    def get(
        self, urls: list[str], path: str, expected: Fingerprint, advance: Advance = ignore
    ) -> str:
        """Fetch the first copy that is right, and return where it was."""
        faults = []
        for url in urls:
            try:
                self[url].get(path, expected, advance)
                return url
            except StorageError as error:
                faults.append(str(error))
        raise StorageError("; ".join(faults) or f"{path} has no archived copy")
