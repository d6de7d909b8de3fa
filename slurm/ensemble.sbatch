#!/bin/bash
# An ensemble: each member of a job array writes a run "member-JOBID-INDEX" into one store.
#
#   sbatch slurm/ensemble.sbatch [options of examples/hot_spots.py]
#   empress query hot_spots.empress "runs where param.diffusivity > 0.02 and tag.finished"
#
#SBATCH --account=CHANGE_ME
#SBATCH --partition=CHANGE_ME
#SBATCH --job-name=ensemble
#SBATCH --array=0-3
#SBATCH --ntasks=2
#SBATCH --time=10
#SBATCH --output=%x-%A_%a.out
set -euo pipefail
source slurm/site.sh

diffusivities=(0.01 0.02 0.04 0.06)

# With --resume, a member that Slurm requeues goes on where it was.
srun python examples/hot_spots.py "$STORE" --run "member-$SLURM_ARRAY_JOB_ID-$SLURM_ARRAY_TASK_ID" \
    --diffusivity "${diffusivities[SLURM_ARRAY_TASK_ID]}" --resume "$@"
