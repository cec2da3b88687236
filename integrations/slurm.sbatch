#!/bin/bash
# sbatch slurm.sbatch train.py [ARGUMENTS...]
#
# torchrun restarts failed workers. When it gives up, or the time limit nears, the job is requeued.
# All launches under one SLURM_JOB_ID are one job in the report.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -u

profile_dir=${FT_PROFILING_DIR:-$PWD/ft-profile/$SLURM_JOB_ID} # on a file system that nodes share
head_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)

requeue() {
    if ((${SLURM_RESTART_COUNT:-0} < ${MAX_REQUEUES:-10})); then
        scontrol requeue "$SLURM_JOB_ID"
    fi
}

# Slurm then sends SIGTERM, and the agents record that they were interrupted.
trap requeue USR1

srun --kill-on-bad-exit=1 ft-profile run --profile-dir "$profile_dir" \
    --nnodes="$SLURM_JOB_NUM_NODES" \
    --nproc-per-node="${SLURM_GPUS_ON_NODE:-1}" \
    --max-restarts="${MAX_RESTARTS:-3}" \
    --rdzv-backend=c10d \
    --rdzv-endpoint="$head_node:${RDZV_PORT:-29400}" \
    --rdzv-id="$SLURM_JOB_ID" \
    "$@" &
launch=$!

# A trap ends `wait` early.
wait "$launch"
status=$?
if kill -0 "$launch" 2>/dev/null; then
    wait "$launch"
    exit
fi

if ((status != 0)); then
    requeue
fi
exit "$status"
