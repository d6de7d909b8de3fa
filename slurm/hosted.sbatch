#!/bin/bash
# A simulation whose own ranks host the metadata servers. It writes the run "hosted-JOBID".
#
#   sbatch slurm/hosted.sbatch [options of examples/hot_spots.py]
#
#SBATCH --account=CHANGE_ME
#SBATCH --partition=CHANGE_ME
#SBATCH --job-name=hosted
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --time=10
#SBATCH --output=%x-%j.out
set -euo pipefail
source slurm/site.sh

srun empress doctor "$STORE"
srun python examples/hot_spots.py "$STORE" --run "hosted-$SLURM_JOB_ID" "$@"
