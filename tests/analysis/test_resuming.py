"""Which steps were redone, by the checkpoints that were saved and loaded."""

import re

import pytest

from ft_profiling.render import log_lines
from ft_profiling.render.answer import answer_of
from ft_profiling.render.text import render
from ft_profiling.worker.saved_files import key_of
from tests.analysis.test_goodput import steps
from tests.analysis.test_pauses import end
from tests.replay import play


def attempt(began, count, saves=(), loads=None, and_more=False, fails=True, **saved):
    """Optimizer steps of 1 s. `saves` maps a step to its checkpoint's keys."""
    records = [(began, "worker_start_completed", {})]
    if loads is not None:
        records.append((began, "load", {"keys": loads, "and_more": and_more}))
    records.append(steps(list(range(1, count + 1)), began + 1, "optimizer"))
    for step, keys in dict(saves).items():
        facts = {"start": began + step, "by_lead": True, "completed": True, "for_torch": True}
        records.append((began + step, "save", {**facts, "step": step, "keys": keys, **saved}))
    at = began + count
    if not fails:
        return [*records, (at, "end", {"outcome": "succeeded"})]
    failure = (at, "failure", {"type": "exit", "at": at, "rank": 0, "exit_code": 1})
    return [*records, failure, (at, "failure_detected", {}), (at, "worker_terminated", {})]


def outcome(report):
    advice = {it.id: it.saves_s for it in report.advice}
    return (
        report.goodput.redone_steps,
        report.goodput.estimated,
        advice.get("checkpoint_not_loaded"),
    )


SAVES = {20: ["p20", "f20"], 40: ["p40", "f40"], 60: ["p60", "f60"]}


@pytest.mark.parametrize(
    ("loads", "expected"),
    [
        (["p60", "f60"], (14, False, None)),
        (["renamed", "f60"], (14, False, None)),
        (["p60", "touched"], (14, False, None)),
        (["p20", "f20"], (54, False, 40)),
        (["p60", "f20"], (54, False, 40)),
        (None, (74, False, 60)),
        (["a copy", "of it"], (14, True, None)),
    ],
)
def test_the_checkpoint_that_was_loaded_decides(loads, expected):
    report = play(attempt(0, 74, SAVES) + attempt(74, 10, loads=loads, fails=False))

    assert outcome(report) == expected
    assert report.goodput.seconds["redone"] == expected[0]


def guesses(report):
    """Whether the checkpoint is called one, and the time lost."""
    told = render(report)
    assert ("our guess" in render(report, details=True)) == (not report.job.checkpoint.certain)
    assert (", not certain)" in " ".join(told.split())) == (not report.job.checkpoint.certain)
    assert bool(re.search(r"restarts?, about", told)) == report.job.lost_is_estimate
    return not report.job.checkpoint.certain, report.job.lost_is_estimate


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        ({}, (False, False)),
        ({"guessed": True, "with_optimizer": True}, (True, False)),
        ({"guessed": True}, (True, True)),
    ],
    ids=["known", "one of several", "perhaps only weights"],
)
def test_a_guessed_checkpoint_is_called_one_and_so_is_what_rests_on_it(saved, expected):
    assert guesses(play([*attempt(0, 74, SAVES, **saved), end(74, "failed")])) == expected


@pytest.mark.parametrize(("loaded", "guessed"), [(SAVES[60], False), (["a copy"], True)])
def test_only_a_resume_that_we_saw_shows_that_weights_are_the_checkpoint(loaded, guessed):
    again = attempt(74, 25, {20: ["p80", "f80"]}, loaded, guessed=True)
    report = play([*attempt(0, 74, SAVES, guessed=True), *again, end(99, "failed")])

    assert guesses(report) == (guessed, guessed)


@pytest.mark.parametrize(("loaded", "guessed"), [("last.pt", False), ("other.pt", True)])
def test_only_a_resume_from_its_path_settles_which_of_several_it_is(loaded, guessed):
    saved = {"guessed": True, "with_optimizer": True, "path": "last.pt"}
    keys = [key_of("p", "last.pt"), key_of("p", "other.pt")]
    again = attempt(74, 25, {20: keys}, [key_of("p", loaded)], **saved)
    report = play([*attempt(0, 74, {60: keys}, **saved), *again, end(99, "failed")])

    assert guesses(report) == (guessed, False)


def test_loading_only_what_the_first_attempt_loaded_is_beginning_anew():
    pretrained = ["pbase", "fbase"]
    report = play(attempt(0, 74, SAVES, pretrained) + attempt(74, 9, (), pretrained, fails=False))

    assert outcome(report) == (74, False, 60)
    assert "began from the beginning" in report.advice[0].text


