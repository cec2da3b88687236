"""Steps, saves and loads in logs, and what they make of a job's outcome and cost."""

import json
import os
from datetime import datetime, timedelta

import pytest

import ft_profiling
from benchmarks.log_and_journal import UNTIMED_RESTARTS, differences, figures, run
from ft_profiling.sources.logs import scanner
from tests.sources.samples import (
    FOLDER,
    cancelled,
    causes,
    failed,
    prefixed,
    report_of,
    said,
    saved,
    started,
    table,
    timed_out,
    traceback,
    uncaught,
    warns,
)

REAL = FOLDER / "trainers"
NOON = datetime(2025, 3, 10, 12)
BAD_SAMPLE = uncaught("ValueError: bad sample", 1)


def at(second, form="%Y-%m-%d %H:%M:%S"):
    return (NOON + timedelta(seconds=second)).strftime(form)


def launcher(line, second, *more, pid=7):
    return line(second % 60, *more, day=at(second, "%m%d %H:%M"), pid=pid)


def gave_up(second, pid=7):
    named = launcher(failed, second, 1, 1, pid + 4, pid=pid)
    return BAD_SAMPLE + named + table((1, 1, 1, pid + 4), at=at(second, "%H:%M:%S"))


def titan(second, message):
    return f"[rank0]:[titan] {at(second)},000 - root - INFO - {message}\n"


def bar(step, total, second, words="", after=""):
    clock = f"{int(second) // 60:02}:{int(second) % 60:02}"
    return (
        f"\r{words}{100 * step // total:3}%|██  | {step}/{total} [{clock}<01:00, 2.00s/it{after}]"
    )


def megatron(step, total=100):
    pace = "elapsed time per iteration (ms): 2000.0"
    return f" iteration {step:8}/{total:8} | consumed samples: 64 | {pace} | lm loss: 3.8E+00 |\n"


# The line of a step, given when it ended and how long after the training began.
LINES = {
    "torchtitan": lambda n, t, own: titan(t, f"\x1b[31mstep: {n:2}  \x1b[32mloss:  2.69  tps: 5"),
    "Megatron": lambda n, t, own: f" [{at(t)}]{megatron(n)}",
    "Megatron-DeepSpeed": lambda n, t, own: f"steps: {n} loss: 1.2 iter time (s): 2\n{megatron(n)}",
    "Hugging Face": lambda n, t, own: bar(n, 100, own) + "\n{'loss': 1.2, 'epoch': 0.1}\n",
    "Lightning": lambda n, t, own: bar(
        (n - 1) % 20 + 1, 20, 2 * ((n - 1) % 20 + 1), f"Epoch {(n - 1) // 20}: ", ", v_num=0"
    ),
    "mmengine": lambda n, t, own: (
        f"{at(t, '%m/%d %H:%M:%S')} - mmengine - INFO - Epoch(train) [{(n - 1) // 20 + 1}]"
        f"[{(n - 1) % 20 + 1:2}/20]  eta: 0:{(100 - n) // 30:02}:{2 * (100 - n) % 60:02}  "
        "time: 2.0000  loss: 1.6\n"
    ),
    "mmengine by steps": lambda n, t, own: (
        f"{at(t, '%Y/%m/%d %H:%M:%S')} - mmengine - INFO - Iter(train) [{n:3}/100]  loss: 1.6\n"
    ),
    "nanoGPT": lambda n, t, own: f"iter {n}: loss 2.1000, time 2000.00ms, mfu 30.00%\n",
    "modded-nanogpt": lambda n, t, own: f"step:{n}/100 train_loss:2.1 train_time:{own * 1000}ms\n",
    "nanochat": lambda n, t, own: f"step {n - 1:05}/00100 (1.00%) | loss: 2.1 | dt: 2000.00ms |\n",
    "verl": lambda n, t, own: f"(Runner pid=5) step:{n} - actor/loss:0.1 - timing_s/step:2.0\n",
    "plain": lambda n, t, own: f"{at(t)} INFO Step {n}/100, loss=2.1\n",
    "plain, without a loss": lambda n, t, own: f"[{at(t)}] step {n}\n",
    "plain, by iters": lambda n, t, own: f"{at(t)} Iters: {n}/100 || Task Loss: 2.1\n",
    "a bar with a loss": lambda n, t, own: bar(n, 100, own, "fit: ", ", loss=2.1"),
}


def steps(first, last, since, trainer="torchtitan"):
    """Every fifth of the steps after `first`. Each takes 2 s, from the second `since` on."""
    numbers = range(first + 5, last + 1, 5)
    lines = (LINES[trainer](n, since + 2 * (n - first), 2 * (n - first)) for n in numbers)
    return "".join(lines) + "\n"


