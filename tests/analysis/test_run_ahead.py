"""A host that runs ahead of its device, and waits for it only now and then."""

import msgspec
import pytest
from hypothesis import assume, given, settings
from hypothesis.strategies import floats, integers
from pytest import approx

from ft_profiling.journal.records import SideWorkRecord
from ft_profiling.monitor.probed_process import StepSplit
from ft_profiling.monitor.split_log import SplitLog
from ft_profiling.recording.step_log import StepLog
from tests.analysis.splits import FIRST_STEP_AT, Worker
from tests.replay import play


def report_on(count, host_s, device_s, waits_every, stalls=None, clock="device", evaluates_every=0):
    """`stalls` has the seconds for which the host stands still before some steps.

    An evaluation takes 3 s, after the device has done what was queued.
    """
    written = []
    worker = Worker(0, FIRST_STEP_AT, None, clock == "device", on_accelerator=clock != "cpu")
    log, splits = StepLog(written.append), SplitLog(written.append)
    log.restart(0, "script", leads=True)
    log.on_accelerator = worker.on_accelerator
    log.add(0, host := FIRST_STEP_AT)
    device = host
    for number in range(1, count + 1):
        host += (stalls or {}).get(number, 0)
        before, device = device, max(device, host) + device_s
        since = worker.splits_until if number > 1 else host
        log.add(number, host := host + host_s)
        seconds, worker.splits_until = device - before if worker.on_device else host - since, host
        worker.splits.append(StepSplit(number - 1, host, seconds, 0, 0, 0))
        splits.sample([worker], log.long_after)
        log.flush(everything=False)
        host = max(host, device) if number % waits_every == 0 else host
        if evaluates_every and number % evaluates_every == 0 and number < count:
            written.append(SideWorkRecord(max(host, device) + 3, host, "evaluation", [0]))
            host = device = max(host, device) + 3
    log.flush(), splits.flush()
    lines = [(it.pop("t"), it.pop("k"), it) for it in msgspec.to_builtins(written)]
    started = [(1, "worker_start_started", {}), (1, "worker_start_completed", {})]
    return play([*started, *lines, (device, "end", {"outcome": "succeeded"})])


@pytest.mark.parametrize(
    ("count", "host_s", "device_s", "waits_every"),
    [
        (301, 0.005, 0.1, 10),
        (301, 0.07, 0.1, 50),
        (301, 0.005, 2.0, 10),
        (5_001, 0.005, 0.1, 10),  # of so many steps the journal keeps only some
        (2_092, 0.008, 0.036, 17),  # and begins with that just before the end
        (81, 0.005, 0.1, 80),
    ],
)
@pytest.mark.parametrize("clock", ["device", "host"])
def test_a_device_that_is_busy_throughout_has_no_stall(count, host_s, device_s, waits_every, clock):
    report = report_on(count, host_s, device_s, waits_every, clock=clock)

    assert report.slowdowns == []
    assert report.job.step_s == approx(device_s, rel=0.02)
    assert report.goodput.seconds["productive"] == approx(count * device_s, abs=device_s)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(integers(20, 6000), floats(0.001, 0.2), floats(1.0, 30.0), integers(1, 200))
def test_no_host_that_runs_ahead_is_taken_to_stall(count, host_s, times_as_long, waits_every):
    assume(host_s * waits_every <= 10)
    report = report_on(count, host_s, host_s * times_as_long, waits_every, clock="host")

    assert (report.slowdowns, report.goodput.seconds["stalled"]) == ([], 0)


@pytest.mark.parametrize("waits_every", [1, 10])
@pytest.mark.parametrize("at", [156, 1506, 4506])
def test_a_long_stall_is_found_by_the_hosts_clock_too(waits_every, at):
    report = report_on(5001, 0.005, 0.1, waits_every, stalls={at: 20}, clock="host")

    assert report.goodput.seconds["stalled"] == approx(20, abs=1.5)


def test_a_host_that_waits_in_every_step_has_the_figures_of_a_job_without_a_device():
    job = {"waits_every": 1, "stalls": {50: 6}, "evaluates_every": 20}
    on_a_cpu, untimed = (report_on(81, 0.005, 0.25, clock=it, **job) for it in ("cpu", "host"))

    assert (untimed.goodput, untimed.slowdowns) == (on_a_cpu.goodput, on_a_cpu.slowdowns)
    assert untimed.job.step_s == approx(0.25)
    assert [it.seconds for it in untimed.slowdowns] == approx([12, 6], abs=0.01)


@pytest.mark.parametrize(("waits_every", "evaluates_every"), [(10, 50), (20, 35), (25, 10)])
def test_evaluations_between_the_waits_make_no_stall(waits_every, evaluates_every):
    report = report_on(601, 0.005, 0.2, waits_every, clock="host", evaluates_every=evaluates_every)

    assert [it.kind for it in report.slowdowns] == ["side_work"]


def test_a_stall_costs_as_long_as_the_device_was_idle():
    # The host is five steps ahead as it stops, so the device has work for 0.475 s more.
    report = report_on(301, 0.005, 0.1, waits_every=10, stalls={156: 20})

    assert report.goodput.seconds["stalled"] == approx(20 - 0.475, abs=0.01)


def test_a_stall_of_a_host_that_waits_in_every_step_is_whole():
    report = report_on(301, 0.005, 0.1, waits_every=1, stalls={156: 0.6})

    assert report.goodput.seconds["stalled"] == approx(0.6, abs=1e-4)


def test_the_same_steps_without_a_device_hold_stalls():
    report = report_on(301, 0.005, 0.1, waits_every=10, clock="cpu")

    assert [(it.kind, it.count) for it in report.slowdowns] == [("stall", 30)]
