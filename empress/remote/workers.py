"""The service's pool of query processes. A thread could be neither stopped nor limited."""

import asyncio
import contextlib
import os
import sys
import time
from collections.abc import AsyncGenerator

from empress.core import wire
from empress.core.errors import Failure
from empress.remote.confined import FAILED, FRAME, LAST
from empress.remote.limits import Limits
from empress.remote.messages import RefusedError, error_of

_Process = asyncio.subprocess.Process

# Their pools of threads would each claim memory for every core of a login node.
_ONE_THREAD = {
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "ARROW_DEFAULT_MEMORY_POOL": "system",
}


class Workers:
    def __init__(self, module: str, path: str, limits: Limits) -> None:
        """Each process runs `module`, on the store at `path`."""
        self._module = module
        self._path = path
        self._limits = limits
        self._idle: list[_Process] = []
        self._all: set[_Process] = set()
        self._busy = 0

    @property
    def can_spare_one(self) -> bool:
        """Whether one more may wait for its client, and still leave a worker for every turn."""
        return self._busy <= self._limits.workers - self._limits.running

    async def start(self) -> None:
        self._idle.append(await self._spawn())

    async def stop(self) -> None:
        for process in self._all:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
        while self._idle:
            await _end(self._idle.pop())

    async def answer(self, request: bytes) -> AsyncGenerator[bytes, None]:
        """The frames of one answer. Closing this early ends the process that was making it."""
        if self._busy >= self._limits.workers:
            raise RefusedError(f"all {self._busy} of the server's workers are busy; try again", 503)
        self._busy += 1
        process, is_reusable, spent_s = None, False, 0.0
        try:
            self._idle = [each for each in self._idle if each.returncode is None]
            process = self._idle.pop() if self._idle else await self._spawn()
            assert process.stdin is not None
            process.stdin.write(FRAME.pack(len(request), LAST) + request)
            while not is_reusable:
                began_s = time.monotonic()
                # Not wait_for, which loses a cancellation that comes together with a frame.
                async with asyncio.timeout(self._limits.query_s - spent_s):
                    kind, data = await _frame(process)
                spent_s += time.monotonic() - began_s
                is_reusable = kind in (LAST, FAILED)
                if kind == FAILED:
                    raise error_of(wire.decode(data, Failure), 413)
                if data:
                    yield data
        except TimeoutError:
            limit = f"{self._limits.query_s:g} s"
            raise RefusedError(
                f"the query took longer than the server's limit of {limit}", 408
            ) from None
        finally:
            self._busy -= 1
            if process is not None and is_reusable and len(self._idle) < self._limits.running:
                self._idle.append(process)
            elif process is not None:
                await _end(process)

    async def _spawn(self) -> _Process:
        sizes = self._limits.result_bytes, self._limits.memory_bytes
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", self._module, self._path, *map(str, sizes)),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=os.environ | _ONE_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)},
            limit=2**20,
        )
        self._all = {each for each in self._all if each.returncode is None} | {process}
        try:
            await _frame(process)
        except BaseException:
            await _end(process)
            raise
        return process


async def _frame(process: _Process) -> tuple[bytes, bytes]:
    assert process.stdout is not None
    try:
        size_bytes, kind = FRAME.unpack(await process.stdout.readexactly(FRAME.size))
        return kind, await process.stdout.readexactly(size_bytes)
    except asyncio.IncompleteReadError:
        raise RefusedError(
            "the process that was answering died, probably at the server's limit of memory"
        ) from None


async def _end(process: _Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        process.kill()
    await asyncio.shield(process.communicate())  # its pipes must drain before it counts as gone