def summed_up(report):
    job = report.job
    return job.outcome, job.restarts, job.step, report.goodput.redone_steps, job.lost_s


@pytest.mark.parametrize("trainer", LINES)
def test_a_retry_that_resumes_is_one_job_with_its_true_cost(tmp_path, trainer):
    first = launcher(started, 0) + steps(0, 70, 20, trainer) + gave_up(160)
    second = launcher(started, 190, pid=20) + steps(40, 90, 210, trainer) + gave_up(310, 20)
    report = report_of(tmp_path, first + second)

    assert (report.job.outcome, report.job.restarts, report.job.step) == ("failed", 1, 90)
    assert (report.job.step_s, report.cycles[1].resumed_from) == (2, 40)
    assert causes(report, "step") == [(70,), (90,)]
    # No save is shown, so what the last failure undid is only bounded.
    assert (report.goodput.redone_steps, report.goodput.redone_steps_at_most) == (None, 30 + 50)
    assert (report.job.lost_s, report.goodput.maybe_redone_s) == (2 * 30 + 50, 2 * 50)


UNENDING = ("torchtitan", "Lightning", "nanoGPT", "verl", "plain, without a loss")


@pytest.mark.parametrize("trainer", LINES)
def test_the_last_of_all_steps_is_a_success(tmp_path, trainer):
    whole, part = (report_of(tmp_path, steps(0, last, 0, trainer)).job for last in (100, 80))

    assert (whole.outcome, whole.step) == ("unknown" if trainer in UNENDING else "succeeded", 100)
    assert (part.outcome, part.step, part.wall_s, part.lost_s) == ("unknown", 80, 160, 0)


def test_a_restart_by_torchrun_itself(tmp_path):
    log = launcher(started, 0) + steps(0, 70, 20) + BAD_SAMPLE + launcher(failed, 160, 1)
    log += steps(40, 100, 180) + titan(301, "Training completed")

    assert summed_up(report_of(tmp_path, log)) == ("succeeded", 1, 100, 30, 80)


def test_a_restart_of_nodes_of_which_one_logs_the_steps(tmp_path):
    first = launcher(started, 0) + BAD_SAMPLE + launcher(failed, 160, 1)
    last = launcher(started, 0, pid=50) + steps(0, 70, 20, "Megatron")
    last += uncaught("RuntimeError: Connection closed by peer", 3) + launcher(
        failed, 160, 1, pid=50
    )

    report = report_of(tmp_path, first, last + steps(40, 100, 180, "Megatron"))
    assert summed_up(report) == ("succeeded", 1, 100, 30, 80)


def test_a_bar_begins_no_earlier_than_the_restart(tmp_path):
    log = steps(0, 70, 0, "nanoGPT") + BAD_SAMPLE + launcher(failed, 160, 1)

    report = report_of(tmp_path, log + steps(40, 100, 0, "nanoGPT"))
    assert (report.job.restarts, report.goodput.redone_steps) == (1, 30)


def test_a_long_silence_before_the_time_limit_is_told_and_not_counted(tmp_path):
    report = report_of(tmp_path, steps(0, 60, 0) + cancelled(" DUE TO TIME LIMIT", at="15:02:00"))

    assert (report.job.lost_s, warns(report, "in the last 3h")) == (0, True)


def test_a_restart_from_the_last_logged_step(tmp_path):
    log = steps(0, 40, 0, "plain") + BAD_SAMPLE + launcher(failed, 86, 1)

    report = report_of(tmp_path, log + steps(40, 100, 100, "plain"))
    assert summed_up(report) == ("succeeded", 1, 100, 0, 20)


def test_a_restart_under_a_launcher_without_times(tmp_path):
    named = "ERROR:torch.distributed.elastic.multiprocessing.api:failed (exitcode: 1) local_rank: 1"
    log = steps(0, 70, 0, "plain") + BAD_SAMPLE + f"{named} (pid: 9) of binary: python\n"

    report = report_of(tmp_path, log + steps(40, 100, 160, "plain"))
    assert summed_up(report) == ("succeeded", 1, 100, 30, 80)


@pytest.mark.parametrize(
    ("ending", "cause"), [("", "relaunch"), (uncaught("KeyError: 1"), "exception")]
)
def test_a_loop_without_a_launcher(tmp_path, ending, cause):
    log = steps(0, 70, 0, "plain") + ending + steps(40, 100, 160, "plain")

    report = report_of(tmp_path, log)
    assert summed_up(report) == ("succeeded", 1, 100, 30, 80)
    assert causes(report, "type") == [(cause,)]


