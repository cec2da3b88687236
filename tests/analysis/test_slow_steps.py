"""Stragglers, imbalance, missing data and drops in pace, on a fake clock."""

import random
from dataclasses import replace
from types import SimpleNamespace

import pytest
from pytest import approx

from ft_profiling.analysis.advice.slow_steps import slow_input
from ft_profiling.analysis.signatures import category_of
from ft_profiling.journal.writer import as_lines
from ft_profiling.model.history import Failure
from ft_profiling.model.report import Cause
from ft_profiling.render import text
from tests.analysis.splits import FIRST_STEP_AT, Spent, Worker, records_of, report_on

STEPS = 202  # of which the first two are not split


def job(spent, ranks=4, steps=STEPS):
    return [{rank: spent(step, rank) for rank in range(ranks)} for step in range(steps)]


def found(report):
    return [(it.kind, it.reason, it.ranks, it.origin) for it in report.slowdowns]


def advice(report):
    return {it.id: it.saves_s for it in report.advice}


@pytest.mark.parametrize(
    ("extra", "reason", "cure"),
    [
        (Spent(1.3), "compute", "slow_rank"),
        (Spent(1, data=0.3), "data", "slow_input"),
        (Spent(1, gc=0.3), "gc", "garbage_collection"),
    ],
)
@pytest.mark.parametrize(("ranks", "per_node"), [(2, 2), (2, 1), (8, 2)])
def test_a_straggler_costs_what_it_is_behind_the_median_rank(extra, reason, cure, ranks, per_node):
    steps = job(lambda step, rank: extra if rank == 1 else Spent(1), ranks)
    report = report_on(steps, per_node, skew=0.4)

    [slowdown] = report.slowdowns
    assert found(report) == [("straggler", reason, [1], None)]
    assert (slowdown.node, slowdown.certain, slowdown.started_at) == (
        f"n{1 // per_node}",
        True,
        None,
    )
    assert slowdown.seconds == report.goodput.seconds["slow"] == approx(200 * 0.3, abs=0.4)
    assert slowdown.step_share == approx(0.3 / 1.3, abs=1e-3)
    assert advice(report) == {cure: slowdown.seconds}
    assert sum(report.goodput.seconds.values()) == approx(report.job.wall_s)
    assert report.job.lost_s == 0


def test_a_whole_node_is_left_out_and_a_whole_stage_is_not():
    steps = job(lambda step, rank: Spent(1.2 if rank >= 6 else 1), ranks=8)
    node = report_on(steps, per_node=2)
    stage = report_on(steps, per_node=2, stages=[0, 0, 1, 1, 2, 2, 3, 3])
    perhaps_a_stage = report_on(steps, per_node=2, stages=[-1] * 8)

    assert found(node) == [("straggler", "compute", [6, 7], "node")]
    assert "--exclude=n3" in node.advice[0].text
    assert found(stage) == [("straggler", "compute", [6, 7], "stage")]
    assert advice(stage) == {"uneven_stages": approx(200 * 0.15, abs=0.1)}
    assert list(advice(perhaps_a_stage)) == ["slow_rank"]


@pytest.mark.parametrize("since", [60, 333, 700])
def test_a_straggler_that_begins_in_mid_job_is_dated(since):
    steps = job(lambda step, rank: Spent(1.25 if rank == 2 and step >= since else 1), steps=1100)
    report = report_on(steps, per_node=1)

    assert found(report) == [("straggler", "compute", [2], None)]
    assert report.slowdowns[0].started_at == approx(FIRST_STEP_AT + since, abs=0.05 * since)
    assert report.slowdowns[0].seconds == approx(0.25 * (1100 - since), rel=0.01)
    assert " on" in text.render(report)


