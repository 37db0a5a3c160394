#!/bin/bash
# Trains on a Dask cluster inside one allocation. Shortly before its walltime the job writes a
# checkpoint and requeues itself, until the fit ends.
# Usage, with dsvm on PATH, from a folder that all nodes see:
#   sbatch deploy/slurm/train.sbatch STORE MODEL [options of dsvm train]
#
#SBATCH --job-name=dsvm
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --mem=40G
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
: "${2:?Usage: sbatch train.sbatch STORE MODEL [options of dsvm train]}"

checkpoints=${DSVM_CHECKPOINTS:-$PWD/checkpoints}
most_requeues=${DSVM_MOST_REQUEUES:-20}
work=$(mktemp -d "$PWD/.dsvm-job.XXXXXX")
trap 'kill $(jobs -p) 2> /dev/null || true; rm -rf "$work"' EXIT

# Whoever reaches a scheduler can run code as you, so this one admits only this job's certificate.
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 -subj /CN=dsvm \
    -addext keyUsage=digitalSignature,keyCertSign -keyout "$work/key" -out "$work/cert" 2> /dev/null
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__TLS__CA_FILE=$work/cert
for role in SCHEDULER WORKER CLIENT; do
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__CERT=$work/cert"
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__KEY=$work/key"
done

dask scheduler --protocol tls --host "$(hostname)" --port 0 --scheduler-file "$work/scheduler" \
    --dashboard-address 127.0.0.1:8787 &
until [[ -s $work/scheduler ]]; do
    kill -0 $!  # ends the job if the scheduler has failed
    sleep 0.5
done

# One worker for each task. One more share of a node's memory is left for the coordinator.
memory=$((SLURM_MEM_PER_NODE / (SLURM_NTASKS_PER_NODE + 1)))MiB
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=0 --wait=0 \
    dask worker --scheduler-file "$work/scheduler" --protocol tls --dashboard-address 127.0.0.1:0 \
    --nthreads "$SLURM_CPUS_PER_TASK" --memory-limit "$memory" &

dsvm train "$@" --scheduler-file "$work/scheduler" --checkpoint "$checkpoints" &
training=$!

# On SIGTERM, dsvm writes its checkpoint and ends with status 3.
walltime=no
trap 'walltime=yes; kill -TERM $training' USR1
trap 'kill -TERM $training' TERM  # cancelled or preempted
while kill -0 $training 2> /dev/null; do
    wait $training || true  # a signal ends the wait early
done
status=0
wait $training || status=$?

if [[ $walltime == yes && $status != [012] ]] && ((${SLURM_RESTART_COUNT:-0} < most_requeues)); then
    echo "The walltime is near: requeueing job $SLURM_JOB_ID."
    trap '' TERM
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
