"""Running a fresh Python process."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator

_LAUNCHERS = ("PMI", "OMPI_", "HYDRA_", "SLURM_", "PALS_")


def _environment() -> dict[str, str]:
    """A child is not told of any launcher, or it would try to join this job."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_LAUNCHERS) or name.startswith(("OMPI_MCA_btl", "OMPI_ALLOW"))
    }


def python(*arguments: object) -> str:
    """Its output."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.check_output(command, env=_environment(), text=True)


@contextlib.contextmanager
def running(*arguments: object) -> Iterator[str]:
    """A process that lives as long as the block, which begins with its first line of output."""
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, env=_environment(), stdout=subprocess.PIPE, text=True) as child:
        try:
            if not (line := child.stdout and child.stdout.readline()):
                raise ChildProcessError(f"{' '.join(command)} did not start")
            yield line.strip()
        finally:
            child.terminate()
