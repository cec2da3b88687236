"""Signals that ask a job to stop, as schedulers and people send them."""

import contextlib
import os
import re
import signal
import sys

import pytest
from pytest import approx

from tests.cluster import PROGRAMS, SLACK_S
from tests.launchers.command.jobs import processes_in, start


def script(cluster, *options):
    return [PROGRAMS / "save_on_signal.py", cluster.state, "--annotate", *options]


def alone(cluster, *options, **env):
    return start(cluster, sys.executable, *script(cluster, *options), RANK=0, **env)


def check_interrupted(cluster, cycle, name):
    assert (cycle.cause.type, cycle.cause.signal, cycle.victims) == ("interrupted", name, [])
    assert cycle.started_at == approx(cluster.truth("signal")[0]["t"], abs=SLACK_S)


@pytest.mark.parametrize(("number", "code"), [(signal.SIGUSR1, 0), (signal.SIGTERM, 143)])
def test_a_signal_a_save_and_a_new_launch_are_one_planned_stop(cluster, number, code):
    first = alone(cluster, "--until=stop", "--save-s=0.2", TORCH=1, EXIT=code)
    cluster.wait_for_training(1)
    first.process.send_signal(number)
    assert first.wait() == code
    assert re.search(r"the job was interrupted after step \d+; 0 restarts", first.output)

    last = cluster.truth("step")[-1]["step"]
    assert alone(cluster, f"--steps={last + 3}", TORCH=1).wait() == 0

    report = cluster.report()
    _, restart = report.cycles
    check_interrupted(cluster, restart, number.name)
    assert (report.job.outcome, report.job.failures_by_category) == ("succeeded", {})
    assert (restart.resumed_from, report.goodput.redone_steps, report.warnings) == (last, 0, [])


@pytest.mark.parametrize("code", [143, 1])
def test_the_exit_code_after_the_save_does_not_matter(cluster, code):
    job = alone(cluster, "--until=stop", EXIT=code)
    (pid,) = cluster.wait_for_training(1)
    os.kill(pid, signal.SIGUSR1)

    assert job.wait() == code
    report = cluster.report()
    check_interrupted(cluster, report.cycles[-1], "SIGUSR1")
    assert (report.job.outcome, report.job.restarts) == ("interrupted", 0)


def test_under_torchrun_a_signal_that_only_the_workers_get_is_a_planned_stop(cluster):
    agent = cluster.start(*script(cluster, "--until=stop", "--save-s=1.5"), EXIT=143)
    for pid in cluster.wait_for_training(2):
        os.kill(pid, signal.SIGUSR1)
    cluster.wait_for_training(2, since=cluster.wait_for("saved")[0]["t"])
    cluster.release()

    assert agent.wait() == 0
    report = cluster.report()
    _, restart = report.cycles
    check_interrupted(cluster, restart, "SIGUSR1")
    assert restart.phases_s["termination"] >= 1.5
    assert (report.job.outcome, report.job.failures_by_category) == ("succeeded", {})
    assert report.goodput.redone_steps == 0
    assert "slow_termination" not in [advice.id for advice in report.advice]


def test_a_job_that_saves_on_a_signal_and_trains_on_has_succeeded(cluster):
    job = alone(cluster, "--until=stop")
    cluster.wait_for_training(1)
    job.process.send_signal(signal.SIGUSR1)
    cluster.wait_for("step", step=cluster.wait_for("saved")[0]["step"] + 3)
    cluster.release()

    assert job.wait() == 0
    assert (cluster.report().job.outcome, len(cluster.report().cycles)) == ("succeeded", 1)


def test_survivors_that_save_as_they_are_stopped_hide_no_failure_and_are_not_hurried(cluster):
    agent = cluster.start(*script(cluster, "--until=stop", "--save-s=1.5"), EXIT=0)
    cluster.wait_for_training(2)
    cluster.wait_for_training(2, since=cluster.cue(1, "exit:3")["t"])
    cluster.release()

    assert agent.wait() == 0
    report = cluster.report()
    _, restart = report.cycles
    assert (restart.cause.type, restart.cause.rank) == ("exit", 1)
    assert restart.phases_s["termination"] >= 1.5
    assert "slow_termination" not in [advice.id for advice in report.advice]


@pytest.mark.parametrize("way", ["run", "exec"])
def test_sigterm_and_then_sigkill_is_an_interruption_and_no_restart(cluster, way):
    options = "--until=stop", "--save-s=600"
    job = alone(cluster, *options) if way == "exec" else cluster.start(*script(cluster, *options))
    cluster.wait_for_training(1 if way == "exec" else 2)
    job.process.terminate()
    leaving = cluster.wait_for_report(lambda report: report.cycles[-1].cause)
    ours = list(processes_in(cluster))
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in ours:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
    job.wait()

    report = cluster.wait_for_report(lambda report: report.job.outcome != "running")
    assert (report.job.outcome, report.job.end_cause.signal) == ("interrupted", "SIGTERM")
    assert (leaving.job.restarts, report.job.restarts, report.cycles[-1].kind) == (0, 0, "final")
