"""Attempts, launchers and schedulers of kinds that no reader of ours makes."""

from array import array

import pytest

from ft_profiling.analysis.job import analyse_job
from ft_profiling.analysis.timeline.jobs import group_jobs
from ft_profiling.model.history import Failure, NodeHistory, Steps, Stop
from ft_profiling.model.machine import SchedulerVerdict
from tests.analysis.test_advice import advice_of, attempt
from tests.replay import play


def node_that_trains(name="n1", until=20.0):
    node = NodeHistory(name, name, 0.0, until, name, "job", ended_at=until)
    first = node.begin_attempt()
    first.rendezvous_started = first.rendezvous_completed = first.start_started = 0.0
    first.start_completed, first.steps = 1.0, steps([1, 2, 3], [2, 3, 4])
    return node


def steps(numbers, times):
    return Steps(0, "script", True, array("q", numbers), array("d", times))


def report_of(*nodes):
    [job] = group_jobs(nodes)
    return analyse_job(job).report


def test_an_attempt_may_go_on_in_the_workers_of_the_one_before():
    node = node_that_trains()
    node.attempts[0].failures = (Failure("exception", 4.5, rank=0, message="KeyError: 0"),)
    node.outcome, again = "succeeded", node.begin_attempt()
    again.generation, again.start_completed, again.steps = 1, 5.0, steps([2, 3, 4], [9, 10, 11])

    report = report_of(node)

    restart = report.cycles[1]
    assert (report.job.restarts, report.goodput.redone_steps, report.warnings) == (1, 2, [])
    assert (restart.cause.type, restart.total_s) == ("exception", 4.5)
    timed = {name: spent for name, spent in restart.phases_s.items() if spent is not None}
    assert timed == {"initialization": 4.0, "other": 0.5}


@pytest.mark.parametrize(
    ("settings", "to_stop", "flag"),
    [
        ({"backend": "c10d"}, "pass --max-restarts 0", True),
        ({"launcher": "exec"}, "do not requeue the job", False),
        ({}, "do not restart the job", False),
    ],
)
def test_advice_names_only_what_the_launcher_has(settings, to_stop, flag):
    def failing(at, number):
        error = {"type": "exception", "at": at + 5, "rank": 0, "message": "KeyError: 0"}
        ending = [(at + 5, "failure", error), (at + 5, "failure_detected", {})]
        return attempt(at, number, *ending, (at + 15, "worker_terminated", {}), steps=[1, 2])

    journal = [*failing(0, 0), *failing(20, 1), (40, "end", {"outcome": "failed"})]

    advice = advice_of(play(journal, settings=settings))
    assert to_stop in advice["repeated_failure"].text
    assert ("--shutdown-timeout" in advice["slow_termination"].text) == flag


def test_the_earliest_verdict_counts_and_is_credited_to_its_source():
    nodes = [node_that_trains(name) for name in ("n1", "n2")]
    for node, at, reason in zip(nodes, (12.0, 10.0), ("cancelled", "node_failure"), strict=True):
        node.outcome, node.attempts[0].stops = "interrupted", (Stop(13.0, 14.0),)
        node.verdict = SchedulerVerdict("log", at, reason, f"told of {node.id}", node.id)

    cause = report_of(*nodes).job.end_cause

    assert (cause.type, cause.node, cause.reason) == ("node_lost", "n2", "node_failure")
    assert (cause.evidence[0].source, cause.evidence[0].text) == ("log", "told of n2")
