"""The summary, as a tired reader takes it."""

import time
from dataclasses import replace

import pytest

from ft_profiling.analysis.signatures import recognise
from ft_profiling.model.quantities import duration
from ft_profiling.model.report import Advice, Cause, Checkpoint
from ft_profiling.render import figures, text
from ft_profiling.render.causes import error_line, reasons
from ft_profiling.system import notices
from tests.analysis.test_advice import attempt, death, end
from tests.render import jobs
from tests.replay import EPOCH, Node, play, report_of
from tests.sources import samples

TRACEBACK = """Traceback (most recent call last):
  File "/home/u/train.py", line 9, in <module>
    for batch in loader:
  File "/home/u/data.py", line 58, in read_shard
    return json.loads(line)
           ^^^^^^^^^^^^^^^^
"""


@pytest.fixture(autouse=True)
def in_utc(monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


def failing(folder, message="KeyError: 'label'", restarts=1):
    """Each attempt makes ten steps of 10 s, of which it keeps six."""
    node, at = Node(folder).start(0, 1, 2, world_size=2), 0
    for index in range(restarts + 1):
        node.steps(range(6 * index + 1, 6 * index + 11), at + 20, 10)
        said = message.format(index)
        node.fail(at + 111, at + 113, at + 110, failed_rank=1, message=said, traceback=TRACEBACK)
        at += 120
        if index < restarts:
            node.start(at - 7, at + 1, at + 2, world_size=2)
    node.close(at - 7, "failed")
    return report_of(folder)


def healthy(folder):
    Node(folder).start(0, 1, 2, world_size=2).steps(range(1, 101), 20, 10).close(1010)
    return report_of(folder)


def test_the_answer_comes_first(tmp_path):
    report = failing(tmp_path)
    saved = Checkpoint(step=12, path="/ckpt/step-12", saved_at=EPOCH + 190)
    report = replace(report, job=replace(report.job, checkpoint=saved, entrypoint="train.py"))

    assert (
        text.render(replace(report, warnings=[], advice=[]))
        == """\
Fault tolerance summary: the job failed after step 16; 1 restart, at least 1m 3s and up to 2m 43s \
lost of 3m 53s

Cause    08:03:50, after step 16: rank 1 on a raised an exception at data.py:58 in read_shard
         KeyError: 'label'
         It happened 2 times, and cost at least 1m 3s in all.
Resume   /ckpt/step-12 (step 12, saved at 08:03:10); 4 steps (about 40s) will be redone
Next     First look at data.py:58 in read_shard: such an error often comes again. If data can cause
         it, check what follows step 16. Then launch it again.

Job      train.py (job), 1 node, 2 ranks, median step 10s
Goodput  at most 69%: training 2m 40s, redone steps 40s, restarts and shutting down 23s, startup 10s

restart        at  step  total  detect  stop  rendezvous  spawn  init  cause
1        08:01:50    10    30s      1s    2s          8s     1s   18s  error in code or data, \
rank 1 on a"""
    )


def test_a_healthy_job_takes_five_lines_at_most_whatever_its_notes(tmp_path):
    report = healthy(tmp_path)
    assert text.render(report).splitlines() == [
        "Fault tolerance summary: the job succeeded; no failure in 16m 50s",
        "Job      job, 1 node, 2 ranks, last step 100, median step 10s",
        "Goodput  99.0%: training 16m 40s, startup 10s",
    ]

    noted = replace(report, warnings=[f"Note {index} " + "word " * 30 for index in range(9)])
    lines = text.render(noted).splitlines()
    assert (len(lines), lines[-1]) == (5, "More     8 notes, in `ft-profile report` with --details")


def test_any_job_takes_thirty_lines_at_most_and_the_details_have_the_rest(tmp_path):
    report = failing(tmp_path, "Error{}x: " + "word " * 400, restarts=40)
    cycles = [
        replace(own, cause=own.cause and replace(own.cause, message=chr(0x100 + own.index) * 900))
        for own in report.cycles
    ]
    advice = [Advice(id=f"a{n}", saves_s=None, text=f"Do{n} " + "it " * 70) for n in range(9)]
    notes = [f"Mind{index} " + "it " * 300 for index in range(20)]
    report = replace(report, cycles=cycles, advice=advice, warnings=notes)

    summary, details = text.render(report), text.render(report, details=True)
    assert len(summary.splitlines()) <= 30
    assert all(f"\n{label} " in summary for label in ("Cause", "Resume", "Next", "median", "More"))
    assert all(f" Do{index} " in details for index in range(9))
    assert all(f" Mind{index} " in details for index in range(20))
    assert all(f"\n{index} " in details for index in range(1, 41))


def test_three_pieces_of_advice_at_most_and_none_that_saves_under_a_hundredth(tmp_path):
    savings = {"large": 500, "fair": 11, "small": 10, "vague": None, "vaguer": None}
    advice = [Advice(id=name, saves_s=saves, text=f"{name}.") for name, saves in savings.items()]
    lines = text.render(replace(healthy(tmp_path), advice=advice)).splitlines()

    assert lines[-4:] == [
        "Advice   large. It would have saved about 8m 20s.",
        "Advice   fair. It would have saved about 11s.",
        "Advice   vague.",
        "More     2 pieces of advice, in `ft-profile report` with --details",
    ]


def test_one_failure_is_no_rate_and_no_restart(tmp_path):
    summary = text.render(failing(tmp_path, restarts=0))

    assert "shutting down 3s" in summary
    assert "every" not in summary
    assert summary.count("restart") == 1


@pytest.mark.parametrize(
    ("message", "told"),
    [
        (
            "ValueError: Caught ValueError in DataLoader worker process 0.\nOriginal "
            f"{TRACEBACK}ValueError: sample 7 has no label\n",
            "ValueError: sample 7 has no label",
        ),
        (
            f"RuntimeError: CUDA error: misaligned address\n{'For debugging, pass this. ' * 9}",
            "RuntimeError: CUDA error: misaligned address",
        ),
        (
            f"DistBackendError: NCCL error\n{'ncclSystemError ' * 9}\nLast error:\nNo route",
            "DistBackendError: NCCL error No route",
        ),
        ("ValueError: two\nlines", "ValueError: two lines"),
        ("AssertionError", "AssertionError, from: return json.loads(line)"),
        (f"OSError: {'a' * 99}. {'b ' * 99}", f"OSError: {'a' * 99}. ..."),
    ],
)
def test_the_useful_line_of_an_error(message, told):
    assert error_line(Cause(type="exception", message=message, traceback=TRACEBACK)) == told


def test_keys_that_do_not_fit_are_shown_from_both_sides(tmp_path):
    ours, saved = (
        ", ".join(f'"{prefix}{n}.weight"' for n in range(50)) for prefix in ("", "module.")
    )
    message = (
        "RuntimeError: Error(s) in loading state_dict for Net:\n"
        f"\tMissing key(s) in state_dict: {ours}.\n\tUnexpected key(s) in state_dict: {saved}."
    )

    told = " ".join(text.render(failing(tmp_path, message, 0)).split())

    assert 'Unexpected key(s) in state_dict: "module.0.weight"' in told
    assert "Next First make the keys fit" in told


def test_an_errors_colours_are_left_out(tmp_path):
    told = text.render(failing(tmp_path, "ValueError: \x1b[1mdo not\x1b[0m", 0))

    assert "ValueError: do not\n" in told


def test_an_error_inside_a_trainer_is_placed_there_too(tmp_path):
    frames = (
        ("/w/train.py", "<module>"),
        ("/v/site-packages/transformers/gpt2.py", "forward"),
        ("/v/site-packages/torch/nn/functional.py", "embedding"),
    )
    traceback = "".join(f'  File "{path}", line 7, in {name}\n' for path, name in frames)
    node = Node(tmp_path).start(0, 1, 2).steps([1, 2], 3, 1)
    node.fail(5, 6, 5, failed_rank=0, message="IndexError: out of range", traceback=traceback)
    node.close(7, "failed")

    told = text.render(report_of(tmp_path))

    assert "It came from transformers's gpt2.py:7 in forward, which called embedding()" in told
    assert "Next     First look at the error: such an error often comes again" in told


def test_an_error_in_a_loaders_worker_is_placed_in_that_worker():
    message = f"KeyError: Caught KeyError in DataLoader worker process 0.\n{TRACEBACK}KeyError: 'a'"

    said = reasons(Cause(type="exception", message=message))
    assert said == ["A DataLoader's worker raised it, at data.py:58 in read_shard"]


def test_the_death_of_a_loaders_worker_is_not_placed_where_the_rank_heard_of_it(tmp_path):
    report = failing(tmp_path, "RuntimeError: DataLoader worker (pid(s) 5) exited unexpectedly", 0)

    assert report.job.end_cause.where is None


@pytest.mark.parametrize(("step", "doubted"), [(10, True), (8, False)])
def test_a_checkpoint_is_doubted_if_the_storage_failed_at_its_step(tmp_path, step, doubted):
    report = failing(tmp_path, "OSError: [Errno 28] No space left on device", 0)
    saved = Checkpoint(step=step, path="/c/last.pt", saved_at=None, certain=True)

    told = text.render(replace(report, job=replace(report.job, checkpoint=saved)))
    assert ("The storage failed at that very step" in " ".join(told.split())) == doubted


def test_a_doubtful_cause_on_some_nodes_sends_the_reader_to_all():
    lost_a_peer = death(5, type="exception", message="RuntimeError: Connection closed by peer")
    report = play(attempt(0, 0, *lost_a_peer, steps=[1, 2], nodes=2) + end(6, "failed"))

    assert report.job.verdict.why.startswith("Only some nodes' records were read")


@pytest.mark.parametrize(("call", "told"), [("save", True), ("load", False)])
def test_a_storage_error_in_a_save_is_said_to_be_in_one(call, told):
    traceback = f'  File "/v/torch/serialization.py", line 9, in {call}\n'

    said = reasons(Cause(type="exception", category="storage", traceback=traceback))
    assert said == ["It could not write what it was saving."] * told


@pytest.mark.parametrize("partly_timed", [True, False])
def test_the_loss_has_an_upper_bound_only_if_the_whole_job_was_timed(tmp_path, partly_timed):
    report = failing(tmp_path, restarts=0)
    job = replace(report.job, lost_is_lower_bound=True, wall_is_lower_bound=partly_timed)
    report = replace(report, job=job, goodput=replace(report.goodput, maybe_redone_s=50))

    assert ("up to" in text.headline(report)) != partly_timed


def test_gloos_closing_of_a_pair_after_a_timeout_is_a_timeout():
    found = recognise("RuntimeError: Application timeout caused pair closure")

    assert (found.category, found.victim) == ("collective_timeout", True)


def test_a_bare_assertion_on_a_number_is_a_numerical_failure():
    traceback = '  File "a.py", line 1, in f\n    assert loss.isfinite()\nAssertionError\n'

    assert recognise("AssertionError", traceback).category == "numerical"


@pytest.mark.parametrize(
    ("message", "care"),
    [
        ("AssertionError", "First look at data.py:58 in read_shard: such an error"),
        ("OSError: [Errno 24] Too many open files", "First see that it closes"),
        ("RuntimeError: pass `find_unused_parameters=True`", "First make every parameter"),
        ("UnpicklingError: Weights only load failed.", "First allow the classes"),
        ("ValueError: see https://pytorch.org/docs", "First look at data.py:58"),
        ("DistNetworkError: message: address already in use", "First end what holds that port"),
        (
            "RuntimeError: CUDA out of memory.",
            "First look at what data.py:58 in read_shard asks for",
        ),
        ("RuntimeError: unable to allocate shared memory", "First enlarge /dev/shm"),
        ("OSError: [Errno 28] No space left on device", "First check the storage"),
        ("ValueError: loss is NaN", "First find the last checkpoint at which the loss was sound"),
        (
            "RuntimeError: DataLoader worker (pid(s) 5) exited unexpectedly",
            "First look at the data",
        ),
        ("socket.gaierror: Temporary failure in name resolution", "Nothing shows that this"),
    ],
)
def test_the_next_step_fits_the_failure(tmp_path, message, care):
    assert f"Next     {care}" in text.render(failing(tmp_path, message, 0))


@pytest.mark.parametrize(
    ("first", "told"),
    [("OSError: [Errno 27] File too large", True), ("Empty", False), ("OSError: bad pos", False)],
)
def test_the_error_that_led_to_another_is_told_if_it_says_more(first, told):
    message = "RuntimeError: bad pos 7"
    link = "\nDuring handling of the above exception, another exception occurred:\n\n"
    chain = samples.traceback(first) + link + samples.traceback(message)

    said = reasons(Cause(type="exception", message=message, traceback=chain))
    assert said == [f"It followed {first}"] * told


@pytest.mark.parametrize(
    ("seconds", "said"),
    [
        *((0, "0s"), (0.0002, "<1ms"), (0.0603, "60ms"), (0.9996, "1s"), (3.84, "3.8s")),
        *((9.96, "10s"), (59.4, "59s"), (59.6, "1m"), (250, "4m 10s"), (605.47, "10m 5s")),
        *((3599.6, "1h"), (5598, "1h 33m"), (7199, "2h"), (86399.9, "1d"), (273600, "3d 4h")),
    ],
)
def test_durations_are_written_as_people_say_them(seconds, said):
    assert duration(seconds) == said


def test_a_sum_is_a_bound_if_one_of_its_terms_is_a_bound_or_unknown():
    exact, least, unknown = figures.Figure(60), figures.at_least(60, True), figures.Figure(None)
    sums = ([exact, exact], [exact, least], [exact, unknown], [unknown])

    assert [str(figures.total(terms)) for terms in sums] == [
        *("2m", "at least 2m", "at least 1m", "unknown")
    ]


def test_records_that_stop_give_a_lower_bound_and_say_so(tmp_path):
    summary = text.render(jobs.paused_and_cut_off(tmp_path).report)

    assert "0 restarts, at least 20s lost of 55s" in summary
    assert "Cause    The records stop at 08:00:55, after step 25, and do not show why." in summary


def test_a_job_whose_steps_went_unseen_is_not_said_to_have_lost_nothing(tmp_path):
    Node(tmp_path).start(0, 1, 2).close(12)

    assert "succeeded; no failure seen in 12s\n" in text.render(report_of(tmp_path))


def test_our_line_is_not_glued_to_a_progress_bar(capsys, monkeypatch):
    monkeypatch.setattr(notices.logger, "hasHandlers", lambda: False)
    print("\r 40%|####      | 4/10", end="", file=notices.sys.stderr)
    notices.say("Restart 1")

    assert capsys.readouterr().err.splitlines()[-1] == "[ft_profiling] Restart 1"
