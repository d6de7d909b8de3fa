"""`empress serve` and `empress relay` as processes on loopback, which end with their block."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def started(*words: Any) -> Iterator["subprocess.Popen[str]"]:
    command = [sys.executable, "-m", "empress", *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(20)
            process.kill()


def url_of(process: "subprocess.Popen[str]") -> str:
    """Waits until it listens. Start several before asking, so that they load side by side."""
    if process.stdout is None or not (greeting := process.stdout.readline()):
        raise RuntimeError(f"{process.args!r} did not start")
    return greeting.split()[-1]
