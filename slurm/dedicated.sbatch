#!/bin/bash
# A simulation with metadata servers on ranks of their own. It writes the run "dedicated-JOBID".
#
#   sbatch slurm/dedicated.sbatch [options of examples/hot_spots.py]
#
#SBATCH --account=CHANGE_ME
#SBATCH --partition=CHANGE_ME
#SBATCH --job-name=dedicated
#SBATCH --nodes=3
#SBATCH --ntasks-per-node=2
#SBATCH --time=10
#SBATCH --output=%x-%j.out
set -euo pipefail
source slurm/site.sh

# The servers are the last ranks, so a block distribution gives them the last node.
srun --distribution=block python examples/hot_spots.py "$STORE" --run "dedicated-$SLURM_JOB_ID" \
    --dedicated --servers "${SERVERS:-2}" "$@"
