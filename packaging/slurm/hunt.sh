#!/usr/bin/env bash
# Submits a hunt to Slurm: a job array of shards, and a job that merges them. It prints the two jobs' ids.
#
#   SBATCH_GPUS=1 hunt.sh 16 /archive --indicators iocs.txt --out /shared/hunt
#
# sbatch reads its other options from SBATCH_* too. CPUS is each task's cores, and PKTSIEVE the program on the nodes.
set -euo pipefail
program=${PKTSIEVE:-pktsieve}

if [[ ${1:-} == --as-shard ]]; then
    shift
    status=0
    "$program" hunt "$@" --shard "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT" || status=$?
    # Slurm itself retries only after a node's failure or a preemption. Status 2 would only come again.
    if ((status != 0 && status != 2 && ${SLURM_RESTART_COUNT:-0} < 3)); then
        scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
    fi
    exit "$status"
elif [[ ${1:-} == --as-merge ]]; then
    shift
    exec "$program" hunt "$@" --merge
elif (($# < 2)) || [[ ! $1 =~ ^[1-9][0-9]*$ ]]; then
    echo "usage: $0 SHARDS HUNT-ARGUMENTS..." >&2
    exit 2
fi

submit=(sbatch --parsable --requeue --open-mode=append --cpus-per-task="${CPUS:-8}")
array=$("${submit[@]}" --job-name=hunt --array="0-$(($1 - 1))" "$0" --as-shard "${@:2}")
# After any end, so that it names the shards that have failed for good.
merge=$("${submit[@]}" --job-name=hunt-merge --dependency="afterany:${array%;*}" "$0" --as-merge "${@:2}")
echo "${array%;*} ${merge%;*}"