def test_no_output_of_the_next_launch_hides_the_error_before_it(tmp_path):
    log = steps(0, 70, 0, "plain") + uncaught("KeyError: 1") + "a warning\n" * 8000

    report = report_of(tmp_path, log + steps(40, 100, 160, "plain"))
    assert causes(report, "message") == [("KeyError: 1",)]


def test_long_work_of_no_known_kind_after_an_error_is_the_last(tmp_path):
    log = uncaught("KeyError: 1") + whole_bar(100, 10) + "reading\n" * 50

    report = report_of(tmp_path, log)
    assert (report.job.outcome, warns(report, "1 of these 2 jobs")) == ("unknown", True)


@pytest.mark.parametrize(
    ("trainer", "words", "outcome"),
    [
        ("Lightning", "[rank: 2] Received SIGTERM: 15", "interrupted"),
        ("Lightning", "`Trainer.fit` stopped: `max_steps=70` reached.", "succeeded"),
        ("modded-nanogpt", "stopping_early: wallclock_cap step:70/100", "succeeded"),
    ],
)
def test_a_trainers_own_word_of_its_end(tmp_path, trainer, words, outcome):
    assert report_of(tmp_path, steps(0, 70, 0, trainer) + words).job.outcome == outcome


@pytest.mark.parametrize(
    ("words", "outcome"),
    [
        ("Training has ended.", "succeeded"),
        ("Training time 0:02:20", "succeeded"),
        ("Epoch [10/10] train loss: 0.3", "succeeded"),
        ("Early stopping at epoch 7", "succeeded"),
        ("wandb: Find logs at: ./wandb/run-1/logs", "succeeded"),
        ("Training time: 2.3 min", "succeeded"),
        ("Final eval_acc: 0.56", "succeeded"),
        ("训练完成", "succeeded"),
        ("Epoch 1/10 train loss: 0.3", "unknown"),
        ("Epoch 10/10 [20/50] loss: 0.3", "unknown"),
        ("Epoch 10/10, batch 20, loss: 0.3", "unknown"),
        ("Early stopping counter: 2 of 5", "unknown"),
    ],
)
def test_closing_words_count_if_neither_an_error_nor_a_step_belies_them(tmp_path, words, outcome):
    trained, words = steps(0, 70, 0, "nanoGPT"), words + "\n"
    logs = (
        trained + words,
        trained + words + steps(70, 80, 140, "nanoGPT"),
        trained + uncaught("KeyError: 1") + words,
    )

    assert [report_of(tmp_path, log).job.outcome for log in logs] == [outcome, "unknown", "failed"]


def whole_bar(total, step_s, words=""):
    return "".join(bar(n, total, step_s * n, words) for n in range(total + 1)) + "\n"


@pytest.mark.parametrize(
    ("log", "outcome", "step"),
    [
        (whole_bar(100, 4), "succeeded", 100),
        (whole_bar(100, 4) + whole_bar(7, 1), "succeeded", 100),
        (whole_bar(100, 1) + "wandb: Find logs at: ./wandb\n", "succeeded", 100),
        (steps(0, 100, 0, "Hugging Face") + whole_bar(9, 60), "succeeded", 100),
        (whole_bar(100, 1), "unknown", None),
        (whole_bar(100, 4) + "reading\n" * 50, "unknown", None),
        (whole_bar(100, 4) + whole_bar(50, 1, "Epoch one: "), "unknown", None),
        (whole_bar(100, 4) + "".join(bar(n, 50, n) for n in range(9)), "unknown", None),
        (2 * (whole_bar(100, 4) + whole_bar(7, 1)), "unknown", None),
    ],
    ids=["long", "evaluated", "closed", "a test", "short", "output", "a bar", "cut", "epochs"],
)
def test_a_bar_without_a_loss_that_was_the_jobs_last_work(tmp_path, log, outcome, step):
    assert summed_up_loosely(report_of(tmp_path, launcher(started, 0) + log)) == (outcome, step)


@pytest.mark.parametrize(
    ("last", "total", "outcome"),
    [(1000, 1004, "succeeded"), (1000, 1005, "unknown"), (100, 104, "unknown")],
)
def test_the_last_steps_may_fall_after_the_last_line(tmp_path, last, total, outcome):
    log = steps(0, last, 0, "plain").replace("/100,", f"/{total},")

    assert report_of(tmp_path, log).job.outcome == outcome


@pytest.mark.parametrize(("last", "outcome"), [(298, "succeeded"), (297, "unknown")])
def test_a_loop_that_counts_from_zero_and_is_left_in_its_last_step(tmp_path, last, outcome):
    log = "".join(f"Step {n}/300 | loss: 0.3\n" for n in range(last + 1))

    assert report_of(tmp_path, log).job.outcome == outcome


