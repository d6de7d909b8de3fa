"""Finding MPI, and ending the whole job when one rank cannot go on."""

import atexit
import functools
import os
import sys
import time
from typing import Any

from empress.comm import launcher
from empress.core.errors import EmpressError, UsageError

_LAUNCHER_VARIABLES = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK", "PALS_RANKID")
_LAST_WORDS_S = 0.5  # lets the launcher pass on what the ranks have printed


def mpi() -> Any:
    from mpi4py import MPI

    return MPI


def library() -> str:
    """The name and version of the MPI library. MPI need not have started."""
    lines = mpi().Get_library_version().strip("\0 \n").splitlines()
    return " ".join(lines[0].partition(",")[0].replace("Version:", "").split())


def library_without_starting() -> str:
    """For a process that will not use MPI, and may be in no position to start it."""
    import mpi4py

    mpi4py.rc.initialize = False
    return library()


def thread_level() -> str:
    levels = ("THREAD_SINGLE", "THREAD_FUNNELED", "THREAD_SERIALIZED", "THREAD_MULTIPLE")
    return next(f"MPI_{name}" for name in levels if getattr(mpi(), name) == mpi().Query_thread())


def misfit(comm: Any) -> str | None:
    """Why `comm` lacks the ranks that it was meant to have, if the launcher is to blame."""
    if comm is None or comm.size > 1 or comm == mpi().COMM_SELF:
        return None
    return launcher.misfit(library(), mpi().COMM_WORLD.size)


def communicator(comm: Any) -> Any:
    """`find(comm)`, for work that cannot be done if the launcher has split the world."""
    comm = find(comm)
    if problem := misfit(comm):
        raise UsageError(problem)
    return comm


def find(comm: Any) -> Any:
    """`comm`, or the world. None stands for one process on a machine that has no MPI."""
    if comm is None:
        try:
            return mpi().COMM_WORLD
        except (ImportError, RuntimeError) as error:
            launched = any(name in os.environ for name in _LAUNCHER_VARIABLES)
            launch = launcher.this_launch()
            if not launched and (launch is None or launch.processes == 1):
                return None
            raise EmpressError(
                f"this process was started by an MPI launcher, but mpi4py finds no MPI ({error}); "
                'load your site\'s MPI module, or install Empress with its "mpich" extra'
            ) from error
    if "mpi4py.MPI" not in sys.modules or not isinstance(comm, mpi().Intracomm) or not comm:
        if "mpi4py.MPI" in sys.modules and mpi().COMM_WORLD.size > 1:
            abort_on_uncaught_exception()  # there is no way to tell the ranks that are waiting
        raise UsageError(f"comm must be an mpi4py communicator that holds this rank, not {comm!r}")
    return comm


def alone() -> Any:
    """The `comm` for work that one rank does by itself, inside a job or not."""
    return None if find(None) is None else mpi().COMM_SELF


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
            atexit.register(abort)

    sys.excepthook = hook


def is_failure(error: BaseException | None) -> bool:
    """Whether a `with` block is being left by anything but its end or a clean `sys.exit`."""
    return error is not None and not (isinstance(error, SystemExit) and not error.code)


class _Exit:
    """A `sys.exit` that left other ranks waiting. No excepthook sees it."""

    error: SystemExit | None = None

    def abort(self) -> None:
        if self.error is not None and not mpi().Is_finalized():
            code, rank = self.error.code, mpi().COMM_WORLD.rank
            print(
                f"empress: rank {rank} called sys.exit({'' if code is None else repr(code)}) "
                "while others may be waiting for it; ending the job",
                file=sys.stderr,
            )
            abort(code if isinstance(code, int) and 0 < code < 256 else 1)


_exit = _Exit()


def abort_if_exiting(error: BaseException | None) -> None:
    """If `error` is a `sys.exit`, end the whole job along with this process."""
    if isinstance(error, SystemExit):
        _exit.error = error
        atexit.unregister(_exit.abort)  # to run before any handler that waits for other ranks
        atexit.register(_exit.abort)


def is_exiting(error: BaseException | None) -> bool:
    """Whether `abort_if_exiting` has taken this very error."""
    return error is not None and error is _exit.error


def carry_on() -> None:
    """This rank is at work again, so any `sys.exit` was caught."""
    _exit.error = None


def abort(status: int = 1) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    if not mpi().Is_finalized():
        time.sleep(_LAST_WORDS_S)
        mpi().COMM_WORLD.Abort(status)
