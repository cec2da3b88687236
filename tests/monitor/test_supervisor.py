"""The supervisor under a launcher that is not torchelastic."""

import os
import subprocess
import sys

from ft_profiling.journal.records import WorkerStartCompleted
from ft_profiling.monitor.supervisor import Supervisor
from ft_profiling.monitor.worker_process import WorkerProcess
from ft_profiling.recording.recorder import Recorder
from ft_profiling.settings import read_settings
from tests.cluster import wait_until


def run_attempt(recorder, supervisor, program):
    """Returns whether it succeeded."""
    processes = []
    for rank in range(2):
        variables = supervisor.environment(os.environ.get("PYTHONPATH", ""))
        env = {**os.environ, **variables, "RANK": str(rank)}
        processes.append(subprocess.Popen([sys.executable, *map(str, program)], env=env))
    recorder.record(WorkerStartCompleted(recorder.now()))
    supervisor.started([WorkerProcess(rank, it.pid, it.poll) for rank, it in enumerate(processes)])
    wait_until(lambda: any(codes := [it.poll() for it in processes]) or None not in codes)
    if not any(process.returncode for process in processes):
        supervisor.finished()
        return True
    supervisor.stopping()
    for process in processes:
        process.terminate(), process.wait()
    supervisor.stopped(grace_s=30)
    return False


def test_its_four_calls_give_causes_and_steps(cluster):
    recorder = Recorder(read_settings({"FT_PROFILING_DIR": str(cluster.profile)}))
    supervisor = Supervisor(recorder)
    program = cluster.trainer("--annotate", "--until=stop", "--fault=1:3:raise:boom")

    assert not run_attempt(recorder, supervisor, program)
    assert run_attempt(
        recorder, supervisor, cluster.trainer("--annotate", "--steps=200", "--step-s=0")
    )
    recorder.close("succeeded")

    report = cluster.report()
    _, restart = report.cycles
    assert (restart.cause.rank, restart.cause.message) == (1, "RuntimeError: boom")
    assert (restart.ended_by, report.job.outcome) == ("step", "succeeded")
    assert report.nodes[0].step == 200
