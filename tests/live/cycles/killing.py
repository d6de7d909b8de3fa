"""Run a program again and again, each time killed just before or after its Nth file operation."""

import json
import os
import random
import signal
import subprocess
import sys
import traceback


def killed_at(points, program, cwd, check=""):
    """The exit status for each point; 0 is no kill. `check` must succeed after each run."""
    command = [sys.executable, __file__, json.dumps([points, program, check])]
    quiet = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # no thread may run during a fork
    done = subprocess.run(command, cwd=cwd, env=quiet, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    statuses = json.loads(done.stdout)
    assert set(statuses) <= {0, -signal.SIGKILL}, done.stderr
    return statuses


def _arm(point):
    left = [point]

    def tick():
        left[0] -= 1
        if not left[0]:
            os.kill(os.getpid(), signal.SIGKILL)

    def armed(operation):
        def call(*arguments):
            tick()
            result = operation(*arguments)
            tick()
            return result

        return call

    for name in ("fsync", "link", "replace", "unlink", "pwrite", "sendfile"):
        setattr(os, name, armed(getattr(os, name)))


def _forked(source, point):
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        random.seed(point)
        _arm(point)
        exec(source, {})
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    import fsspec.implementations.local  # noqa: F401  (forking saves each run these imports)
    import h5py  # noqa: F401

    import empress.api.lifecycles
    import empress.api.store  # noqa: F401

    points, program, check = json.loads(sys.argv[1])
    statuses = []
    for point in points:
        statuses.append(_forked(program, point))
        if _forked(check, 0):
            sys.exit(f"the check failed after a kill at {point}")
    print(json.dumps(statuses))
