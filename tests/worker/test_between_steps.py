"""Pauses, checkpoints and steps that are hard to count, in real workers."""

import pytest
from pytest import approx

from benchmarks import frameworks
from tests.cluster import OLD_TORCH, PROGRAMS, SLACK_S

ONCE = {"workers": 1, "restarts": 0}


def run(cluster, name, **options):
    agent = cluster.run(PROGRAMS / "pauses.py", name, cluster.state, **options)
    return agent, cluster.report()


def test_each_pause_has_its_reason_rank_and_place(cluster):
    agent, report = run(cluster, "every_kind", restarts=0)

    found = {it.reason: it for it in reversed(report.slowdowns)}
    for reason, kind, ranks in [
        ("data", "stall", [1]),
        ("evaluation", "side_work", []),
        ("sampling", "side_work", [0]),
        ("gc", "stall", [1]),
        ("stopped", "stall", [1]),
        ("compile", "stall", [0]),
    ]:
        seconds = max(fact["seconds"] for fact in cluster.truth(reason))
        assert (found[reason].kind, found[reason].ranks) == (kind, ranks), reason
        assert found[reason].seconds == approx(seconds, abs=2 * SLACK_S), reason
    assert found["data"].where.startswith("pauses.py:")
    assert found["data"].where.endswith(" in read_shard")
    assert (found["evaluation"].certain, found["sampling"].certain) == (False, True)
    assert (found["evaluation"].count, "training" in found) == (None, False)
    assert report.job.lost_s == report.goodput.seconds["stalled"]
    assert "\nSlow  " in agent.output


def test_redone_steps_are_exact_whichever_checkpoint_is_loaded(cluster):
    _, report = run(cluster, "forgetful", workers=1)

    assert (report.goodput.redone_steps, report.goodput.estimated) == (25 + 14 + 4, False)
    assert "checkpoint_not_loaded" in [advice.id for advice in report.advice]
    assert [cycle.resumed_from for cycle in report.cycles] == [None, 20, 10, 0]
    assert [cycle.cause.step for cycle in report.cycles[1:]] == [25, 34, 14]
    assert report.job.checkpoint.path == str(cluster.state / "30.pt")


def test_an_async_save_counts_once_it_is_whole_and_so_does_the_wait_for_it(cluster):
    _, report = run(cluster, "dies_in_an_async_save", **ONCE)

    saving = sum(fact["seconds"] for fact in cluster.truth("save"))
    assert report.goodput.seconds["checkpoint"] == approx(saving, abs=SLACK_S)
    assert (saving > 2, report.goodput.redone_steps) == (True, 15)


def test_steps_are_counted_after_a_trial_by_group_and_on_another_thread(cluster):
    _, report = run(cluster, "hard_to_count", **ONCE)

    assert (report.nodes[0].step, report.goodput.redone_steps) == (12, 3)
    assert report.cycles[0].phases_s["initialization"] > 1.2
    assert not any("another optimizer" in text for text in report.warnings)


def test_counting_that_moves_to_another_optimizer_goes_on_and_says_so(cluster):
    _, report = run(cluster, "two_stages", **ONCE)

    assert report.nodes[0].step == 20
    assert any("After step 10, another optimizer" in text for text in report.warnings)


@pytest.mark.skipif(OLD_TORCH, reason="its full graphs take no such call, profiled or not")
def test_eval_inside_a_full_graph_still_compiles(cluster):
    assert run(cluster, "frozen_inside_a_graph", **ONCE)[0].process.returncode == 0


def test_timing_the_collector_swallows_no_interrupt(cluster):
    assert "interrupted among" in run(cluster, "interrupted_in_a_collection", **ONCE)[0].output


@pytest.mark.heavy
@pytest.mark.parametrize("name", frameworks.NEEDS)
def test_unedited_frameworks_account_for_their_time(name):
    report, truth, redone_steps = frameworks.measure(name)

    assert (report.goodput.redone_steps, report.goodput.estimated) == (redone_steps, False)
    for share in ("checkpoint", "side_work"):
        assert report.goodput.seconds[share] == approx(truth[share], abs=3 * SLACK_S)
    restart = report.cycles[1]
    assert restart.initialization_s["other"] < 0.05 * restart.phases_s["initialization"]
    assert any((it.reason, it.ranks) == ("data", [1]) for it in report.slowdowns)
