"""Stalls and side work, exactly, on a fake clock."""

import random
from itertools import accumulate

import pytest
from msgspec import to_builtins
from pytest import approx

from ft_profiling.analysis.time.pause_causes import ANOTHER_PROCESS as CALL
from ft_profiling.recording.step_log import StepLog
from ft_profiling.render.text import render
from tests.analysis.test_goodput import STARTED, save, shares, steps
from tests.replay import Node, play, report_of


def trained(folder, durations):
    node = Node(folder).start(0, 0, 0)
    for number, node.now in enumerate(accumulate(durations)):
        node.profiler.record_step(number)
    node.close(node.now)
    return report_of(folder)


def timed(*times, first=1, rank=0):
    numbers = list(range(first, first + len(times)))
    facts = {"rank": rank, "source": "script", "numbered": True, "numbers": numbers}
    return times[-1], "steps", {**facts, "times": list(times)}


def side_work(start, end, name="evaluation", ranks=(0,), **more):
    return end, "side_work", {"start": start, "name": name, "ranks": list(ranks), **more}


def end(at, outcome="succeeded"):
    return at, "end", {"outcome": outcome}


def found(report):
    return [(it.kind, it.reason, it.ranks, it.count, it.seconds) for it in report.slowdowns]


@pytest.mark.parametrize(
    "durations", [[1, 1, 21, 1], [1, 1, 1, 21], [1, 21, 1, 1], [0.1] * 30 + [20.1] + [0.1] * 9]
)
def test_only_the_excess_of_a_long_step_is_stalled_and_lost(tmp_path, durations):
    report = trained(tmp_path, durations)

    assert shares(report) == approx({"productive": 4, "stalled": 20})
    assert (report.job.lost_s, report.job.step_s) == approx((20, min(durations)), abs=1e-5)
    assert found(report) == [("stall", None, [], 1, approx(20))]


def test_a_short_pause_late_in_a_long_job_is_still_seen(tmp_path):
    report = trained(tmp_path, [0.125] * 30_000 + [1.125] + [0.125] * 999)

    assert shares(report) == {"productive": 3875, "stalled": 1}
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 100_000


@pytest.mark.parametrize("count", [20, 200, 4000])
@pytest.mark.parametrize("sigma", [0.05, 0.25, 0.5])
def test_steps_that_vary_by_nature_hold_no_stalls(tmp_path, sigma, count):
    chance = random.Random(count)
    report = trained(tmp_path, [2 * chance.lognormvariate(0, sigma) for _ in range(count)])

    assert report.goodput.seconds["stalled"] < 0.01 * report.job.wall_s


@pytest.mark.parametrize(
    "durations",
    [
        [1] * 100 + [2] * 100 + [8] * 100,
        [1] * 100 + [4] * 5,
        [1 + index / 50 for index in range(300)],
        [8] * 50 + [1] * 50,
        [1, 1, 3] * 100,
    ],
)
def test_a_batch_size_that_changes_is_no_stall(tmp_path, durations):
    assert trained(tmp_path, durations).goodput.seconds["stalled"] == 0


@pytest.mark.parametrize("every", [2, 3, 4])
def test_a_wait_is_never_productive_however_often_it_comes(tmp_path, every):
    report = trained(tmp_path, [0.02 + 0.7 * (step % every == 1) for step in range(120)])

    assert report.goodput.seconds["stalled"] == approx(0.7 * 120 / every, abs=1e-3)


def test_steps_that_become_very_much_longer_still_have_a_summary(tmp_path):
    report = trained(tmp_path, [1e-5] * 500 + [2] * 200)

    assert "steps take" in render(report)


def measured(plan):
    """A real agent's records of steps, each given as its seconds and those of computing."""
    written, now = [], 0.0
    log = StepLog(written.append)
    log.restart(0, "optimizer", leads=True)
    for number, (seconds, busy_s) in enumerate(plan, 1):
        log.add(number, now := now + seconds, busy_s=busy_s if seconds >= 0.4 else None)
    log.flush()
    records = [(fields.pop("t"), fields.pop("k"), fields) for fields in to_builtins(written)]
    return play([STARTED, *records, end(now)])


