"""Cycles and phases, exactly, on a fake clock."""

import pytest

from ft_profiling import ProfilingEvent as Event
from tests.replay import EPOCH, Node, report_of


def observed(cycle):
    return {name: spent for name, spent in cycle.phases_s.items() if spent is not None}


def test_one_restart_phase_by_phase(tmp_path):
    node = Node(tmp_path).start(1, 3, 4, round=0, world_size=8)
    node.fail(100.5, 106, failed_at=100, failed_rank=3, exit_code=-9)
    node.now = 106.25
    with node.profiler.span("health_check"):
        node.now = 106.75
    node.start(107, 109, 109.25, round=1, world_size=8).close(200)

    report = report_of(tmp_path)
    startup, restart = report.cycles
    assert observed(startup) == {"rendezvous": 2, "worker_start": 1, "other": 1}
    assert observed(restart) == {
        "detection": 0.5,
        "termination": 5.5,
        "rendezvous": 2,
        "worker_start": 0.25,
        "other": 1,
    }
    assert (restart.started_at, restart.total_s, restart.round) == (EPOCH + 100, 9.25, 1)
    assert (restart.cause.type, restart.cause.signal, restart.cause.node) == (
        "signal",
        "SIGKILL",
        "a",
    )
    assert restart.spans_s == {"health_check": 0.5}
    job = report.job
    assert (job.lost_s, job.wall_s, job.mean_time_between_failures_s) == (9.25, 200, 200)
    assert job.device_hours_lost == round(9.25 * 8 / 3600, 6)
    assert report.goodput is None
    assert report == node.profiler.report()


def test_detection_is_null_when_the_time_of_the_failure_is_unknown(tmp_path):
    Node(tmp_path).start(0, 1, 2).fail(10, 12, failed_rank=0).close(12.5, "failed")

    final = report_of(tmp_path).cycles[1]
    assert (final.kind, final.ended_by) == ("final", "job_end")
    assert observed(final) == {"termination": 2, "other": 0.5}


def test_phases_lie_along_the_critical_path_of_two_nodes(tmp_path):
    a, b = (Node(tmp_path, name).start(0, 1, 2, round=0) for name in "ab")
    b.fail(11, 13, failed_at=10, failed_rank=5, exit_code=1).start(13, 20, 20.5, round=1)
    a.fail(15, 18).start(18.5, 20.25, 21, round=1)
    a.close(50), b.close(50)

    report = report_of(tmp_path)
    restart = report.cycles[1]
    assert observed(restart) == {
        "detection": 3,
        "termination": 5,
        "rendezvous": 2.25,
        "worker_start": 0.75,
        "other": 0,
    }
    assert (restart.waited_for.node, restart.waited_for.seconds) == ("a", 5.5)
    assert (restart.cause.node, restart.cause.certain, report.job.restarts) == ("b", True, 1)
    assert a.profiler.report().cycles[1].cause.type == "unknown"


def test_further_failures_before_the_next_worker_start_are_the_same_cycle(tmp_path):
    node = Node(tmp_path).start(0, 1, 2).fail(10, 11, failed_at=10, failed_rank=1, exit_code=2)
    node.at(11, Event.RENDEZVOUS_STARTED).fail(14, 16, failed_rank=0, exit_code=3)
    node.start(16, 18, 19).close(30)

    _, restart = report_of(tmp_path).cycles
    assert (restart.total_s, restart.cause.rank, restart.phases_s["termination"]) == (9, 1, 3)


def test_a_cycle_ends_at_the_slowest_first_step_or_at_the_failure_before_it(tmp_path):
    a, b = (Node(tmp_path, name).start(0, 1, 2, round=0) for name in "ab")
    for node, first_step in ((a, 10), (b, 12)):
        node.steps([1, 2, 3], first_step, 1).fail(20, 21, failed_rank=0, exit_code=1)
        node.start(21, 22, 23, round=1).fail(30, 31, failed_rank=0, exit_code=1).close(31, "failed")

    startup, restart, final = report_of(tmp_path).cycles
    assert (startup.total_s, startup.ended_by, startup.phases_s["initialization"]) == (
        12,
        "step",
        10,
    )
    assert (restart.total_s, restart.ended_by, restart.phases_s["initialization"]) == (
        10,
        "failure",
        7,
    )
    assert final.started_at == EPOCH + 30


def test_a_phase_that_never_finished_runs_to_the_end_of_an_open_cycle(tmp_path):
    node = Node(tmp_path).start(0, 1, 2).fail(10, 11).at(12, Event.RENDEZVOUS_STARTED)
    node.now = 40

    report = node.profiler.report()
    assert (report.job.outcome, report.cycles[1].ended_by) == ("running", None)
    assert observed(report.cycles[1]) == {"termination": 1, "rendezvous": 28, "other": 1}
    assert report_of(tmp_path).job.outcome == "unknown", "a replay gives no sign of life"


@pytest.mark.parametrize(
    ("absent", "phase"),
    [
        (Event.FAILURE_DETECTED, "termination"),
        (Event.WORKER_TERMINATED, "termination"),
        (Event.RENDEZVOUS_STARTED, "rendezvous"),
        (Event.RENDEZVOUS_COMPLETED, "rendezvous"),
        (Event.WORKER_START_STARTED, "worker_start"),
    ],
)
def test_a_missing_event_gives_a_null_and_a_warning(tmp_path, absent, phase):
    node = Node(tmp_path).start(0, 1, 2)
    for moment, event in enumerate(Event, 10):
        if event is not absent:
            node.at(moment, event)
    node.close(30)

    report = report_of(tmp_path)
    assert report.job.restarts == 1
    expected = {"termination": 1, "rendezvous": 1, "worker_start": 1, phase: None}
    assert {name: report.cycles[1].phases_s[name] for name in expected} == expected
    assert sum("No record shows when" in warning for warning in report.warnings) == 1


def test_a_repeated_event_changes_nothing_but_gives_a_warning(tmp_path):
    node = Node(tmp_path).at(0, Event.RENDEZVOUS_STARTED).start(1, 3, 4)
    node.at(5, Event.WORKER_START_COMPLETED).close(9)

    report = report_of(tmp_path)
    assert observed(report.cycles[0]) == {"rendezvous": 3, "worker_start": 1, "other": 0}
    assert sum("twice" in warning for warning in report.warnings) == 2


def test_a_failure_before_any_worker_ends_the_startup(tmp_path):
    node = Node(tmp_path).at(1, Event.RENDEZVOUS_STARTED).fail(5, 6, message="no store")
    node.start(6, 8, 9).close(20)

    startup, restart = report_of(tmp_path).cycles
    assert (startup.total_s, startup.ended_by, startup.phases_s["rendezvous"]) == (5, "failure", 4)
    assert (restart.kind, restart.total_s) == ("restart", 4)
