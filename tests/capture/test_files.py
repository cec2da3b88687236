"""The parts that need no job: usage, defaults, clocks, whole traces and their analysis."""

import gzip
import io
import json
import os
import time
from types import SimpleNamespace

import pytest

from ft_profiling import FaultToleranceProfiler, ProfilingEvent
from ft_profiling.capture.agents import is_alive
from ft_profiling.capture.client import choose_job, request_for
from ft_profiling.capture.routing import TRACELENS, analyze
from ft_profiling.capture.traces import pack_chrome_trace
from ft_profiling.monitor.capture_server import trusted_age
from ft_profiling.sources.follower import Follower
from ft_profiling.sources.status import jobs_in
from tests.capture.harness import command
from tests.cluster import wait_until


@pytest.fixture
def finished(tmp_path):
    """A job of four ranks whose steps took 7 s."""
    now = [1000.0]
    profiler = FaultToleranceProfiler(tmp_path, job_id="old", node_id="n1", clock=lambda: now[0])
    profiler.record_event(ProfilingEvent.RENDEZVOUS_COMPLETED, world_size=4)
    profiler.record_event(ProfilingEvent.WORKER_START_COMPLETED)
    for step in range(5):
        now[0] += 7
        profiler.record_step(step)
    profiler.close("succeeded")
    return tmp_path


def test_defaults(finished):
    (job,) = jobs_in(finished, Follower())
    stacks, trace = (request_for(job, kind, None, None, 5.0, None) for kind in ("stacks", "jax"))
    assert (stacks.ranks, trace.ranks, trace.timeout_s) == ([0, 1, 2, 3], [0], 5 + 20 + 3 * 7)


def test_a_job_that_runs_is_chosen_before_a_later_one_that_does_not(finished):
    FaultToleranceProfiler(finished, job_id="new", clock=lambda: 2000.0).close("failed")
    old, new = jobs = jobs_in(finished, Follower())
    assert choose_job(jobs, None, finished) is new
    old.nodes[0].alive, old.nodes[0].ended_at = True, None
    assert choose_job(jobs, None, finished) is old
    assert choose_job(jobs, "new", finished) is new


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("capture --kind=stacks --ranks=4", "no rank 4"),
        ("capture --kind=stacks --ranks=0,-1", "not a list of ranks"),
        ("capture --kind=torch --duration=nan", "the duration must be"),
        ("capture --kind=torch --duration=601", "at most 600"),
        ("capture --kind=torch --timeout=0", "the timeout must be"),
        ("capture --kind=jax --via=dynolog", "only torch traces"),
        ("capture --kind=torch --analyze --no-wait", "cannot go with"),
        ("capture --kind=torch --job=x", "no job 'x'"),
        ("captures ../..", "no capture"),
        ("captures c-00000000", "no capture"),
    ],
)
def test_bad_usage_is_one_line_and_files_nothing(finished, words, cause):
    name, *rest = words.split()
    code, out, err = command(name, finished, *rest)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert cause in err
    assert not (finished / "captures").exists()


def test_a_folder_without_a_job(tmp_path):
    assert command("capture", tmp_path, "--kind=stacks")[0] == 2
    assert command("captures", tmp_path / "missing")[0] == 2
    assert command("captures", tmp_path, "--format=json") == (0, "[]\n", "")


def test_a_finished_job_fails_at_once_and_leaves_agents_nothing_to_list(finished):
    code, out, _ = command("capture", finished, "--kind=stacks", "--timeout=3600")
    assert (code, out.splitlines()[1]) == (1, "  ranks 0-3: failed: the job is not running")
    assert os.listdir(finished / "captures" / "pending") == []
    assert command("captures", finished)[1].split()[1:] == ["stacks", "failed", "ranks", "0-3"]


@pytest.mark.parametrize(
    ("stamped", "since_last_look", "age"),
    [
        (0.7, 2.0, 0.7),
        (300.0, 2.0, 2.0),  # this node's clock is ahead, and the request is not taken for expired
        (-300.0, 90.0, 90.0),  # it is behind, and an expired one is not taken for new
        (300.0, float("inf"), 300.0),
        (-300.0, float("inf"), float("inf")),
    ],
)
def test_a_requests_age_needs_no_common_clock(stamped, since_last_look, age):
    assert trusted_age(stamped, since_last_look) == age


def test_an_agent_whose_clock_is_minutes_behind_is_alive(tmp_path, monkeypatch):
    profiler = FaultToleranceProfiler(tmp_path)
    profiler.record_event(ProfilingEvent.WORKER_START_COMPLETED)
    wait_until(lambda: any(is_alive(job.nodes[0]) for job in jobs_in(tmp_path, Follower())))
    ahead = SimpleNamespace(time=lambda: time.time() + 300)
    monkeypatch.setattr("ft_profiling.journal.pulse.time", ahead)
    alive = is_alive(jobs_in(tmp_path, Follower())[0].nodes[0])
    profiler.close("succeeded")
    assert alive


def test_no_cut_of_a_trace_passes_for_whole(tmp_path):
    events = [{"name": "a", "args": {"dims": []}}, {"name": "b", "args": {}}]
    text = json.dumps({"traceEvents": events, "traceName": "t"}).encode()
    trace = tmp_path / "trace"
    for length in range(len(text)):
        trace.write_bytes(text[:length])
        with pytest.raises(ValueError, match="not whole"):
            pack_chrome_trace(trace, io.BytesIO())
    trace.write_bytes(text.replace(b'"a"', b'"{"'))
    pack_chrome_trace(trace, packed := io.BytesIO())
    assert gzip.decompress(packed.getvalue()) == trace.read_bytes()


@pytest.mark.parametrize(
    ("category", "tracelens", "note", "error"),
    [
        ("cpu_op", "exit 9", "a CPU trace", None),
        ("kernel", None, "is not on PATH", None),
        ("kernel", 'test -f "$2" && mkdir "$4" && : > "$4/ops.csv"', "for TraceLens", None),
        ("kernel", "read answer || { echo EOFError; exit 3; }", "for TraceLens", "3 (EOFError)"),
        ("gpu_memcpy", "exit 0", "for TraceLens", "wrote no table"),
    ],
)
def test_analysis_goes_by_what_the_trace_holds(
    tmp_path, monkeypatch, category, tracelens, note, error
):
    trace = tmp_path / "rank-0.trace.json.gz"
    trace.write_bytes(gzip.compress(json.dumps({"traceEvents": [{"cat": category}]}).encode()))
    monkeypatch.setenv("PATH", str(tmp_path))
    if tracelens:
        (tmp_path / TRACELENS).write_text(f"#!/bin/sh\nPATH=/bin:/usr/bin\n{tracelens}\n")
        (tmp_path / TRACELENS).chmod(0o755)

    analysis = analyze("torch", trace)

    assert note in analysis.note
    assert error in analysis.error if error else analysis.error is None
    ran = note == "for TraceLens" and not error
    assert analysis.output == (str(tmp_path / "rank-0.tracelens") if ran else None)