def test_a_chain_of_logs_in_any_order(tmp_path):
    limit = cancelled(" DUE TO TIME LIMIT", at=at(140, "%H:%M:%S"))
    logs = steps(40, 100, 500, "Megatron"), steps(0, 70, 0, "Megatron") + limit

    report = report_of(tmp_path, *logs)
    assert summed_up(report) == ("succeeded", 1, 100, 30, 60 + 360)
    assert causes(report, "reason") == [("time_limit",)]


def test_a_wait_for_a_launch_by_hand_is_lost_for_a_day_at_most(tmp_path):
    log = steps(0, 70, 0, "plain") + gave_up(140) + steps(40, 100, 140 + 3 * 86_400, "plain")

    report = report_of(tmp_path, log)
    assert (report.job.lost_s, report.goodput.seconds["parked"]) == (60 + 86_400, 2 * 86_400)


def test_a_try_that_never_trained_is_part_of_the_chain(tmp_path):
    log = launcher(started, 0) + steps(0, 70, 20) + gave_up(160)
    log += launcher(started, 170, pid=20) + gave_up(180, 20)
    log += launcher(started, 190, pid=30) + steps(40, 100, 210) + titan(331, "Training completed")

    assert summed_up(report_of(tmp_path, log)) == ("succeeded", 2, 100, 30, 110)


@pytest.mark.parametrize(
    "later",
    [steps(0, 50, 200, "plain"), steps(80, 95, 200, "plain"), steps(40, 50, 200, "Megatron")],
    ids=["from the start", "from a step that was never reached", "another trainer"],
)
def test_a_launch_that_does_not_resume_is_another_job(tmp_path, later):
    report = report_of(tmp_path, steps(0, 70, 0, "plain") + gave_up(140) + later)

    assert (report.job.outcome, report.job.restarts, report.job.lost_s) == ("unknown", 0, 0)
    assert warns(report, "1 of these 2 jobs had a failure")


SAVES = {
    "torchtitan": (
        titan(80, "Saving the checkpoint (or staging if async is enabled)."),
        titan(90, "Finished saving the checkpoint (or staging if async is enabled) in 10 seconds."),
    ),
    "Megatron": (
        "saving checkpoint at iteration      40 to /ckpt in torch_dist format\n",
        "  successfully saved checkpoint from iteration      40 to /ckpt [ t 1/1, p 1/1 ]\n",
    ),
    "mmengine": (
        f"{at(80, '%m/%d %H:%M:%S')} - mmengine - INFO - Saving checkpoint at 2 epochs\n",
        "",
    ),
    "Hugging Face": ("Saving model checkpoint to out/checkpoint-40\n", ""),
    "nanoGPT": ("saving checkpoint to out\n", ""),
    "plain": ("", "Saved checkpoint to /ckpt/step_40.pt\n"),
}


@pytest.mark.parametrize("trainer", SAVES)
def test_a_failure_undoes_the_steps_since_the_last_whole_save(tmp_path, trainer):
    begins, ends = SAVES[trainer]
    lines = [
        LINES[trainer](n, 2 * n + 10 * (n > 40), 2 * n + 10 * (n > 40)) for n in range(5, 71, 5)
    ]
    before, after = "".join(lines[:8]), "".join(lines[8:])

    report = report_of(tmp_path, before + begins + ends + after + gave_up(150))
    assert (report.job.checkpoint.step, report.goodput.redone_steps) == (40, 30)
    assert report.job.lost_s == pytest.approx(60, abs=10 * (trainer != "torchtitan"))
    assert not [advice for advice in report.advice if advice.id == "checkpoint_interval"]
    assert report_of(tmp_path, before + begins + gave_up(85)).job.checkpoint is None


@pytest.mark.parametrize(
    ("words", "step"),
    [("Checkpoint saved: out/last.pt", 40), ("Tokenizer saved to checkpoints/vocab.json", None)],
)
def test_a_scripts_own_word_of_a_save(tmp_path, words, step):
    saved_last = report_of(tmp_path, steps(0, 40, 0, "plain") + words).job.checkpoint

    assert (saved_last and saved_last.step) == step