@pytest.mark.parametrize(("for_torch", "loads"), [(False, None), (True, [])])
def test_a_load_that_we_may_have_missed_leaves_an_estimate(for_torch, loads):
    second = attempt(74, 9, loads=loads, and_more=True, fails=False)

    assert outcome(play(attempt(0, 74, SAVES, for_torch=for_torch) + second)) == (14, True, None)


def test_a_third_attempt_may_go_back_to_the_firsts_checkpoint():
    second = attempt(74, 30, {20: ["p80", "f80"]}, ["f60"])
    report = play(attempt(0, 74, SAVES) + second + attempt(104, 5, loads=["f60"], fails=False))

    assert outcome(report) == (14 + 30, False, 20)


def test_a_later_but_smaller_file_is_no_checkpoint_that_was_passed_over():
    first = attempt(0, 74, {60: ["f60"]}, size=3000)
    best = {"start": 70, "by_lead": True, "completed": True, "step": 70, "size": 1000}
    first.insert(3, (70, "save", best))

    assert outcome(play(first + attempt(74, 9, loads=["f60"], fails=False))) == (14, False, None)


@pytest.mark.parametrize("keys", [["p60"], []], ids=["begun in the background", "cut short"])
def test_a_save_that_never_became_whole_does_not_count(keys):
    journal = attempt(0, 74, {40: ["f40"]})
    unfinished = {"start": 60, "by_lead": True, "completed": False, "step": 60, "keys": keys}
    journal.insert(3, (60, "save", unfinished))

    assert outcome(play([*journal, (74, "end", {"outcome": "failed"})])) == (34, True, None)


def test_a_checkpoint_needs_every_ranks_part():
    journal = attempt(0, 74, {40: ["f40"], 60: ["f60"]})
    journal.insert(4, (60, "save", {"start": 60, "by_lead": False, "completed": False, "step": 60}))

    assert outcome(play([*journal, (74, "end", {"outcome": "failed"})]))[0] == 34


def saved(step, path, **facts):
    whole = {"start": step, "by_lead": True, "completed": True, "step": step, "size": 100}
    return step, "save", {**whole, "path": path, **facts}


def checkpoint_after(*saves):
    trained = [(0, "worker_start_completed", {}), steps(list(range(1, 10)), 1, "optimizer")]
    found = play([*trained, *saves, (9, "end", {"outcome": "failed"})]).job.checkpoint
    return found and (found.step, found.path)


def test_the_ranks_shards_go_by_their_folder():
    shards = saved(2, "/out/2/0.pt"), saved(2, "/out/2/1.pt", by_lead=False)

    assert checkpoint_after(*shards) == (2, "/out/2")
    assert checkpoint_after(shards[0], saved(2, "/out/2/rng", by_lead=False, size=1))[1].endswith(
        "0.pt"
    )


def test_a_path_that_is_gone_is_not_named_until_it_is_saved_again():
    gone = 3, "save", {"start": 3, "by_lead": True, "completed": False, "gone": ["/tmp/a"]}

    assert checkpoint_after(saved(2, "/tmp/a"), gone) == (2, None)
    assert checkpoint_after(saved(2, "/tmp/a"), gone, saved(4, "/tmp/a")) == (4, "/tmp/a")


@pytest.mark.parametrize(("cut", "left"), [("/out/model.pt", None), ("/out/new.pt", (2, "/out"))])
def test_a_save_cut_short_destroys_the_checkpoint_whose_part_it_overwrote(cut, left):
    whole = saved(2, "/out", keys=[key_of("p", "/out/model.pt")])

    assert checkpoint_after(whole, saved(4, cut, completed=False)) == left


@pytest.mark.parametrize(
    ("draft", "whole"),
    [
        ("/out/draft.pt", "/out/last.pt"),
        ("/out/writing/model.pt", "/out/2"),
        ("/out/rank1.tmp", "/out"),
        ("/out/temp_model.pt", "/out"),
    ],
)
def test_a_save_cut_short_before_its_rename_destroys_nothing(draft, whole):
    renamed = saved(2, whole, keys=[key_of("p", draft)], vacated=[draft])

    assert checkpoint_after(renamed, saved(4, draft, completed=False)) == (2, whole)


@pytest.mark.parametrize(
    ("name", "path", "files"),
    [("/ck/{}-{}.pt", "/ck", ["/ck/4-0.pt", "/ck/4-1.pt"]), ("/ck/{}/{}.pt", "/ck/4", [])],
)
def test_shards_are_named_if_their_folder_holds_other_steps_too(name, path, files):
    saves = [saved(step, name.format(step, n), by_lead=not n) for step in (2, 4) for n in (0, 1)]
    first = attempt(0, 5)

    checkpoint = play([*first[:3], *saves, *first[3:]]).job.checkpoint
    assert (checkpoint.path, checkpoint.files) == (path, files)


