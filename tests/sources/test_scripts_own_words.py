"""A script may catch what ends it, and leave only a line of its own."""

import pytest

from tests.sources.samples import causes, counted, failed, report_of, started, table, uncaught

STEPS = counted(0, 250, 0)
DIVERGED = "Loss is nan, stopping training"
LOSSES = "{'loss_ce': tensor(nan, device='cuda:0')}\n"
TORCHRUN = failed(2, 1, day="0310 12:09") + table((1, 1, 1, 11), at="12:09:02")


@pytest.mark.parametrize("prefix", ["", "[12:08:21.123456] ", "[rank1]: "])
@pytest.mark.parametrize(("before", "after"), [("", ""), (started(0), TORCHRUN)], ids=["a", "b"])
@pytest.mark.parametrize("steps", ["", STEPS], ids=["at once", "later"])
def test_a_loss_that_is_nan_fails_the_job(tmp_path, prefix, before, after, steps):
    report = report_of(tmp_path, f"{before}{steps}{prefix}{DIVERGED}\n{LOSSES}{after}")

    assert report.job.outcome == "failed"
    assert causes(report, "type", "category", "message") == [("exit", "numerical", DIVERGED)]


def test_so_does_an_infinite_one(tmp_path):
    report = report_of(tmp_path, f"{STEPS}Loss is inf, stopping training\n")

    assert (report.job.outcome, causes(report, "exit_code")) == ("failed", [(1,)])


def test_the_same_words_in_a_traceback_are_its_exception(tmp_path):
    raised = uncaught(f"ValueError: {DIVERGED}").replace("step()", f'fail("{DIVERGED}")')

    assert causes(report_of(tmp_path, STEPS + raised), "type", "category") == [
        ("exception", "numerical")
    ]


def test_a_job_that_is_resumed_after_a_nan(tmp_path):
    report = report_of(tmp_path, f"{STEPS}{DIVERGED}\n{counted(200, 500, 900)}")

    assert (report.job.outcome, report.goodput.redone_steps) == ("succeeded", 50)
    assert causes(report, "category") == [("numerical",)]


@pytest.mark.parametrize(
    ("words", "outcome"),
    [
        ("Job timed out, saving checkpoint.", "interrupted"),
        ("Job was preempted", "interrupted"),
        ("Error during training: bad batch", "failed"),
        ("Training failed", "failed"),
        ("Training interrupted, saving the model", "interrupted"),
        ("Received SIGTERM, leaving", "interrupted"),
        ("NaN loss in the last batch. Halting.", "failed"),
        ("Job finished with exit code 1", "failed"),
        ("Training exited with status 137", "failed"),
    ],
)
def test_closing_words_of_trouble_count_unless_steps_follow(tmp_path, words, outcome):
    report = report_of(tmp_path, f"{STEPS}[handler] {words}\nCleaning up\n")
    went_on = report_of(tmp_path, f"{STEPS}{words}\n{counted(250, 300, 500)}")

    assert (report.job.outcome, causes(report, "message")) == (outcome, [(words,)])
    assert (went_on.job.outcome, causes(went_on, "message")) == ("unknown", [])


def test_they_do_not_hide_a_traceback(tmp_path):
    report = report_of(tmp_path, STEPS + uncaught("KeyError: 1") + "Training failed\n")

    assert causes(report, "message") == [("KeyError: 1",)]


@pytest.mark.parametrize(
    "words",
    [
        "Mean error during training: 0.03",
        "No error during training",
        "Job finished with exit code 0",
        "NaN loss in one batch, which was skipped",
    ],
)
def test_a_result_is_no_trouble(tmp_path, words):
    assert report_of(tmp_path, f"{counted(0, 500, 0)}{words}\n").job.outcome == "succeeded"