SHORT, ROLLOUT, WAIT = (0.125, 0.125), (4.125, 4.125), (4.125, 0.125)


@pytest.mark.parametrize("rounds", [2, 20, 3000])
@pytest.mark.parametrize("burst", [2, 8, 40])
def test_computing_that_recurs_is_training(burst, rounds):
    report = measured([SHORT] * 20 + [ROLLOUT, *[SHORT] * burst] * rounds)

    assert (report.job.lost_s, report.goodput.ratio) == (0, 1)


def test_computing_that_counts_as_training_may_have_been_evaluation():
    report = measured([SHORT] * 20 + [ROLLOUT, *[SHORT] * 8] * 5)

    assert any("At least 20s of computing between steps" in text for text in report.warnings)


def test_a_wait_in_a_rollout_is_a_stall_and_the_rollout_is_not():
    one_round = [ROLLOUT, *[SHORT] * 8]
    report = measured([SHORT, *one_round * 5, (14.125, 4.125), *[SHORT] * 8, *one_round * 5])

    assert found(report) == [("stall", None, [], 1, 10)]


def test_computing_that_comes_once_is_side_work():
    report = measured([*[SHORT] * 30, ROLLOUT, *[SHORT] * 30, WAIT, *[SHORT] * 30])

    assert found(report) == [("side_work", "computing", [], None, 4), ("stall", None, [], 1, 4)]


def test_the_one_rollout_long_enough_for_a_pause_is_not_called_the_only_one():
    brief = [*[SHORT] * 9, (0.375, 0.375)]
    report = measured([*brief * 3, ROLLOUT, *brief * 3])

    assert [(it.certain, it.count) for it in report.slowdowns] == [(False, None)]
    assert "computing between steps (about 4s in all)" in render(report, details=True)


@pytest.mark.parametrize(
    ("file", "seen", "expected"),
    [
        ("socket.py", 4, [("side_work", CALL, [], None, 24), ("stall", None, [], 1, 16)]),
        ("socket.py", 2, [("stall", None, [], 4, 32), ("stall", CALL, [], 2, 8)]),
        ("threading.py", 4, [("stall", None, [], 2, 24), ("stall", None, [], 4, 16)]),
    ],
    ids=["a rollout server", "too few to recur", "a lock"],
)
def test_calls_to_another_process_that_recur_are_neither_training_nor_lost(file, seen, expected):
    """The agent looked into the first few of six pauses, and the last is five times as long."""
    pauses = [4] * 5 + [20]
    times = list(accumulate(took for pause in pauses for took in [0.125] * 30 + [pause + 0.125]))
    stack = (
        f'  File "/job/train.py", line 5, in main\n  File "/lib/python3.11/{file}", line 1, in f'
    )
    look = {"reported": False, "ranks": [{"rank": 0, "stack": 0}], "stacks": [stack]}
    looks = [(since + 2, "stall", {"since": since, **look}) for since in times[29::31][:seen]]

    assert found(play([STARTED, timed(*times), *looks, end(times[-1])])) == expected


def test_waits_are_still_counted_once_the_journal_keeps_few_steps():
    report = measured([SHORT] * 20 + [(0.875, 0.125), SHORT, SHORT] * 4000)

    assert found(report) == [("stall", None, [], approx(4000, abs=5), approx(3000, abs=4))]


def test_a_stall_stands_out_from_steps_that_vary(tmp_path):
    chance = random.Random(1)
    durations = [chance.lognormvariate(0, 0.5) + 60 * (index == 150) for index in range(300)]

    assert trained(tmp_path, durations).goodput.seconds["stalled"] == approx(60, abs=2)