def test_mmcv_plans_its_epochs_and_saves_after_the_last_step_that_it_logs(tmp_path):
    def says(second, words):
        return f"{at(second)},000 - mmdet - INFO - {words}\n"

    log = says(0, "workflow: [('train', 1)], max: 2 epochs")
    for epoch in (0, 1):
        for n in range(10, 41, 10):
            log += says(90 * epoch + 2 * n, f"Epoch [{epoch + 1}][{n}/45]\tloss: 0.3")
        log += says(90 * epoch + 90, f"Saving checkpoint at {epoch + 1} epochs")

    job = report_of(tmp_path, log + says(200, "Epoch(val) [2][45]\tbbox_mAP: 0.2")).job
    assert (job.outcome, job.step, job.checkpoint.step) == ("succeeded", 90, 90)


@pytest.mark.parametrize(
    ("words", "outcome"),
    [
        ("Process 5 exits successfully.", "succeeded"),
        ("Main process received SIGTERM, exiting", "interrupted"),
    ],
)
def test_deepspeeds_word_of_the_end(tmp_path, words, outcome):
    def says(second, words):
        return f"[{at(second)},000] [INFO] [launch.py:145:main] {words}\n"

    log = says(0, "WORLD INFO DICT: {'localhost': [0]}") + steps(0, 70, 20, "plain")

    assert summed_up_loosely(report_of(tmp_path, log + says(161, words))) == (outcome, 70)


@pytest.mark.parametrize(("between", "restarts"), [("", 0), ("reading the data\n" * 3, 1)])
def test_a_stopwatch_that_is_set_back_between_two_steps(tmp_path, between, restarts):
    lines = [LINES["modded-nanogpt"](n, 0, 2 * (n - 10 * (n > 10))) for n in range(1, 101)]

    job = report_of(tmp_path, "".join([*lines[:10], between, *lines[10:]])).job
    assert (job.outcome, job.restarts, job.step_s) == ("succeeded", restarts, 2)


def test_one_state_of_a_full_bar_is_no_finished_training(tmp_path):
    log = bar(900, 900, 0, "train: Scanning labels: ") + "\nreading\n"

    assert report_of(tmp_path, log).job.outcome == "unknown"


def test_base_weights_are_no_resume(tmp_path):
    log = titan(0, "Loading the checkpoint from /base/step-9000.")
    log += titan(1, "Training starts at step 1") + steps(0, 50, 1) + gave_up(101)

    report = report_of(tmp_path, log)
    assert (report.cycles[0].resumed_from, report.goodput.redone_steps) == (None, 50)


def test_a_pause_between_two_lines_is_neither_lost_nor_productive(tmp_path):
    report = report_of(tmp_path, steps(0, 50, 0, "plain") + steps(50, 100, 700, "plain"))

    shares = report.goodput.seconds
    assert (report.job.lost_s, shares["productive"], shares["side_work"]) == (0, 200, 600)


def test_a_failure_after_the_last_step_undoes_none(tmp_path):
    log = (
        steps(0, 100, 0, "Megatron") + "  successfully saved checkpoint from iteration 100 to /c\n"
    )
    log += f"[after training is done] datetime: {at(201)}\n" + gave_up(900)

    assert summed_up(report_of(tmp_path, log)) == ("failed", 0, 100, 0, 0)


@pytest.mark.parametrize("ending", [uncaught("KeyError: 1"), ""])
def test_a_scripts_word_of_the_end_is_not_taken_against_the_steps(tmp_path, ending):
    log = steps(0, 70, 0, "plain") + ending + "Training finished at 12:03\n"

    assert report_of(tmp_path, log).job.outcome == ("failed" if ending else "unknown")


def test_bars_of_other_work_are_no_steps(tmp_path):
    loading = "".join(bar(n, 9, 9 * n, words) for words in ("Loading: ", "") for n in range(10))
    evaluation = "".join(bar(n, 7, n) for n in range(8)) + "\n"
    log = launcher(started, 0) + loading + "\n"
    assert summed_up_loosely(report_of(tmp_path, log)) == ("unknown", None)

    lines = [LINES["Hugging Face"](n, 0, 2 * n) + evaluation for n in range(5, 71, 5)]
    assert summed_up_loosely(report_of(tmp_path, log + "".join(lines))) == ("unknown", 70)


def summed_up_loosely(report):
    return report.job.outcome, report.job.step


def test_the_last_evaluation_comes_before_hugging_faces_word_of_the_end(tmp_path):
    log = steps(0, 100, 0, "Hugging Face") + whole_bar(7, 1) + "{'train_runtime': 207.0}\n"

    assert summed_up_loosely(report_of(tmp_path, log)) == ("succeeded", 100)


def test_a_count_with_a_loss_is_read_among_counts_without(tmp_path):
    log = ""
    for n in range(1, 101):
        log += f"{at(2 * n)} reading (step {(n - 1) % 20 + 1}/20)\n"
        log += f"{at(2 * n)} averaged (step={n})\n" * (n % 20 == 0)
        log += LINES["plain"](n, 2 * n, 0) * (n % 10 == 0)

    assert summed_up_loosely(report_of(tmp_path, log)) == ("succeeded", 100)


