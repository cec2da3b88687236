"""Our own errors are told apart from having no answer, and can be shown in full."""

import sys
import time
from concurrent.futures import Future

import pytest

from ft_profiling.system.sidecar import Executor, NoResult, result_of
from tests.cluster import PATIENCE_S

FAILS_EVERYWHERE = """
import time, ft_profiling
from ft_profiling.recording import calls
from ft_profiling.system.sidecar import start_sidecar
from ft_profiling.system.py_spy import _thread

def fails_on_our_thread(*arguments):
    raise KeyError("s3://ada:" + "hunter" + "2@host")

calls.step = fails_on_our_thread
profiler = ft_profiling.FaultToleranceProfiler("profile")
profiler.record_step(1)
start_sidecar(0).submit(_thread, {}).exception()
profiler.close()
"""
FAILS_IN_A_WORKER = """
from ft_profiling.worker import listener
listener.start = lambda progress: 1 / 0
import ft_profiling
ft_profiling.step(1)
"""


def test_failed_and_not_yet_are_not_nothing():
    deadline = time.monotonic() + PATIENCE_S

    assert result_of(Executor().submit(lambda: None), deadline) is None
    assert result_of(Executor().submit(lambda: 1 / 0), deadline) is NoResult.FAILED
    assert result_of(Future()) is NoResult.NOT_YET


@pytest.mark.parametrize("debug", [0, 1])
def test_tracebacks_of_ours_are_shown_only_when_asked_for(cluster, debug):
    launcher = cluster.spawn(sys.executable, "-c", FAILS_EVERYWHERE, FT_PROFILING_DEBUG=debug)
    program = "--no-python", sys.executable, "-c", FAILS_IN_A_WORKER
    agent = cluster.run(*program, workers=1, restarts=0, FT_PROFILING_DEBUG=debug)

    assert (launcher.wait(), agent.wait()) == (0, 0)
    output = launcher.output + agent.output
    places = ("in fails_on_our_thread", "in _thread", "in _equip")
    assert [place in output for place in places] == [bool(debug)] * 3
    assert "hunter2" not in output
    assert (len(launcher.warnings), len(agent.warnings)) == (1, 1)