@pytest.mark.parametrize("evaluated_until", [13, 14], ids=["until train()", "until the next step"])
def test_an_evaluation_is_side_work_and_not_lost(evaluated_until):
    report = play([STARTED, timed(1, 2, 3, 14, 15), side_work(3, evaluated_until), end(15)])

    assert shares(report) == {"productive": 5, "side_work": 10}
    assert (report.job.lost_s, found(report)) == (0, [("side_work", "evaluation", [], 1, 10)])


def test_what_may_be_redone_holds_the_work_between_the_steps():
    failed = 15, "end", {"outcome": "failed"}
    stepped = steps([1, 2, 3], 1, "optimizer"), steps([4, 5], 14, "optimizer")
    report = play([STARTED, stepped[0], side_work(3, 13, "evaluation"), stepped[1], failed])

    assert (report.goodput.seconds["productive"], report.goodput.maybe_redone_s) == (5, 15)


def test_eval_mode_gives_an_estimate_with_no_count_and_leaves_the_rest_firm():
    report = play([STARTED, timed(1, 2, 3, 14, 15), side_work(3, 13, "eval mode"), end(15)])

    told = " ".join(render(report, details=True).split())
    assert found(report) == [("side_work", "evaluation", [], None, 10)]
    assert (report.slowdowns[0].certain, report.goodput.guessed_s) == (False, 10)
    assert "about 33%: evaluation and other work about 10s, training about 5s" in told
    assert "taken for evaluation (about 10s in all)" in told
    assert "no failure in 15s" in told
    assert "last step 5, median step 1s" in told


def test_what_the_trainer_or_the_script_says_goes_before_a_longer_sign():
    both = side_work(3, 13, "eval mode"), side_work(3, 5)
    report = play([STARTED, timed(1, 2, 3, 14, 15), *both, end(15)])

    assert [(it.certain, it.seconds) for it in report.slowdowns] == [(False, 8), (True, 2)]


@pytest.mark.parametrize(("told", "goodput"), [(False, "about 100%"), (True, "90%")])
def test_long_steps_may_hold_an_evaluation_unless_we_are_told_of_those(told, goodput):
    times = list(accumulate(([0.01] * 9 + [0.31]) * 10 + [0.01] * 5))
    last = [side_work(times[-1], times[-1] + 0.46)] * told
    report = play([STARTED, timed(*times), *last, end(times[-1] + 0.45 * told)])

    assert f"Goodput  {goodput}: training" in render(report)


def test_a_sum_of_evaluations_has_no_count():
    report = play([STARTED, timed(1, 2, 3, 9, 10, 16, 17), side_work(5, 15, since=3), end(17)])

    assert found(report) == [("side_work", "evaluation", [], None, 10)]


def test_an_evaluation_after_the_last_step_counts_and_a_save_inside_it_is_a_save():
    report = play([STARTED, timed(1, 2, 3), save(5, 7), side_work(3, 13), end(13)])

    assert shares(report) == {"productive": 3, "side_work": 8, "checkpoint": 2}


def test_side_work_counts_only_where_it_lengthens_a_step():
    first = [STARTED, timed(1, 2, 3, 4, 5), end(5)]
    second = [STARTED, timed(1, 2, 3, 4, 5, rank=1), side_work(2.1, 2.9, "log", [1]), end(5)]

    assert shares(play(first, second)) == {"productive": 5}


def test_a_stall_beside_side_work_is_still_a_stall():
    report = play([STARTED, timed(1, 2, 3, 4, 35, 36), side_work(4, 14, "eval"), end(36)])

    assert shares(report) == {"productive": 6, "side_work": 10, "stalled": 20}


def test_the_scripts_name_for_an_evaluation_is_used_and_its_ranks_are_named():
    joined = (0, "rendezvous_completed", {"world_size": 2})
    both = side_work(3.1, 13), side_work(3, 13, "validate")
    [slowdown] = play([joined, STARTED, timed(1, 2, 3, 14), *both, end(14)]).slowdowns

    assert (slowdown.reason, slowdown.ranks, slowdown.node) == ("validate", [0], "n0")