def test_a_second_training_is_no_further_epoch_of_one_that_ended(tmp_path):
    first, second = (steps(0, 70, since, "plain").replace("/100", "") for since in (0, 5000))

    job = report_of(tmp_path, first + "Training completed!\n" + second).job
    assert (job.outcome, job.step, job.wall_s) == ("unknown", 70, 140)


@pytest.mark.parametrize("words", ["Killed", "Segmentation fault (core dumped)"])
def test_the_shells_word_of_a_death_follows_on_from_a_bar(tmp_path, words):
    log = steps(0, 70, 0, "a bar with a loss").rstrip() + words + "\n"

    assert summed_up_loosely(report_of(tmp_path, log)) == ("failed", 70)


@pytest.mark.parametrize(
    ("settings", "outcome"),
    [
        ("Namespace(epochs=4, lr=0.1)", "succeeded"),
        ("{'num_epochs': 4}", "succeeded"),
        ("epochs: 5", "unknown"),
        ("Namespace(warmup_epochs=4)", "unknown"),
    ],
)
def test_a_setting_says_how_many_epochs_there_are(tmp_path, settings, outcome):
    lines = (
        f"INFO - train.py - {at(20 * epoch + 2 * n)} - Epoch: [{epoch}][{n}/10] Loss 0.3\n"
        for epoch in range(4)
        for n in (5, 10)
    )

    assert summed_up_loosely(report_of(tmp_path, f"{settings}\n{''.join(lines)}")) == (outcome, 40)


def test_epochs_of_two_lines_without_times(tmp_path):
    lines = [f"Epoch: {e}/9 | Batch {n}/10 | Loss: 0.3\n" for e in range(1, 10) for n in (5, 10)]

    assert report_of(tmp_path, "".join(lines)).job.outcome == "succeeded"


def test_a_line_days_after_a_finished_training_is_another_launchs(tmp_path):
    job = report_of(tmp_path, steps(0, 100, 0, "plain") + f"{at(300_000)} setting the seed\n").job

    assert (job.outcome, job.wall_s) == ("succeeded", 200)


def test_a_heading_names_the_epoch_of_the_steps_below_it(tmp_path):
    epochs = [f"Epoch {n + 1}/3\n" + steps(0, 100, 200 * n, "plain") for n in range(3)]

    found = [summed_up_loosely(report_of(tmp_path, "".join(epochs[:n]))) for n in (1, 2, 3)]
    assert found == [("unknown", 100), ("unknown", 200), ("succeeded", 300)]


def test_a_training_without_times_after_one_that_finished_is_the_last_work(tmp_path):
    log = steps(0, 100, 0, "a bar with a loss") + bar(1, 7, 1) + "\n" + "reading\n" * 50
    log += "".join(f"Step {n}: loss=0.3\n" for n in range(1, 9))

    assert report_of(tmp_path, log).job.outcome == "unknown"


def test_a_log_that_ends_within_a_traceback_is_no_success(tmp_path):
    log = steps(0, 100, 0, "plain") + traceback("").rstrip()

    report = report_of(tmp_path, log)
    assert (report.job.outcome, causes(report, "traceback")) == ("failed", [(None,)])


def test_the_stages_of_a_script_are_no_training(tmp_path):
    log = launcher(started, 0) + "".join(f"{at(60 * n)} Step {n}/5: copying\n" for n in range(1, 6))

    assert summed_up_loosely(report_of(tmp_path, log)) == ("unknown", None)


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize(
    "form", ["Epoch [{}/3], Step [{}/50]", "Epoch {}/3 batch {}/50", "Epoch: [{}/3]  [{:3}/50]"]
)
def test_steps_that_are_counted_within_epochs(tmp_path, form, first):
    lines = [
        f"{at(100 * epoch + 2 * n)} {form.format(epoch + first, n)}, Loss: 0.3\n"
        for epoch in range(3)
        for n in range(10, 51, 10)
    ]

    assert summed_up(report_of(tmp_path, "".join(lines))) == ("succeeded", 0, 150, 0, 0)
    assert summed_up(report_of(tmp_path, "".join(lines[:10]))) == ("unknown", 0, 100, 0, 0)


def test_a_count_that_follows_the_word_train_is_of_steps(tmp_path):
    log = "".join(f"{at(2 * n)} Train: [{n}/200] loss=0.3\n" for n in range(10, 71, 10))

    assert summed_up(report_of(tmp_path, log)) == ("unknown", 0, 70, 0, 0)


