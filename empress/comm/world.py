"""Finding MPI, and ending the whole job when one rank cannot go on."""

import atexit
import functools
import os
import sys
import time
from typing import Any

from empress.core.errors import EmpressError, UsageError

_LAUNCHER_VARIABLES = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK", "PALS_RANKID")
_LAST_WORDS_S = 0.5  # lets the launcher pass on what the ranks have printed


def mpi() -> Any:
    from mpi4py import MPI

    return MPI


def communicator(comm: Any) -> Any:
    """`comm`, or the world. None stands for one process on a machine that has no MPI."""
    if comm is None:
        try:
            return mpi().COMM_WORLD
        except (ImportError, RuntimeError) as error:
            launched = any(name in os.environ for name in _LAUNCHER_VARIABLES)
            if not launched and int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) == 1:
                return None
            raise EmpressError(
                f"this process was started by an MPI launcher, but mpi4py finds no MPI ({error}); "
                'load your site\'s MPI module, or install Empress with its "mpich" extra'
            ) from error
    if "mpi4py.MPI" not in sys.modules or not isinstance(comm, mpi().Intracomm) or not comm:
        raise UsageError(f"comm must be an mpi4py communicator that holds this rank, not {comm!r}")
    return comm


def ranks_in(comm: Any, wider: Any) -> list[int]:
    """The number in `wider` of each rank of `comm`."""
    found = communicator(comm).group.Translate_ranks(None, wider.group)
    if mpi().UNDEFINED in found:
        raise UsageError("comm holds ranks that did not enter dedicated_servers")
    return found


@functools.cache
def abort_on_uncaught_exception() -> None:
    """Without this, the rank would wait in MPI_Finalize for others that are waiting for it."""
    previous = sys.excepthook

    def hook(*error: Any) -> None:
        previous(*error)
        if not hasattr(sys, "ps1"):
            abort_at_exit()

    sys.excepthook = hook


@functools.cache
def abort_at_exit() -> None:
    atexit.register(abort)


def abort() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    if not mpi().Is_finalized():
        time.sleep(_LAST_WORDS_S)
        mpi().COMM_WORLD.Abort(1)
