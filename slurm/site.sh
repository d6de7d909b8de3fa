# What every job script here starts with. Load your site's modules below, or before you submit:
# a job inherits the environment of sbatch.
#
#   module load python openmpi

if ! command -v empress >/dev/null; then
    source .venv/bin/activate
fi

# It must be on a file system that all nodes share.
STORE=${STORE:-hot_spots.empress}

# The same as srun --mpi=..., chosen to fit the MPI library that mpi4py loads.
plugin=${SLURM_MPI_TYPE:-$(empress doctor --srun-mpi)}
if [ -n "$plugin" ]; then
    export SLURM_MPI_TYPE=$plugin
fi

# The same as srun --kill-on-bad-exit. Without it, a dead rank leaves the others waiting in the
# solver's own MPI calls until the time limit.
export SLURM_KILL_BAD_EXIT=1