@pytest.mark.parametrize("label", ["", "[rank{}]: ", "{}: "])
def test_every_rank_prints_each_step_and_some_lag(tmp_path, label):
    chunks = (steps(n, n + 25, 2 * n, "plain") for n in range(0, 100, 25))
    log = "".join(prefixed(label.format(rank), chunk) for chunk in chunks for rank in range(3))

    assert summed_up(report_of(tmp_path, log)) == ("succeeded", 0, 100, 0, 0)


def test_steps_that_were_buffered_until_after_the_error_do_not_outlive_it(tmp_path):
    lost = uncaught("RuntimeError: Connection closed by peer", 0)
    log = steps(0, 30, 0, "plain") + BAD_SAMPLE + steps(30, 70, 60, "plain") + lost

    report = report_of(tmp_path, log)
    assert (report.job.restarts, causes(report, "rank", "step")) == (0, [(1, 70)])


@pytest.mark.parametrize("line", ["Epoch {} | train loss: 0.3\n", "step {} loss 0.3\n"])
def test_an_error_that_training_without_times_follows_is_not_the_end(tmp_path, line):
    log = uncaught("KeyError: 1") + "".join(map(line.format, range(1, 9)))

    report = report_of(tmp_path, log)
    assert (report.job.outcome, report.job.restarts, report.goodput) == ("unknown", 1, None)


def test_a_timeout_lies_after_the_last_step_of_a_bar(tmp_path):
    log = launcher(started, -300) + steps(0, 70, 0, "Hugging Face") + timed_out(0) + timed_out(1)

    report = report_of(tmp_path, log)
    assert report.job.lost_s == pytest.approx(1800, abs=0.2)
    assert report.goodput.seconds["productive"] == pytest.approx(140, abs=0.2)
    assert report.advice == []  # a log does not show which timeout would be long enough


@pytest.mark.parametrize(
    "names",
    [("t-4711.out", "t-4711.err"), ("t.o4711", "t.e4711"), ("out/a_4711.out", "err/b-4711.err")],
)
@pytest.mark.parametrize("trainer", ["plain", "nanoGPT"])
def test_stdout_and_stderr_are_one_job(tmp_path, names, trainer):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
    out = saved(tmp_path, steps(0, 70, 20, trainer), names[0])
    saved(tmp_path, launcher(started, 0) + gave_up(160), names[1])
    os.utime(out, (0, NOON.timestamp() + 86_400))

    report = ft_profiling.load(tmp_path)
    assert (report.job.outcome, report.job.step, report.job.wall_s) == ("failed", 70, 160)
    assert (report.goodput.seconds["startup"], causes(report, "rank")) == (20, [(1,)])
    assert not warns(report, "Skipped") and not warns(report, "Others")


def test_stdout_says_that_the_bar_in_stderr_was_a_training(tmp_path):
    saved(
        tmp_path,
        "{'loss': 1.2, 'epoch': 0.5}\n{'train_runtime': 200.0, 'train_loss': 1.2}\n",
        "job.out",
    )
    saved(tmp_path, "".join(bar(n, 100, 2 * n) for n in range(101)), "job.err")

    assert summed_up(ft_profiling.load(tmp_path)) == ("succeeded", 0, 100, 0, 0)


def test_stdout_without_steps_gives_its_times(tmp_path):
    saved(tmp_path, f"{at(0)} reading\n{at(700)} read\n", "job.out")
    saved(tmp_path, BAD_SAMPLE, "job.err")

    report = ft_profiling.load(tmp_path)
    assert (report.job.wall_s, warns(report, "Skipped")) == (700, False)


def test_megatrons_first_rank_saves_and_its_last_logs_the_steps(tmp_path):
    first = launcher(started, 0) + SAVES["Megatron"][1] + gave_up(160)
    last = launcher(started, 0, pid=50) + steps(0, 70, 20, "Megatron")

    assert summed_up(report_of(tmp_path, first, last)) == ("failed", 0, 70, 30, 60)


@pytest.mark.parametrize("date", ["", f"{at(0)} starting\n"])
def test_steps_that_would_have_taken_ages_are_read_without_a_crash(tmp_path, date):
    lines = (
        f"iter {n}: loss 2.1, time 999999999ms, mfu 1%\n" for n in (999_999_999, 1_999_999_998)
    )

    assert report_of(tmp_path, date + "".join(lines)).job.step == 1_999_999_998


def test_a_containers_stamps_time_the_steps(tmp_path):
    log = "".join(f"{at(2 * n, '%FT%T')}.0Z step {n} loss 2.1\n" for n in range(1, 9))

    assert report_of(tmp_path, log).job.step_s == 2


