"""What started this process, and whether the MPI library understood it.

A launcher and a library that do not fit raise no error of their own: each of the N processes
becomes a world of one rank, and the job exits with 0.
"""

import os
from typing import NamedTuple

SRUN = "srun"

# The innermost launcher comes first: in an allocation, mpiexec starts its helpers with srun.
_LAUNCHERS = (
    # name, the variable that gives it away, the variable that counts its processes
    ("Open MPI's mpiexec", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_SIZE"),
    ("MPICH's mpiexec", "MPI_LOCALNRANKS", "PMI_SIZE"),
    (SRUN, "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_TASKS"),  # SLURM_NTASKS is the whole job's
)

# By a word in the library's own description. MPICH comes last, as its offspring name it too.
_SRUN_PLUGINS = {
    "open mpi": "pmix",
    "cray": "cray_shasta",
    "intel": "pmi2",
    "mvapich": "pmi2",
    "mpich": "pmi2",
}


class Launch(NamedTuple):
    launcher: str
    processes: int


def this_launch() -> Launch | None:
    """None for a process that no known launcher started."""
    for name, sign, count in _LAUNCHERS:
        if sign in os.environ and os.environ.get(count, "").isdecimal():
            return Launch(name, int(os.environ[count]))
    return None


def srun_plugin(library: str) -> str | None:
    """What `srun --mpi=` takes for an MPI library."""
    return next((kind for word, kind in _SRUN_PLUGINS.items() if word in library.lower()), None)


def misfit(library: str, world_size: int) -> str | None:
    """What is wrong and how to mend it, if the launcher's processes have not found each other."""
    launch = this_launch()
    if launch is None or launch.processes == 1 or world_size > 1:
        return None
    if launch.launcher != SRUN:
        remedy = "use the mpiexec that came with that library"
    elif plugin := srun_plugin(library):
        remedy = f"use srun --mpi={plugin}"
    else:
        remedy = "give srun the --mpi value for that library (srun --mpi=list shows the choices)"
    return (
        f"{launch.launcher} started {launch.processes} processes, but the MPI library "
        f"({library}) made each a world of one rank; {remedy}"
    )
