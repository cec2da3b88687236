from pathlib import Path

TRAINING = Path(__file__).with_name("training.py")
# torch's watchdog sleeps four times this before it aborts, by default for a minute.
QUICK_ABORT = {"TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": 1000}
TIMED = {"FT_PROFILING_DEVICE_TIMING": 1}


def start(cluster, options, workers=2, restarts=0, **env):
    program = TRAINING, cluster.state, *options.split()
    return cluster.start(*program, workers=workers, restarts=restarts, **env)


def finished(cluster, options, **settings):
    start(cluster, options, **{**TIMED, **settings}).wait()
    return cluster.report()
