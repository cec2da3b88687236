"""Runs the agent's hooks and the profiler's calls while torch's signal handler keeps raising."""

import random
import signal
import sys
from types import SimpleNamespace

from torch.distributed.elastic.agent.server.api import WorkerState
from torch.distributed.elastic.multiprocessing.api import SignalException

import ft_profiling
from ft_profiling import FaultToleranceProfiler, ProfilingEvent

raised = caught = 0


def interrupt(number, frame):
    global raised
    raised += 1
    raise SignalException("storm", signal.SIGTERM)


def nothing(*_):
    return SimpleNamespace(state=WorkerState.HEALTHY)


class Agent:
    """Has what the hooks need, and goes through restarts as fast as it can."""

    _rendezvous = _start_workers = _monitor_workers = _stop_workers = _shutdown = nothing
    _worker_group = SimpleNamespace(
        state=WorkerState.HEALTHY,
        spec=SimpleNamespace(rdzv_handler=SimpleNamespace(get_run_id=str)),
        workers=[SimpleNamespace(world_size=1)],
        group_rank=0,
        group_world_size=1,
        store=None,
    )

    def run(self):
        global caught
        assert self._rendezvous.__name__ != "nothing", "not hooked"
        self._start_workers()
        signal.signal(signal.SIGALRM, interrupt)
        for _ in range(int(sys.argv[1])):
            try:
                before = raised
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 1e-4))
                while raised == before:
                    self.restart()
            except SignalException:
                caught += 1
        ft_profiling.get_profiler().report()

    def restart(self):
        self._monitor_workers()
        self._stop_workers()
        self._rendezvous()
        self._start_workers()
        with manual.span("work"):
            manual.record_event(ProfilingEvent.FAILURE_DETECTED, failed_rank=1)
            manual.record_step(raised)


manual = FaultToleranceProfiler("manual")
ft_profiling.instrument(Agent()).run()
manual.report()
manual.close("succeeded")
print("raised", raised, "caught", caught, manual.report().job.outcome)
