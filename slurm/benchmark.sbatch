#!/bin/bash
# The benchmark at the scale of the EMPRESS paper: 1,000 to 4,000 writers, each with ten chunks of
# 40 MB a step, and a tenth as many readers. Four formats of three steps each take about 20 TB in
# SCRATCH at the largest size. To try it small:
#
#   WRITERS="2 4" RATIOS=2 CHUNK_KB=64 sbatch --ntasks=4 --mem-per-cpu=500M \
#       slurm/benchmark.sbatch --size tiny
#
#SBATCH --account=CHANGE_ME
#SBATCH --partition=CHANGE_ME
#SBATCH --job-name=benchmark
#SBATCH --ntasks=4000
#SBATCH --mem-per-cpu=3G
#SBATCH --time=12:00:00
#SBATCH --output=%x-%j.out
set -euo pipefail
source slurm/site.sh

WRITERS=${WRITERS:-1000 2000 4000}
RATIOS=${RATIOS:-32 128 1000} # clients for each server
CHUNK_KB=${CHUNK_KB:-40000}
RESULTS=${RESULTS:-results/$SLURM_JOB_ID}
SCRATCH=${SCRATCH:-$RESULTS} # on the file system to measure
variables=10

srun --ntasks=1 --nodes=1 python -m io_patterns metadata-share --paper-kb "$CHUNK_KB" \
    --out "$RESULTS/metadata-share" --scratch "$SCRATCH" "$@"

for writers in $WRITERS; do
    step_mib=$(((writers * variables * CHUNK_KB * 1000 + 2 ** 20 - 1) / 2 ** 20))
    for ratio in $RATIOS; do
        # The write cases keep their own size of step, since they also cut it into 4 KiB chunks.
        srun --ntasks="$writers" python -m io_patterns patterns write tag-cost \
            --ratio "$ratio" --read-chunks "$writers" --read-mib "$step_mib" \
            --out "$RESULTS/$writers-writers-$ratio-to-1" --scratch "$SCRATCH" "$@"
    done
done
