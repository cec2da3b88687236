"""What the probe does not see is neither a fault nor a loss."""

import re

import pytest
from pytest import approx

from tests.cluster import PROGRAMS, SLACK_S, ft_profile

UNLISTED = PROGRAMS / "unlisted.py"


def run(cluster, name, *how, restarts=0, **options):
    agent = cluster.run(
        UNLISTED, name, cluster.state, *how, workers=1, restarts=restarts, **options
    )
    return agent, cluster.report()


def test_rollouts_are_training_and_a_wait_among_them_is_not(cluster):
    _, report = run(cluster, "rollouts")

    assert [(slowdown.kind, slowdown.count) for slowdown in report.slowdowns] == [("stall", 1)]
    assert report.job.lost_s == approx(cluster.truth("stall")[0]["seconds"], abs=SLACK_S)


@pytest.mark.heavy
def test_rollouts_that_a_server_makes_are_not_lost(cluster):
    _, report = run(cluster, "rollouts_elsewhere")

    assert [(found.kind, found.count) for found in report.slowdowns] == [("side_work", None)]
    assert report.job.lost_s == 0


def test_work_without_a_step_is_mentioned_and_hangs_only_once_it_stands_still(cluster):
    agent = cluster.start(
        UNLISTED, "unseen_steps", cluster.state, workers=1, restarts=0, FT_PROFILING_HANG_S=3
    )
    agent.wait_for_output("but the ranks are at work")
    working = cluster.wait_for_report(
        lambda report: report.goodput and report.goodput.seconds["side_work"] > 8
    )
    checked = ft_profile("jobs", cluster.profile, "--check")
    cluster.release("hang")
    calm = "Stall" not in agent.output
    agent.wait_for_output("Stall: no step")

    assert (working.job.lost_s, working.job.failures_by_category) == (0, {})
    assert (working.nodes[0].state, checked.returncode, calm) == ("running", 0, True)
    assert any("after the last step that we saw" in text for text in working.warnings)
    hung = cluster.wait_for_report(lambda report: report.cycles[-1].cause)
    assert hung.cycles[-1].cause.type == "hang"
    assert hung.cycles[-1].started_at > working.job.started_at + working.job.wall_s - 3


def test_steps_that_a_scaler_skips_are_steps_and_are_told(cluster):
    _, report = run(cluster, "skipped_steps")

    assert report.job.step == 30
    assert any("last 18 steps of an attempt, from step 13 on" in text for text in report.warnings)


@pytest.mark.parametrize("name", ["replayed_steps", "emptied_groups"])
def test_twenty_steps_count_as_twenty(cluster, name):
    agent, report = run(cluster, name)

    assert (agent.process.returncode, report.job.step) == (0, 20)


def test_many_short_evaluations_take_their_own_time(cluster):
    agent, report = run(cluster, "short_evaluations")

    spent = float(re.search(r"EVALUATED (\S+)", agent.output)[1])
    assert 0.5 * spent < report.goodput.seconds["side_work"] <= spent


@pytest.mark.parametrize("counter", ["optimizer", "scheduler"])
def test_a_restored_count_gives_the_step_resumed_from_in_any_format(cluster, counter):
    _, report = run(cluster, "saved_through_a_buffer", counter, restarts=1)

    assert (report.goodput.redone_steps, report.goodput.estimated) == (15, False)
    assert (report.cycles[1].resumed_from, report.job.step) == (10, 30)


def test_where_nothing_shows_the_resume_no_step_is_called_redone(cluster):
    agent, report = run(cluster, "saved_through_a_buffer", "nothing", restarts=1)

    goodput, job = report.goodput, report.job
    assert (goodput.redone_steps, goodput.redone_steps_at_most) == (None, 25)
    assert (report.cycles[1].resumed_from, job.step, job.lost_is_lower_bound) == (None, None, True)
    assert "1 restart, at least" in agent.output


def test_a_checkpoint_that_a_kill_damaged_is_linked_to_it_and_the_one_before_is_named(cluster):
    _, report = run(cluster, "killed_while_saving", restarts=2)

    text = report.job.verdict.why
    assert f"{cluster.state}/20.pt cannot be read, because a failure left it" in text
    assert f"resume from {cluster.state}/10.pt (step 10)" in text
    assert report.job.verdict.action == "stop"
    assert "damaged_checkpoint" in [advice.id for advice in report.advice]


@pytest.mark.heavy
def test_a_job_whose_ranks_start_at_their_own_pace_is_starting(cluster):
    cluster.start(UNLISTED, "slow_to_start", cluster.state, restarts=0)

    report = cluster.wait_for_report(lambda report: report.job.wall_s > 25)

    assert (report.job.failures_by_category, len(report.cycles)) == ({}, 1)