def test_a_save_of_nan_is_passed_over_though_its_path_was_not_seen():
    assert checkpoint_after(saved(2, "/a"), saved(4, None, diverged=True)) == (2, "/a")


def resumed_by_count(first, loads, count):
    second = attempt(74, 9, loads=loads, fails=False)
    second[2][2]["resumed_at"] = count
    return outcome(play(first + second))


@pytest.mark.parametrize("count", [None, 60])
def test_best_weights_that_are_loaded_as_well_are_not_where_it_resumed(count):
    first = attempt(0, 74, {60: ["f60"]}, size=100, with_optimizer=True)
    first.insert(3, saved(70, "/best.pt", keys=["f70"]))

    assert resumed_by_count(first, ["f60", "f70"], count) == (14, False, None)


def test_a_cache_that_is_loaded_is_no_start_from_nothing_if_the_optimizer_counts_on():
    first = attempt(0, 74)
    first.insert(1, saved(0, "/cache.pt", keys=["fcache"]))

    assert resumed_by_count(first, ["fcache"], 60) == (14, False, None)


def never_stepped(began, length, names=("import_torch",)):
    at = began + length
    parts = {"rank": 0, "names": list(names), "times": [began, began + 1] * len(names)}
    return [
        (began, "worker_start_completed", {}),
        (at, "failure", {"type": "exception", "at": at, "rank": 0, "message": "KeyError: 'lr'"}),
        (at, "failure_detected", {}),
        (at + 1, "initialization", parts),
        (at + 1, "worker_terminated", {}),
    ]


@pytest.mark.parametrize("attempts", [1, 4])
def test_a_job_that_fails_before_its_first_step_lost_all_its_time(attempts):
    journal = [record for index in range(attempts) for record in never_stepped(10 * index, 9)]
    report = play([*journal, (10 * attempts, "end", {"outcome": "failed"})])

    assert (report.job.lost_s, report.job.lost_is_lower_bound) == (10 * attempts, False)
    assert sum(cycle.lost_s for cycle in report.cycles) == report.job.lost_s
    assert all((advice.saves_s or 0) <= report.job.lost_s for advice in report.advice)


def test_days_without_torch_and_without_a_step_were_probably_training():
    job = play([*never_stepped(0, 200_000, ()), (200_001, "end", {"outcome": "failed"})]).job

    assert (job.lost_s, job.lost_is_lower_bound) == (1, True)


def test_a_node_that_left_keeps_the_step_that_it_had_reached():
    first = attempt(0, 74, SAVES)
    report = play(first + attempt(74, 9, (), SAVES[60], fails=False), first[:2])

    assert [node.step for node in report.nodes] == [69, 74]


def test_a_failed_save_over_the_only_checkpoint_costs_all_steps_and_its_cause_stays():
    *trained, failure, detected, terminated = attempt(0, 45, {30: ["p", "f"]}, path="last.pt")
    trained[-1][2]["start"] = 29.5
    cut = {"start": 45, "by_lead": True, "completed": False, "step": 45, "path": "last.pt"}
    failure[2].update(type="exception", message="OSError: [Errno 122] Disk quota exceeded")
    loading = '  File "serialization.py", line 1, in load\n'
    unread = {"type": "exception", "rank": 0, "message": "PytorchStreamReader failed reading"}
    again = [(46, "worker_start_completed", {}), (47, "failure", {**unread, "traceback": loading})]
    report = play(
        [*trained, (45, "save", cut), failure, detected, terminated, *again, end(47, "failed")]
    )

    assert (report.job.checkpoint, report.goodput.redone_steps) == (None, 45)
    assert "Resume   None of its saves is known to be whole." in render(report)
    assert "look for a copy. For the earlier failure, check the storage" in report.job.verdict.why


@pytest.mark.parametrize("message", ["ValueError: loss is NaN", "KeyError: 1"])
def test_after_a_nan_the_checkpoint_is_named_with_a_doubt(message):
    records = attempt(0, 74, SAVES)
    records[-3][2].update(type="exception", message=message)

    resume = answer_of(play([*records, end(74, "failed")])).resume
    assert ("may already hold the NaN" in resume) == ("NaN" in message)