def test_a_log_of_too_many_steps_to_read_each(tmp_path, monkeypatch):
    monkeypatch.setattr(scanner, "_FREE_PROGRESS", 0)

    def many(first, last, since):
        return steps(first, last, since).replace("tps: 5", "tps: 5" + " " * 100)

    save = titan(40_000, "Finished saving the checkpoint in 0.00 seconds.")
    log = many(0, 20_000, 0) + save + many(20_000, 30_000, 40_000) + gave_up(60_000)

    assert summed_up(report_of(tmp_path, log)) == ("failed", 0, 30_000, 10_000, 20_000)


@pytest.mark.parametrize("restarts", [True, False])
def test_a_rank_that_missed_a_failed_node_is_its_victim(tmp_path, restarts):
    lost = traceback("RuntimeError: Connection closed by peer", "[rank1]: ") + failed(10, 1)
    end = "srun: error: Node failure on n2\n" + cancelled(" DUE TO NODE FAILURE", at="12:05:00")
    if restarts:
        end += said(0, "Received 15 death signal, shutting down workers", day="0310 12:05")
    else:
        lost += table((1, 1, 1, 11), at="12:00:10")

    report = report_of(tmp_path, started(0) + lost + end)
    assert (report.job.restarts, causes(report, "type", "node")) == (0, [("node_lost", "n2")])
    assert (report.cycles[-1].victims, report.job.lost_s) == ([1], 290)


def real_truths():
    return [json.loads(line) for line in (REAL / "truth.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("truth", real_truths(), ids=lambda truth: truth["file"])
def test_a_real_trainers_log_agrees_with_its_journal(truth):
    found = figures(ft_profiling.load(REAL / truth["file"]))

    assert differences(found, truth, truth["file"].partition("-")[0] not in UNTIMED_RESTARTS) == []


@pytest.mark.parametrize("name", ["lightning-restarted.log", "lightning-relaunched.log"])
def test_a_real_restart_with_no_time_after_it_is_marked_as_a_lower_bound(name):
    report = ft_profiling.load(REAL / name)

    job = report.job
    assert job.lost_is_lower_bound and job.wall_is_lower_bound
    assert report.cycles[1].total_is_lower_bound and job.mean_time_between_failures_s is None


@pytest.mark.parametrize("trainer", ["plain", "Hugging Face"])
@pytest.mark.parametrize("ending", ["", gave_up(300)], ids=["cut off", "failed"])
def test_a_restart_is_exact_only_if_a_time_places_the_steps_after_it(tmp_path, trainer, ending):
    log = launcher(started, 0) + steps(0, 70, 20, trainer) + BAD_SAMPLE + launcher(failed, 160, 1)

    report = report_of(tmp_path, log + steps(40, 90, 200, trainer) + ending)
    restart, placed = report.cycles[1], bool(trainer == "plain" or ending)
    assert restart.total_is_lower_bound == report.job.wall_is_lower_bound == (not placed)
    assert (restart.total_s == 42) if placed else (restart.length_s < 42)


@pytest.mark.heavy
@pytest.mark.parametrize("trainer", ["hugging_face_at_info", "lightning", "mmengine"])
def test_the_installed_trainer_still_logs_as_we_expect(cluster, tmp_path, trainer):
    log, truth = run(cluster, trainer, relaunched=False)

    found = figures(report_of(tmp_path, log))
    assert differences(found, truth, trainer not in UNTIMED_RESTARTS) == []


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize(
    ("words", "path"),
    [
        ("saved checkpoint ckpt/step_00060.pt", "ckpt/step_00060.pt"),
        ("Saved checkpoint to '/data/run-1/step_60'.", "/data/run-1/step_60"),
        ("checkpoint saved: last.pt", "last.pt"),
        ("Checkpoint written to out/last.pt", "out/last.pt"),
        ("wrote checkpoint out/last.pt", "out/last.pt"),
        ("saved checkpoint at 60/100", None),
    ],
)
def test_a_scripts_own_line_gives_the_checkpoint_with_or_without_times(
    tmp_path, timed, words, path
):
    lines = [f"step {step} loss 2.5" for step in range(5, 61, 5)] + [words, "step 65 loss 2.4"]
    log = "".join(f"{at(index) * timed} {line}\n".lstrip() for index, line in enumerate(lines))
    job = report_of(tmp_path, log + BAD_SAMPLE).job

    assert (job.step, job.checkpoint.step, job.checkpoint.path) == (65, 60, path)
    assert (job.checkpoint.saved_at is not None) == timed
