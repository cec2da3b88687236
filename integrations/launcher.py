"""A launcher that is not torchelastic: it restarts one node's workers, and profiles that.

python launcher.py --workers 2 --max-restarts 3 python train.py
"""

import argparse
import os
import signal
import subprocess
import sys
import time

from ft_profiling import FaultToleranceProfiler, ProfilingEvent

GRACE_S = 30


def start(profiler, command, count, attempt):
    profiler.record_event(ProfilingEvent.RENDEZVOUS_STARTED)
    # With several nodes, they would meet here, and each would give its own group rank.
    profiler.record_event(
        ProfilingEvent.RENDEZVOUS_COMPLETED, group_rank=0, round=attempt, world_size=count
    )
    profiler.record_event(ProfilingEvent.WORKER_START_STARTED)
    workers = [
        subprocess.Popen(command, env={**os.environ, "RANK": str(rank), "WORLD_SIZE": str(count)})
        for rank in range(count)
    ]
    profiler.record_event(ProfilingEvent.WORKER_START_COMPLETED)
    return workers


def first_failure(workers):
    """Its rank, or None once all have succeeded."""
    while True:
        codes = [worker.poll() for worker in workers]
        if any(codes):
            return next(rank for rank, code in enumerate(codes) if code)
        if None not in codes:
            return None
        time.sleep(0.05)


def stop(workers):
    for worker in workers:
        worker.terminate()
    deadline = time.monotonic() + GRACE_S
    for worker in workers:
        try:
            worker.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            worker.kill()
            worker.wait()


def supervise(profiler, options):
    for attempt in range(options.max_restarts + 1):
        workers = start(profiler, options.command, options.workers, attempt)
        try:
            rank = first_failure(workers)
            if rank is None:
                return "succeeded"
            # A negative exit code is recorded as that signal.
            code = workers[rank].returncode
            profiler.record_event(ProfilingEvent.FAILURE_DETECTED, failed_rank=rank, exit_code=code)
        finally:
            stop(workers)
        profiler.record_event(ProfilingEvent.WORKER_TERMINATED)
    return "failed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--max-restarts", type=int, default=3)
    parser.add_argument("command", nargs=argparse.PARSER)
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    profiler, outcome = FaultToleranceProfiler(), "failed"
    try:
        outcome = supervise(profiler, options)
    except KeyboardInterrupt:
        outcome = "interrupted"
    finally:
        profiler.close(outcome)
    return int(outcome != "succeeded")


if __name__ == "__main__":
    sys.exit(main())
