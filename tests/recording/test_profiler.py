"""The profiler as a launcher uses it."""

import contextlib
import enum
import gc
import logging
import pathlib
import re
import signal
import subprocess
import sys
import threading

import pytest

import ft_profiling
from ft_profiling import FaultToleranceProfiler
from ft_profiling import ProfilingEvent as Event
from ft_profiling.recording import recorder
from tests.cluster import PROGRAMS, environment
from tests.replay import Node, report_of


def python(code, folder, **env):
    command = [sys.executable, "-c", code] if isinstance(code, str) else [sys.executable, *code]
    options = {"capture_output": True, "text": True, "timeout": 200}
    return subprocess.run(command, cwd=folder, env=environment(**env), **options)


def test_the_default_profiler_needs_no_set_up_and_no_torch(tmp_path):
    done = python(
        """
import sys
import ft_profiling
from ft_profiling import ProfilingEvent as Event
from ft_profiling import record_profiling_event
ft_profiling.step(1)
with ft_profiling.phase("outside a job"):
    pass
for event in [*list(Event)[2:], *Event]:
    record_profiling_event(event, node_id="n7", rank=0)
ft_profiling.disable()
assert not ft_profiling.is_enabled() and not ft_profiling.get_profiler().is_enabled()
record_profiling_event(Event.FAILURE_DETECTED, "n7")
ft_profiling.enable()
ft_profiling.log_profiling_summary()
assert "torch" not in sys.modules
""",
        tmp_path,
    )

    assert done.returncode == 0, done.stderr
    assert "Fault tolerance summary: the job is running; 1 restart" in done.stderr
    assert done.stderr.count("Fault tolerance summary") == 1
    report = report_of(tmp_path / "ft-profile")
    assert ([node.id for node in report.nodes], len(report.cycles)) == (["n7"], 2)


def test_the_summary_is_logged_once_at_info(tmp_path, caplog):
    node = Node(tmp_path).start(0, 1, 2).close(3)
    node.close(9, "failed").at(10, Event.FAILURE_DETECTED)

    [summary] = [
        r for r in caplog.records if "Fault tolerance summary" in r.getMessage().split("\n")[0]
    ]
    assert (summary.name, summary.levelno) == ("ft_profiling", logging.INFO)
    assert (report_of(tmp_path).job.wall_s, node.profiler.report().job.outcome) == (3, "succeeded")


def test_only_group_rank_0_says_where_to_resume_and_what_to_do(tmp_path, caplog):
    nodes = [
        Node(tmp_path, f"n{rank}", group_rank=rank).start(0, 1, 2, round=0) for rank in range(3)
    ]
    nodes[2].fail(5, 6).close(6, "failed")
    nodes[1].fail(4, 5, failed_rank=9, exit_code=1).close(6, "failed")
    nodes[0].fail(5, 6).close(6, "failed")

    bystander, witness, leader = (m for m in caplog.messages if "Fault tolerance summary" in m)
    assert "\n" not in bystander
    assert ("as n1 saw it" in witness, "rank 9 on n1" in witness) == (True, True)
    assert ["\nNext " in summary for summary in (witness, leader)] == [False, True]
    assert ("3 nodes" in leader, "rank 9 on n1" in leader) == (True, True)


