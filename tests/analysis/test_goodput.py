"""Goodput, exactly, on a fake clock."""

import pytest

from ft_profiling.monitor.event_logs import SaveLog
from ft_profiling.monitor.probed_process import Event
from ft_profiling.render.text import render
from ft_profiling.worker import slot
from tests.replay import Node, play, report_of


def shares(report):
    return {name: spent for name, spent in report.goodput.seconds.items() if spent}


def two_attempts(folder, resumed_steps, failed_at=80):
    """Steps take 10 s. The first attempt completes steps 0 to 6, at 20 s to 80 s."""
    node = Node(folder).start(0, 1, 2).steps(range(7), 20, 10)
    node.fail(failed_at, failed_at + 1, failed_rank=0, exit_code=1).start(90, 91, 92)
    node.steps(resumed_steps, 120, 10).close(110 + 10 * len(resumed_steps))
    return report_of(folder)


def test_googles_worked_example(tmp_path):
    report = two_attempts(tmp_path, range(5, 14))

    assert (report.goodput.ratio, report.goodput.redone_steps) == (0.7, 2)
    assert shares(report) == {"productive": 140, "redone": 20, "startup": 10, "restart": 30}
    assert (report.job.lost_s, report.cycles[1].lost_s, report.goodput.estimated) == (50, 50, False)


def test_resuming_with_nothing_repeated(tmp_path):
    report = two_attempts(tmp_path, range(7, 16))

    assert shares(report) == {"productive": 160, "startup": 10, "restart": 30}
    assert report.goodput.redone_steps == 0


def test_resuming_from_step_zero(tmp_path):
    report = two_attempts(tmp_path, range(9))

    assert shares(report) == {"productive": 90, "redone": 70, "startup": 10, "restart": 30}
    assert report.goodput.redone_steps == 7


def test_the_part_of_a_step_that_was_cut_short_is_redone(tmp_path):
    report = two_attempts(tmp_path, range(7, 16), failed_at=84)

    assert shares(report) == {"productive": 160, "redone": 4, "startup": 10, "restart": 26}
    assert report.goodput.redone_steps == 0


def test_steps_redone_by_a_third_attempt_count(tmp_path):
    node = Node(tmp_path).start(0, 0, 0).steps(range(1, 11), 1, 1).fail(10, 10, exit_code=1)
    node.start(10, 10, 10).steps([6, 7], 11, 1).fail(12, 12, exit_code=1)
    node.start(12, 12, 12).steps(range(6, 13), 13, 1).close(19)

    report = report_of(tmp_path)
    assert (shares(report), report.goodput.redone_steps) == ({"productive": 12, "redone": 7}, 7)


def steps(numbers, first_at, source="script", rank=0):
    times = [first_at + index for index in range(len(numbers))]
    numbered = source == "script"
    return times[-1], "steps", {
        "rank": rank, "source": source, "numbered": numbered, "numbers": numbers, "times": times
    }  # fmt: skip


def save(start, end, by_lead=True, completed=True):
    return end, "save", {"start": start, "by_lead": by_lead, "completed": completed}


STARTED = (0, "worker_start_completed", {})


@pytest.mark.parametrize(
    ("source", "outcome", "redone"),
    [
        ("script", "failed", 2),
        ("optimizer", "failed", 2),
        ("script", "interrupted", 0),
        ("optimizer", "succeeded", 0),
    ],
)
def test_after_a_failure_never_resumed_from_the_last_checkpoint_decides(source, outcome, redone):
    before, after = steps([1, 2, 3], 1, source), steps([4, 5], 6, source)
    report = play(
        [STARTED, before, save(3, 5, completed=True), after, (7, "end", {"outcome": outcome})]
    )

    expected = {"productive": 5 - redone, "redone": redone, "checkpoint": 2}
    assert report.goodput.seconds == {**dict.fromkeys(report.goodput.seconds, 0), **expected}
    assert (report.goodput.redone_steps, report.goodput.estimated) == (redone, bool(redone))


