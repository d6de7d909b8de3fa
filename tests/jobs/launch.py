"""Start a whole job as a user would, and end it if it hangs."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def launch(*command, cwd, ranks=None, env=None, timeout_s=60):
    """Run a command, under mpiexec if `ranks` is given. Its `stdout` holds both streams."""
    launcher = [] if ranks is None else ["mpiexec", "-n", ranks]
    environment = os.environ | {
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
        "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",
    }
    # `timeout` signals the whole process group, and mpiexec passes that on to its ranks.
    job = subprocess.run(
        list(map(str, ["timeout", "--kill-after=5", timeout_s, *launcher, *command])),
        cwd=cwd,
        env=environment | (env or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    if job.returncode in (124, -9):
        pytest.fail(f"the job hung, after printing:\n{job.stdout}")
    return job


def script(source, *, cwd, **options):
    """Run Python source as a script in the folder `cwd`."""
    (cwd / "job.py").write_text(textwrap.dedent(source))
    return launch(sys.executable, "job.py", cwd=cwd, **options)


def output_of(job):
    """What a job printed, if it succeeded."""
    assert job.returncode == 0, job.stdout
    return job.stdout
