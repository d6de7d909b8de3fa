"""The loop of a process that works for the service, which can limit its memory and end it.

It reads requests on standard input and writes frames on standard output: a length, a kind, bytes.
"""

import os
import resource
import signal
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from empress.core import wire
from empress.core.errors import Failure, UsageError
from empress.core.text import size_text
from empress.remote.messages import RefusedError

FRAME = struct.Struct("<Qc")
MORE, LAST, FAILED = b"m", b"l", b"f"


def serve(kind: Any, answer: Callable[[Any], Iterable[bytes]], max_memory_bytes: int) -> None:
    """Answer requests of the type `kind` until the service hangs up."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the service decides when its workers end
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    if (allowed_bytes := resource.getrlimit(resource.RLIMIT_DATA)[0]) != resource.RLIM_INFINITY:
        max_memory_bytes = min(max_memory_bytes, allowed_bytes)  # a login node may allow less
    resource.setrlimit(resource.RLIMIT_DATA, (max_memory_bytes, max_memory_bytes))
    source, sink = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # nothing that a library prints can pass for a frame

    def send(frame_kind: bytes, data: bytes) -> None:
        sink.writelines([FRAME.pack(len(data), frame_kind), data])
        sink.flush()

    send(LAST, b"")
    while header := source.read(FRAME.size):
        data = source.read(FRAME.unpack(header)[0])
        try:
            for frame in answer(wire.decode(data, kind)):
                send(MORE, frame)
        except Exception as error:
            send(FAILED, wire.encode(_failure(error, max_memory_bytes)))
        else:
            send(LAST, b"")


def _failure(error: Exception, max_memory_bytes: int) -> Failure:
    if isinstance(error, MemoryError) or "Out of Memory" in str(error):
        limit = size_text(max_memory_bytes)
        return Failure.of(RefusedError(f"the query needs more than the server's limit of {limit}"))
    if isinstance(error, msgspec.DecodeError | UnicodeDecodeError | RecursionError):
        return Failure.of(UsageError(f"the request cannot be read: {error}"))
    return Failure.of(error)


def _end_with(parent: int) -> None:
    """A service that was killed cannot end a query that would run for hours."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)