def test_what_came_between_a_step_and_its_save_is_not_redone():
    before, after = steps([1, 2, 3], 1, "script"), steps([4, 5], 5.25, "script")
    report = play([STARTED, before, save(3.25, 4.25), after, (6.25, "end", {"outcome": "failed"})])

    assert (report.goodput.redone_steps, report.goodput.seconds["redone"]) == (2, 2)


def test_of_one_steps_files_the_last_large_one_is_the_checkpoint():
    files = ("/tmp/best", 101), ("/out/last", 100), ("/out/history", 1)
    log, written = SaveLog(by_lead=True), []
    for path, size in files:
        log.add(Event(2, 2, slot.SAVED, 2, size, "", path), 2, 0)
        written.append((2, "save", {**save(2, 2)[2], "size": size, "path": path}))
    report = play([STARTED, steps([1, 2], 1, "script"), *written])

    assert log.take(everything=True).path == report.job.checkpoint.path == "/out/last"


def test_the_best_weights_alone_are_nothing_to_resume_from():
    saves = [(at, "save", {**save(at, at)[2], "size": size}) for at, size in ((2, 300), (4, 100))]
    trained = steps([1, 2, 3, 4, 5], 1, "script")
    report = play([STARTED, trained, *saves, (5, "end", {"outcome": "failed"})])

    assert (report.goodput.redone_steps, report.job.checkpoint.step) == (3, 2)


def test_a_job_that_was_stopped_says_what_a_resume_will_redo():
    before, after = steps([1, 2, 3], 1, "script"), steps([4, 5], 6, "script")
    report = play([STARTED, before, save(3, 5), after, (7, "end", {"outcome": "interrupted"})])

    goodput = report.goodput
    assert (goodput.redone_steps, goodput.redone_steps_at_most, goodput.maybe_redone_s) == (0, 2, 2)
    assert "; 2 steps (about 2s) will be redone" in " ".join(render(report).split())


def test_where_no_save_was_seen_the_redone_steps_are_unknown_and_not_lost():
    before, after = steps([1, 2, 3], 1, "optimizer"), steps([4, 5], 6, "optimizer")
    report = play(
        [STARTED, before, save(3, 5, completed=False), after, (7, "end", {"outcome": "failed"})]
    )

    goodput = report.goodput
    assert (goodput.redone_steps, goodput.redone_steps_at_most) == (None, 5)
    assert (goodput.seconds["redone"], goodput.maybe_redone_s) == (0, 5)
    assert (report.job.lost_s, report.job.lost_is_lower_bound) == (0, True)
    assert any("Up to 5 steps" in text for text in report.warnings)


def test_a_save_on_several_ranks_counts_once():
    end = (10, "end", {"outcome": "succeeded"})
    first = [
        STARTED,
        steps([1, 2, 3], 1),
        save(3, 5),
        save(3, 6, by_lead=False),
        steps([4, 5, 6], 8),
        end,
    ]
    second = [STARTED, steps([1, 2, 3], 1, rank=8), save(3.5, 7), end]

    assert shares(play(first, second)) == {"productive": 6, "checkpoint": 4}


def test_numbers_that_go_back_are_only_counted(tmp_path):
    Node(tmp_path).start(0, 0, 0).steps([0, 1, 2, 0, 1, 2], 1, 1).close(6)

    report = report_of(tmp_path)
    assert (report.goodput.ratio, report.nodes[0].step) == (1, 5)


def test_thinned_steps_still_add_up_exactly(tmp_path):
    node = Node(tmp_path).start(0, 0, 0).steps(range(1, 20_001), 0.125, 0.125)
    node.fail(2500, 2500, exit_code=1).start(2500, 2500, 2500)
    node.steps(range(19_003, 20_001), 2500.125, 0.125).close(2624.75)

    report = report_of(tmp_path)
    assert shares(report) == {"productive": 2500, "redone": 124.75}
    assert report.goodput.redone_steps == 998
