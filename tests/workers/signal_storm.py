"""Runs the agent's hooks and the profiler's calls while torch's signal handler keeps raising."""

import random
import signal
import sys
from types import SimpleNamespace

from torch.distributed.elastic.agent.server.api import WorkerState
from torch.distributed.elastic.multiprocessing.api import SignalException

from ft_profiling import FaultToleranceProfiler, ProfilingEvent
from ft_profiling.elastic.agent import AgentHooks
from ft_profiling.elastic.tracker import Tracker

raised = caught = 0


def interrupt(number, frame):
    global raised
    raised += 1
    raise SignalException("storm", signal.SIGTERM)


def nothing(*_):
    return SimpleNamespace(state=WorkerState.HEALTHY)


manual, hooked = FaultToleranceProfiler("manual"), FaultToleranceProfiler("hooked")
group = SimpleNamespace(
    state=WorkerState.HEALTHY,
    spec=SimpleNamespace(rdzv_handler=SimpleNamespace(get_run_id=str)),
    workers=[SimpleNamespace(world_size=1)],
    group_rank=0,
    group_world_size=1,
    store=None,
)
hooks = AgentHooks(SimpleNamespace(_worker_group=group), Tracker(hooked._recorder))
hooks._start_workers(nothing)
signal.signal(signal.SIGALRM, interrupt)
for _ in range(int(sys.argv[1])):
    try:
        before = raised
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 1e-4))
        while raised == before:
            hooks._monitor_workers(nothing)
            hooks._stop_workers(nothing)
            hooks._rendezvous(nothing)
            hooks._start_workers(nothing)
            with manual.span("work"):
                manual.record_event(ProfilingEvent.FAILURE_DETECTED, failed_rank=1)
                manual.record_step(raised)
    except SignalException:
        caught += 1
hooked.report()
manual.report()
manual.close("succeeded")
print("raised", raised, "caught", caught, manual.report().job.outcome)