@pytest.mark.parametrize("stays", [1, 10])
@pytest.mark.parametrize(("ranks", "per_node"), [(2, 2), (4, 1), (16, 4)])
@pytest.mark.parametrize(("extra", "reason"), [(Spent(1.3), "compute"), (Spent(1, gc=0.3), "gc")])
def test_a_delay_that_wanders_names_nobody(extra, reason, ranks, per_node, stays):
    def spent(step, rank):
        return extra if random.Random(step // stays).randrange(ranks) == rank else Spent(1)

    report = report_on(job(spent, ranks, 402), per_node)

    assert found(report) == [("imbalance", reason, [], None)]
    assert report.goodput.seconds["slow"] == approx(400 * 0.3, rel=0.02)


@pytest.mark.parametrize("known", [True, False])
def test_of_a_late_stage_amid_uneven_work_no_few_ranks_are_picked_out(known):
    chance = random.Random(1)
    steps = job(lambda step, rank: Spent(4 + 2 * (rank >= 16) + chance.expovariate(2)), 32, 60)
    report = report_on(steps, 8, stages=[rank // 16 if known else -1 for rank in range(32)])

    assert sorted(found(report)) == [
        ("imbalance", "compute", [], None),
        ("straggler", "compute", list(range(16, 32)), "stage" if known else None),
    ]


def test_among_many_ranks_whose_pace_drifts_only_the_straggler_is_named():
    def spent(step, rank):
        drift = random.Random(1000 * (step // 6) + rank).gauss(1, 0.04)
        return Spent(60 * drift * (1.3 if rank == 59 else 1))

    report = report_on(job(spent, 128, 360), per_node=8)

    assert [it.ranks for it in report.slowdowns if it.kind == "straggler"] == [[59]]


def test_a_straggler_and_missing_data_add_up():
    report = report_on(job(lambda step, rank: Spent(1.2 if rank == 3 else 1, data=0.5)))

    assert found(report) == [("input", "data", [], None), ("straggler", "compute", [3], None)]
    assert [it.seconds for it in report.slowdowns] == approx([100, 40], abs=0.1)


def test_two_ranks_that_are_late_together_cost_what_the_later_does():
    late = {1: Spent(1.4), 2: Spent(1, data=0.2)}
    report = report_on(job(lambda step, rank: late.get(rank, Spent(1)), ranks=8))

    assert [it.ranks for it in report.slowdowns] == [[1], [2]]
    assert report.goodput.seconds["slow"] == approx(80, abs=0.1)


def test_a_node_that_waits_for_its_cpus_needs_more_and_is_not_left_out():
    one = report_on(job(lambda step, rank: Spent(1, starved=0.3 * (rank >= 2))), per_node=2)
    all_alike = report_on(job(lambda step, rank: Spent(1, starved=0.3)), per_node=2)

    assert found(one) == [("straggler", "compute", [2, 3], "cpu")]
    assert advice(one) == {"cpu_starvation": approx(60, abs=0.1)}
    assert (found(all_alike), advice(all_alike)) == ([], {"cpu_starvation": None})


def test_nothing_timed_on_a_device_is_certain():
    report = report_on(job(lambda step, rank: Spent(1.3 if rank else 1), 2), on_device=(0, 1))

    assert [(it.ranks, it.certain) for it in report.slowdowns] == [([1], False)]


@pytest.mark.parametrize("clocks", [{"untimed": True}, {"on_device": (0, 1)}, {"on_device": (3,)}])
def test_without_one_device_clock_on_all_ranks_nobody_is_a_straggler(clocks):
    report = report_on(job(lambda step, rank: Spent(1.3 if rank == 3 else 1)), 2, **clocks)

    assert (report.slowdowns, report.advice, report.goodput.seconds["slow"]) == ([], [], 0)
    assert ["Stragglers" in text for text in report.warnings] == [True]


@pytest.mark.parametrize(
    ("extra", "kind", "reason", "cure"),
    [
        (Spent(0.7, data=0.3), "input", "data", "slow_input"),
        (Spent(0.7, gc=0.3), "imbalance", "gc", "garbage_collection"),
    ],
)
def test_what_a_host_waited_is_the_most_that_its_accelerator_lost(extra, kind, reason, cure):
    report = report_on(job(lambda step, rank: extra if rank == 1 else Spent(1)), 2, untimed=True)

    [slowdown] = report.slowdowns
    assert (found(report), advice(report)) == ([(kind, reason, [1], None)], {cure: None})
    assert (slowdown.at_most, slowdown.step_share, slowdown.seconds) == (True, 0.3, approx(60))
    assert report.goodput.seconds["slow"] == 0
    assert "(at most 1m in all)" in " ".join(text.render(report).split())


@pytest.mark.parametrize(
    ("message", "advised"),
    [
        ("KeyError: 'a'", True),
        ("RuntimeError: DataLoader worker (pid 5) is killed by signal: Aborted.", False),
        ("MemoryError", False),
    ],
)
def test_more_loader_workers_are_not_advised_where_they_could_do_harm(message, advised):
    report = report_on(job(lambda step, rank: Spent(1, data=0.3)))
    cause = Cause(type="exception", message=message)
    cause = replace(cause, category=category_of(Failure("exception", 0.0, message=message)))

    assert bool(slow_input(SimpleNamespace(report=report, failures=[(None, cause)]))) == advised


def test_a_host_without_a_cpu_and_a_drop_in_pace_are_told_of_an_untimed_accelerator():
    starved = job(lambda step, rank: Spent(0.7, starved=0.3) if rank == 2 else Spent(1))
    slower = job(lambda step, rank: Spent(1.2 if step > 100 else 1))

    [said] = report_on(starved, untimed=True).advice
    assert (said.id, said.saves_s, said.text[:6]) == ("cpu_starvation", None, "Rank 2")
    assert found(report_on(slower, untimed=True)) == [("pace", None, [], None)]


def test_a_stall_is_not_also_slow():
    report = report_on(job(lambda step, rank: Spent(21 if (step, rank) == (99, 1) else 1)))

    assert (report.goodput.seconds["stalled"], report.goodput.seconds["slow"]) == (20, 0)


@pytest.mark.parametrize("seed", range(10))
def test_steps_that_vary_for_all_ranks_alike_are_no_finding(seed):
    chance = random.Random(seed)
    shared = [chance.lognormvariate(0, 0.3) for _ in range(STEPS)]
    steps = job(lambda step, rank: Spent(shared[step] * chance.gauss(1, 0.02)), ranks=8)

    assert report_on(steps, per_node=2).slowdowns == []


@pytest.mark.parametrize(("factor", "reported"), [(1.03, False), (1.05, True), (2.0, True)])
def test_a_lasting_drop_in_pace_has_its_start_and_no_share(factor, reported):
    chance = random.Random(0)
    steps = job(
        lambda step, rank: Spent(chance.gauss(1, 0.01) * (factor if step >= 130 else 1)), 1, 400
    )
    report = report_on(steps)

    assert found(report) == [("pace", None, [], None)] * reported
    assert report.goodput.seconds["slow"] == 0
    for drop in report.slowdowns:
        assert drop.started_at == approx(FIRST_STEP_AT + 130, abs=2)
        assert drop.seconds == approx(270 * (factor - 1), rel=0.1)


def test_a_drop_that_eases_but_does_not_end_is_still_a_drop():
    steps = job(lambda step, rank: Spent((1, 1.16, 1.16, 1.09)[step // 100]), 1, 400)

    assert [it.started_at for it in report_on(steps).slowdowns] == [FIRST_STEP_AT + 100]


def test_a_day_of_splits_of_8_ranks_stays_within_its_part_of_2_mb():
    chance = random.Random(0)
    steps = job(lambda step, rank: Spent(*(chance.uniform(1, 2) for _ in range(3))), 8, 14_400)
    workers = [Worker(10_000 + rank, 1_800_000_000.123, stage=10) for rank in range(8)]
    steps = [dict(enumerate(ranks.values(), 10_000)) for ranks in steps]
    written, _ = records_of(steps, [6.0] * len(steps), workers)

    assert len(as_lines([it for it in written if hasattr(it, "samples")])) < 350_000
