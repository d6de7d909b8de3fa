#!/bin/bash
# A run that outlasts its time limit. At Slurm's warning, all ranks stop after the same step; the
# job is requeued, and resumes. It writes the run "requeue-JOBID", since a job keeps its id.
# The warning must leave time for one more step and its commit.
#
#   sbatch slurm/requeue.sbatch --steps 100 --updates 2000
#
#SBATCH --account=CHANGE_ME
#SBATCH --partition=CHANGE_ME
#SBATCH --job-name=requeue
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --time=10
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=%x-%j.out
set -euo pipefail
source slurm/site.sh

run=requeue-$SLURM_JOB_ID

# If this fails, the job ends here: a fault is not worth repeating.
srun python examples/hot_spots.py "$STORE" --run "$run" --resume "$@"

# A clean stop exits with 0 as well, so ask the store whether there is more to do.
finished=$(empress sql "$STORE" --format json \
    "select run from tags where run = '$run' and name = 'finished'")
if [ "$finished" = "[]" ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