@pytest.mark.parametrize(
    ("later_path", "furthest"),
    [("/ck/20.pt", " Its furthest is /ck/60.pt (step 60)."), ("/ck/60.pt", "")],
)
def test_an_attempt_that_began_anew_is_told_before_the_next_launch(later_path, furthest):
    first = attempt(0, 74, {60: ["p60"]}, path="/ck/60.pt")

    report = play(first + attempt(74, 30, {20: ["p20"]}, path=later_path) + [end(104, "failed")])

    assert f"checkpoint: its last attempt did not.{furthest} Then launch" in report.job.verdict.why


@pytest.mark.parametrize(
    ("signal", "care"),
    [("SIGSEGV", "PYTHONFAULTHANDLER=1"), ("SIGXFSZ", "ulimit -f"), ("SIGABRT", "last output")],
)
def test_a_death_with_no_words_says_what_to_look_at(signal, care):
    crash = 9, "failure", {"type": "signal", "at": 9, "rank": 0, "signal": signal}

    report = play([*attempt(0, 9)[:2], crash, end(9, "failed")])

    assert care in report.job.verdict.why


@pytest.mark.parametrize(
    ("whole", "cut", "away"),
    [
        ("/out/checkpoint-2", "/out/checkpoint-4/optimizer.pt", "/out/checkpoint-4"),
        ("/out/2/0.pt", "/out/4/0.pt", "/out/4"),
        ("/out/2/shards", "/out/4/shards/0.pt", "/out/4"),
        ("/run-4/2.pt", "/run-4/4.pt", "/run-4/4.pt"),
        ("/out/last.pt", "/out/exports/4.pt", "/out/exports/4.pt"),
        (None, "/out/step_4/optimizer.pt", "/out/step_4"),
        (None, "/run-4/last.pt", "/run-4/last.pt"),
    ],
)
def test_all_of_a_checkpoint_that_was_cut_short_is_to_be_moved_away(whole, cut, away):
    saves = [saved(2, whole)] if whole else []
    *trained, failure, _, _ = attempt(0, 4)

    report = play([*trained, *saves, saved(4, cut, completed=False), failure, end(4, "failed")])

    assert f"The save of {away} was cut short" in report.job.verdict.why


def test_the_time_to_redo_is_that_of_those_steps_and_not_of_the_median():
    started, _, failure, *_ = attempt(0, 13)
    numbers, times = [1, 2, 3, 4, 5, 6, 7], [1, 2, 3, 7, 8, 9, 13]
    made = {**steps(numbers, 1, "optimizer")[2], "times": times}

    report = play([started, saved(1, "/1.pt"), (13, "steps", made), failure, end(13, "failed")])

    assert answer_of(report).resume.endswith("6 steps (about 12s) will be redone")


@pytest.mark.parametrize(("waited", "first"), [(30, "exit"), (3, "interrupted")])
def test_a_restart_that_hung_until_it_was_stopped_does_not_hide_the_failure(waited, first):
    at = 9 + waited
    joining = {"rank": 0, "names": ["process_group"], "times": [9, at]}
    stopped = {"type": "interrupted", "at": at, "signal": "SIGTERM"}
    again = (9, "worker_start_completed", {}), (at, "initialization", joining)

    report = play([*attempt(0, 9), *again, (at, "failure", stopped), end(at, "interrupted")])

    assert answer_of(report).findings[0].cause.type == first
    assert ("exited with code 1" in log_lines.verdict(report)) == (first == "exit")
    assert ("Its restart hung" in report.job.verdict.why) == (first == "exit")


def test_steps_that_an_interruption_left_unsaved_are_said_to_be_uncounted():
    stopped = 9, "failure", {"type": "interrupted", "at": 9, "signal": "SIGTERM"}

    report = play([*attempt(0, 9)[:2], saved(4, "/4.pt"), stopped, end(9, "interrupted")])

    assert report.goodput.redone_steps == 0
    assert answer_of(report).resume.endswith("will be redone, which is not yet counted as lost")


def test_what_it_resumed_from_is_not_offered_once_a_save_over_it_was_cut_short():
    started, made, failure, *_ = attempt(0, 9)
    resumed = 9, "steps", {**made[2], "resumed_at": 100}
    loaded = 0, "load", {"keys": ["p"], "path": "/last.pt"}
    cut = saved(9, "/last.pt", completed=False, start=8.5)

    def resume(*saves):
        return answer_of(play([started, loaded, resumed, *saves, failure, end(9, "failed")])).resume

    assert resume().endswith("At its start it read /last.pt")
    assert resume(cut) == "None of its saves is known to be whole."


def test_a_second_try_in_a_later_record_makes_a_cut_save_good():
    assert checkpoint_after(saved(2, "/a.pt", completed=False), saved(2, "/a.pt")) == (2, "/a.pt")
