#!/bin/bash
# An analysis that starts once a simulation has succeeded, and is cancelled if it fails.
#
#   id=$(sbatch --parsable slurm/hosted.sbatch)
#   sbatch --dependency=afterok:$id slurm/analysis.sbatch hosted-$id
#
#SBATCH --account=CHANGE_ME
#SBATCH --partition=CHANGE_ME
#SBATCH --job-name=analysis
#SBATCH --ntasks=2
#SBATCH --time=10
#SBATCH --kill-on-invalid-dep=yes
#SBATCH --output=%x-%j.out
set -euo pipefail
source slurm/site.sh

run=${1:?name the run to analyse, as in: sbatch slurm/analysis.sbatch hosted-1234}

empress verify "$STORE" "$run"
srun python examples/hot_volume.py "$STORE" "$run"
empress query "$STORE" "steps where tag.hot_volume > 0" --run "$run"