def test_threads_lose_nothing(tmp_path):
    profiler = FaultToleranceProfiler(tmp_path)

    def participate(name):
        for round_ in range(50):
            for event in list(Event)[0 if round_ else 2 :]:
                profiler.record_event(event, name, round=round_)

    threads = [threading.Thread(target=participate, args=(f"n{index}",)) for index in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    report = profiler.report()
    profiler.close("succeeded")

    assert (report.job.restarts, len(report.nodes)) == (49, 8)
    assert not any("missing" in text or "twice" in text for text in report.warnings)


def test_a_storm_of_signals_loses_none_and_leaves_no_lock_held(tmp_path):
    done = python([PROGRAMS / "signal_storm.py", "3000"], tmp_path)

    assert done.returncode == 0, done.stderr[-2000:]
    assert done.stdout.split() == ["raised", "3000", "caught", "3000", "succeeded"]


def test_a_forked_child_records_nothing(tmp_path):
    code = """
import os, sys
from ft_profiling import *
profiler = FaultToleranceProfiler(".")
profiler.record_event(ProfilingEvent.WORKER_START_COMPLETED)
if not os.fork():
    profiler.record_event(ProfilingEvent.FAILURE_DETECTED)
    profiler.close("failed")
    sys.exit()
os.wait()
profiler.close("succeeded")
"""
    assert python(code, tmp_path).stderr.count("Fault tolerance summary") == 1
    assert [cycle.kind for cycle in report_of(tmp_path).cycles] == ["startup"]


def test_a_full_disk_costs_one_warning(tmp_path):
    code = """
import resource
from ft_profiling import *
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
profiler = FaultToleranceProfiler(".")
for event in [*list(ProfilingEvent)[2:], *list(ProfilingEvent) * 20]:
    profiler.record_event(event)
    profiler.report()
profiler.close("succeeded")
"""
    stderr = python(code, tmp_path, PYTHONDONTWRITEBYTECODE=1).stderr

    assert stderr.count("warning") == 1
    assert "the job succeeded; 20 restarts" in stderr
    assert 0 < report_of(tmp_path).job.restarts < 20


@contextlib.contextmanager
def held_up(profiler):
    entered, released = threading.Event(), threading.Event()

    class SlowName:
        def __str__(self):
            entered.set()
            released.wait()
            return "n"

    profiler.record_event(Event.WORKER_START_COMPLETED, SlowName())
    entered.wait()
    try:
        yield
    finally:
        released.set()


def test_waiting_events_give_the_garbage_collector_no_work(tmp_path):
    profiler, name = FaultToleranceProfiler(tmp_path, node_id="n"), pathlib.PurePath("n")
    with held_up(profiler):
        for _ in range(1000):
            profiler.record_event(Event.FAILURE_DETECTED, name)
        holders = len(gc.get_referrers(name))
    profiler.close("succeeded")

    assert holders < 10


def test_what_a_full_queue_drops_is_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "QUEUE_LIMIT", 1000)
    profiler = FaultToleranceProfiler(tmp_path, node_id="n")
    with held_up(profiler):
        for step in range(1234):
            profiler.record_step(step)
    assert profiler.report().nodes[0].step == 999
    profiler.close("succeeded")

    assert any(text.startswith("234 records") for text in report_of(tmp_path).warnings)


def test_bad_values_cost_a_warning_and_only_themselves(tmp_path):
    theirs = enum.Enum("TheirEvent", {"FAILURE_DETECTED": "failure_detected"})
    node = Node(tmp_path).start(0, 1, 2).at(3, "no such event")
    node.at(
        5,
        theirs.FAILURE_DETECTED,
        failed_rank=object(),
        failed_at=float("nan"),
        signal=signal.SIGBUS,
    )
    node.profiler.record_step(None)
    node.close(6, "failed")

    report = report_of(tmp_path)
    assert (report.cycles[1].cause.signal, report.cycles[1].cause.rank) == ("SIGBUS", None)
    for name in ("not a ProfilingEvent", "as failed_rank", "as failed_at", "as step"):
        assert sum(name in text for text in report.warnings) == 1


@pytest.mark.parametrize("name", ["../../escape", "/etc/passwd", "..", "a\0b", "é" * 500, "\udc80"])
def test_an_id_never_steers_a_path(tmp_path, name):
    folder = tmp_path / "a" / "b"
    Node(folder, name, job_id=name).start(0, 1, 2).close(3)

    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path.parent for path in files] == [folder] * 2
    assert all(re.fullmatch(r"[\w-]+\.(jsonl|leader)", path.name, re.ASCII) for path in files)
    assert report_of(folder).job.id[:50] == name[:50]


def test_profilers_on_one_host_get_different_names(tmp_path):
    first, second = (FaultToleranceProfiler(tmp_path, "job") for _ in range(2))
    names = [profiler.report().nodes[0].id for profiler in (first, second)]
    first.close("succeeded"), second.close("succeeded")

    assert names[1] == names[0] + "-2"
    assert [node.id for node in ft_profiling.load(tmp_path).nodes] == names
