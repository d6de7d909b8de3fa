"""Start a whole job as a user would, and end it if it hangs."""

import contextlib
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@contextlib.contextmanager
def started(*command, cwd, ranks=None, env=None, timeout_s=60):
    """A running command, under mpiexec if `ranks` is given. Its `stdout` holds both streams."""
    launcher = [] if ranks is None else ["mpiexec", "-n", ranks]
    environment = os.environ | {
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
        "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",
    }
    # `timeout` signals the whole process group, and mpiexec passes that on to its ranks.
    with subprocess.Popen(
        list(map(str, ["timeout", "--kill-after=5", timeout_s, *launcher, *command])),
        cwd=cwd,
        env=environment | (env or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as job:
        try:
            yield job
        except BaseException:
            job.terminate()
            raise


def finished(job):
    """Wait for a started job."""
    output = job.stdout.read()
    if job.wait() in (124, -9):
        pytest.fail(f"the job hung, after printing:\n{output}")
    return subprocess.CompletedProcess(job.args, job.returncode, output)


def launch(*command, **options):
    """Run a command to its end."""
    with started(*command, **options) as job:
        return finished(job)


def script(source, *, cwd, **options):
    """Run Python source as a script in the folder `cwd`."""
    (cwd / "job.py").write_text(textwrap.dedent(source))
    return launch(sys.executable, "job.py", cwd=cwd, **options)


def output_of(job):
    """What a job printed, if it succeeded."""
    assert job.returncode == 0, job.stdout
    return job.stdout