@pytest.mark.parametrize(("evaluated_after", "side", "redone"), [(3, 10, 2), (4, 0, 12)])
def test_an_evaluation_is_redone_only_with_the_steps_around_it(evaluated_after, side, redone):
    """The checkpoint holds step 3."""
    times = [at + 10 * (at > evaluated_after) for at in (1, 2, 3, 4, 5)]
    failure = [(15, "failure_detected", {}), (15, "worker_terminated", {})]
    again = [(15, "worker_start_completed", {}), steps([4, 5], 16), end(17)]
    evaluation = side_work(evaluated_after, evaluated_after + 10)
    seconds = play([STARTED, timed(*times), evaluation, *failure, *again]).goodput.seconds

    assert (seconds["productive"], seconds["side_work"], seconds["redone"]) == (5, side, redone)


@pytest.mark.parametrize(("kind", "share"), [("save", "checkpoint"), ("side_work", "side_work")])
def test_records_that_were_joined_to_save_room_do_not_turn_into_stalls(kind, share):
    times = list(accumulate(1 + 5 * (index % 10 == 9) for index in range(60)))
    at, _, fields = save(60, 90) if kind == "save" else side_work(60, 90)

    report = play([STARTED, timed(*times), (at, kind, {**fields, "since": 9}), end(90)])
    assert shares(report) == {"productive": 60, share: 30}


def test_a_long_collection_explains_a_stall():
    joined = (0, "rendezvous_completed", {"world_size": 2})
    collected = (9.2, "collection", {"seconds": 4.9, "ranks": [1]})

    report = play([joined, STARTED, timed(1, 2, 3, 9, 10), collected, end(10)])
    assert (found(report), report.slowdowns[0].node) == ([("stall", "gc", [1], 1, 5)], "n0")


@pytest.mark.parametrize(
    ("times", "noted_at", "seconds", "slowdowns"),
    [
        ((8.1, 8.2, 12.3), 8.3, 4.9, [("stall", "gc", [1], 1, 5), ("stall", None, [], 1, 4)]),
        ((4.1, 4.2, 5), 5.05, 0.7, [("stall", None, [], 1, 1), ("stall", "gc", [1], 1, 0.7)]),
        ((3.8, 3.9, 5), 4.7, 0.7, [("stall", None, [], 1, 1), ("stall", "gc", [1], 1, 0.7)]),
        ((3.2, 3.3, 8.4), 3.4, 4.9, [("stall", None, [], 1, 5)]),
    ],
    ids=["the next is as long", "one just before", "the next is short too", "it was in none"],
)
def test_a_collection_that_is_noted_late_explains_no_other_stall(
    times, noted_at, seconds, slowdowns
):
    joined = (0, "rendezvous_completed", {"world_size": 2})
    collected = (noted_at, "collection", {"seconds": seconds, "ranks": [1]})
    before, after = ([start + index / 10 for index in range(1, 31)] for start in (0, times[-1]))

    report = play([joined, STARTED, collected, timed(*before, *times, *after), end(after[-1])])
    assert found(report) == slowdowns


def test_time_in_the_queue_costs_no_devices_and_is_no_time_between_failures(tmp_path):
    two_days = 172_800
    first = Node(tmp_path).start(0, 0, 0, world_size=1000).steps(range(1, 101), 1, 1)
    first.fail(100, 110, failed_rank=3, exit_code=1).close(110, "failed")
    again = 110 + two_days
    second = Node(tmp_path, start=again).start(again, again, again, world_size=1000)
    second.steps(range(101, 201), again + 16.2, 1).close(again + 115.2)

    job = report_of(tmp_path).job
    assert (job.lost_s, job.device_hours_lost) == (two_days + 25.2, 7)
    assert job.mean_time_between_failures_s == 225.2
