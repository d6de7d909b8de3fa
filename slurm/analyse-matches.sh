#!/bin/bash
# Submit an analysis job for each step of a run that matches a query, until the run closes.
#
#   slurm/analyse-matches.sh STORE RUN QUERY JOB_SCRIPT [SBATCH_OPTION...]
#
# The job script gets the store, the run and the step as $1, $2 and $3. Started again, this goes on
# after the last step that it submitted. The same query with another job script is another watch.
set -euo pipefail

if (($# < 4)); then
    echo "usage: $0 STORE RUN QUERY JOB_SCRIPT [SBATCH_OPTION...]" >&2
    exit 2
fi
store=$1 run=$2 query=$3 job=$4
shift 4

# --exec splits its text into words as a shell would, so each word goes in single quotes.
command=sbatch
for word in "--job-name=analyse-{step}" "$@" "$job" "{store}" "{run}" "{step}"; do
    command+=" '${word//\'/\'\\\'\'}'"
done
name=analyse-$(printf '%s\n' "$run" "$query" "$job" | cksum | cut -d ' ' -f 1)

exec empress watch "$store" "$query" --run="$run" --name="$name" --matches --exec="$command"
