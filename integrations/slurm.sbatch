#!/bin/bash
# sbatch slurm.sbatch train.py [ARGUMENTS...]
#
# One torchrun on each node, which restarts failed workers. When it gives up, the job is requeued,
# ten times at most and away from bad nodes, unless it would fail in the same way. Five minutes
# before the time limit the workers get SIGUSR1, to save a checkpoint, and the job is requeued as
# often as it takes.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@300
set -u

save_s=${SAVE_S:-240} # the time for a last checkpoint; less than the 300 above
# One of an array's tasks has the whole array's SLURM_JOB_ID.
task=${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}$task
head_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
port=${RDZV_PORT:-$((20000 + SLURM_JOB_ID % 10000))}
# On a file system that the nodes share. The jobs of a singleton chain have one name.
export FT_PROFILING_DIR=${FT_PROFILING_DIR:-$PWD/ft-profile/$SLURM_JOB_NAME$task}
# Without this, workers that restart find the keys of those before them in the store.
export TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1
# torchrun passes these on, and then waits. One that lacks --signals-to-handle needs SAVE_SIGNAL=TERM.
export PET_SIGNALS_TO_HANDLE=SIGTERM,SIGINT,SIGHUP,SIGQUIT,SIGUSR1
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=$save_s

gpus=${SLURM_GPUS_PER_NODE:-${SLURM_GPUS_ON_NODE:-1}} # perhaps with a type, as in h100:8

time_is_up=0
trap time_is_up=1 USR1 # it also ends the first `wait`

srun --kill-on-bad-exit=1 ft-profile run \
    --nnodes="$SLURM_JOB_NUM_NODES" \
    --nproc-per-node="${gpus##*:}" \
    --max-restarts="${MAX_RESTARTS:-3}" \
    --rdzv-backend=c10d \
    --rdzv-endpoint="$head_node:$port" \
    --rdzv-id="$job" \
    "$@" &
launch=$!

# The argument lists the hosts to leave out, with commas.
requeue() {
    local bad avoided usable
    bad=$(tr , '\n' <<<"${1:-}" | cut -d. -f1)
    # scontrol would also bring back a job that was cancelled meanwhile.
    [[ $(squeue -h -j "$job" -o %T) == RUNNING ]] || return
    avoided=$({ scontrol show hostnames "$(squeue -h -j "$job" -o %x)"; echo "$bad"; } | grep . | sort -u)
    usable=$(sinfo -h -N -p "$SLURM_JOB_PARTITION" -o %N | grep -cvxF "$avoided")
    trap '' TERM # a requeue sends it, and only then can the job's nodes be changed
    scontrol requeue "$job"
    if [[ $bad ]] && ((usable >= SLURM_JOB_NUM_NODES)); then
        scontrol update JobId="$job" ExcNodeList="$(paste -sd, <<<"$avoided")"
    fi
}

wait "$launch"
status=$?
if ((time_is_up)); then
    scancel --signal="${SAVE_SIGNAL:-USR1}" "$job"
    timeout "$save_s" tail --pid="$launch" -f /dev/null
    requeue
    wait "$launch"
    exit
fi
((status == 0)) && exit
# Its first line is the action, and for `exclude` the hosts. Without a verdict, the job is requeued.
verdict=$(ft-profile verdict "$FT_PROFILING_DIR" --job "$job")
echo "ft-profile verdict: $verdict"
read -r action hosts <<<"$verdict"
if [[ $action != stop && $action != done ]]; then
    failures=$FT_PROFILING_DIR/failures-$job
    mkdir -p "$FT_PROFILING_DIR" && date >>"$failures" &&
        (($(wc -l <"$failures") <= ${MAX_REQUEUES:-10})) && requeue "$hosts"
fi
exit "$status"
