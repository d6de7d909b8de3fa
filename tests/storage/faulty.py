"""A file system that counts its operations, fails any of them, and knows what is durable.

An *image* is a folder's contents as a dict from relative path to bytes, or to None for a folder.
"""

import builtins
import contextlib
import errno
import functools
import os
import sqlite3
import stat
from pathlib import Path

import pytest

_CALLS = ("open", "pwrite", "fsync", "close", "link", "unlink", "mkdir", "listdir", "scandir")
NEED_SPACE = ("create", "pwrite", "fsync", "link", "mkdir", "sqlite")

# Which unsynced changes of folders outlive a power cut. Unsynced contents never do.
POWER_CUTS = ("nothing", "every name", "removals", "the log's names")


def image_of(root):
    return {
        str(path.relative_to(root)): None if path.is_dir() else path.read_bytes()
        for path in Path(root).rglob("*")
    }


def restore(image, root):
    root.mkdir()
    for name, data in sorted(image.items()):
        if data is None:
            (root / name).mkdir()
        else:
            (root / name).write_bytes(data)
    return root


def fail_once(position, code):
    def fault(number, call):
        if number == position:
            raise OSError(code, os.strerror(code))

    return fault


def fill_up(position):
    """The disk is full from one operation on."""

    def fault(number, call):
        if number >= position and call in NEED_SPACE:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    return fault


class Disk:
    """Watches `root`, all of which is durable at first. `fault` runs before each operation."""

    def __init__(self, root, ignores_sync=lambda path: False):
        self.root = str(root)
        self.calls = []
        self.fault = lambda number, call: None
        self._ignores_sync = ignores_sync
        self._paths = {}
        self._durable = {}  # by inode: a file's bytes, or a folder's entries
        self._pins = {}  # an open file's inode number is not reused
        self._inside = False
        for path in (root, *root.rglob("*")):
            self._sync(str(path))

    @contextlib.contextmanager
    def watching(self):
        with pytest.MonkeyPatch.context() as patch:
            for call in _CALLS:
                patch.setattr(os, call, self._wrapped(call, getattr(os, call)))
            patch.setattr(builtins, "open", self._wrapped("read", open))
            connect = functools.partial(sqlite3.connect, factory=self._connection_class())
            patch.setattr(sqlite3, "connect", connect)
            try:
                yield self
            finally:
                patch.undo()
                for descriptor in self._pins.values():
                    os.close(descriptor)

    @contextlib.contextmanager
    def unwatched(self):
        before, self._inside = self._inside, True
        try:
            yield
        finally:
            self._inside = before

    def _operation(self, call):
        self.calls.append(call)
        with self.unwatched():
            self.fault(len(self.calls) - 1, call)

    def _wrapped(self, call, real):
        def wrapper(*arguments, **options):
            target = arguments[0] if arguments else ""
            path = self._paths.get(target, "") if isinstance(target, int) else str(target)
            if self._inside or not path.startswith(self.root):
                return real(*arguments, **options)
            if call == "close":  # the descriptor is gone even if this fails
                real(target)
                del self._paths[target]
                return self._operation(call)
            try:
                self._operation("create" if call == "open" and arguments[1] & os.O_CREAT else call)
            except OSError:
                if call == "pwrite":
                    real(target, arguments[1][: len(arguments[1]) // 2], arguments[2])
                raise
            result = real(*arguments, **options)
            if call == "open":
                self._paths[result] = path
            if call == "fsync" and not self._ignores_sync(path):
                with self.unwatched():
                    self._sync(path)
            return result

        return wrapper

    def _connection_class(self):
        """SQLite writes from C, so its statements are the operations, and a failure tears it."""
        disk = self

        class Connection(sqlite3.Connection):
            def __init__(self, name, *arguments, **options):
                super().__init__(name, *arguments, **options)
                self.path, _, mode = name.removeprefix("file:").partition("?")
                self.writes = "mode=ro" not in mode and name != ":memory:"

            def attempt(self, method, *arguments):
                result = method(*arguments)
                if self.writes and not disk._inside:
                    try:
                        disk._operation("sqlite")
                    except OSError as error:
                        os.truncate(self.path, os.path.getsize(self.path) // 2)
                        raise sqlite3.OperationalError(error.strerror) from None
                return result

            def execute(self, *arguments):
                return self.attempt(super().execute, *arguments)

            def executemany(self, *arguments):
                return self.attempt(super().executemany, *arguments)

            def executescript(self, *arguments):
                return self.attempt(super().executescript, *arguments)

        return Connection

    def _identify(self, path):
        status = os.stat(path)
        if status.st_ino not in self._pins:
            self._pins[status.st_ino] = os.open(path, os.O_RDONLY)
        return status.st_ino, stat.S_ISDIR(status.st_mode)

    def _entries(self, path):
        names = os.listdir(path) if os.path.isdir(path) else []
        return {name: self._identify(f"{path}/{name}") for name in names}

    def _sync(self, path):
        inode, is_folder = self._identify(path)
        self._durable[inode] = self._entries(path) if is_folder else Path(path).read_bytes()

    def after_power_cut(self, survives="nothing"):
        image = {}

        def visit(inode, path):
            entries, now = self._durable.get(inode, {}), self._entries(path)
            if survives == "every name" or (survives == "the log's names" and path[-4:] == "/log"):
                entries = now
            elif survives == "removals":
                entries = {name: entry for name, entry in entries.items() if name in now}
            for name, (child, is_folder) in entries.items():
                key = f"{path}/{name}"[len(self.root) + 1 :]
                image[key] = None if is_folder else self._durable.get(child, b"")
                if is_folder:
                    visit(child, f"{path}/{name}")

        with self.unwatched():
            visit(self._identify(self.root)[0], self.root)
        return image
