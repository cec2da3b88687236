"""A training in a format of its own is known to have finished by how its log ends."""

import pytest

import ft_profiling
from ft_profiling.sources.logs import last_lines
from tests.sources.samples import causes, report_of, started, traceback, uncaught, warns

EPOCHS = {
    "a summary": lambda n: f"Epoch {n:03} in fold A | mean loss: 0.{n}\n",
    "a heading": lambda n: f"== Starting epoch {n} ==\n" + "loss 0.3\n" * 4 + "val acc 0.5\n",
    "batches": lambda n: "".join(f"epoch={n} [{at}] loss=0.3\n" for at in range(6)),
    "a bar": lambda n: (
        "".join(f"\rEpoch {n}: {25 * at}%|#| {at}/4 [00:01<00:01, loss=0.3]" for at in range(5))
        + "\n"
    ),
    "Keras": lambda n: (
        f"Epoch {n}\n" + "".join(f"\r{at}/4 [==>..] - loss: 0.3" for at in range(1, 5)) + "\n"
    ),
}


def epochs(form, last, first=1):
    return "".join(map(EPOCHS[form], range(first, last + 1)))


def steps(last):
    return "".join(f"step {n} loss 0.3\n" for n in range(10, last + 1, 10))


@pytest.fixture
def outcome(tmp_path):
    return lambda *logs: report_of(tmp_path, *logs).job.outcome


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("form", EPOCHS)
def test_the_last_of_the_epochs_that_were_set_is_a_success_once_whole(outcome, form, first):
    log = "Namespace(max_epoch=6)\n" + epochs(form, 4 + first, first)
    last = EPOCHS[form](5 + first)
    half = "".join(last.splitlines(keepends=True)[:3]) * (form != "a summary")

    assert list(map(outcome, (log, log + half, log + last))) == ["unknown", "unknown", "succeeded"]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("python train.py --epochs 6", "succeeded"),
        ("  Num Epochs = 6", "succeeded"),
        ("trainer.max_epochs ........ 6", "succeeded"),
        ("Max. epochs for training: 6", "succeeded"),
        ("Training for 6 epochs", "succeeded"),
        ("{'lr': 0.1, 'epoch': 6}", "succeeded"),
        ("epochs: 9\nepochs: 6", "succeeded"),
        ("epochs: 9\nwarmup_epochs: 6", "unknown"),
        ("save_every_epoch: 6", "unknown"),
        ("Loaded runs/epoch=6-step=90.ckpt", "unknown"),
        ("epochs: 3", "unknown"),
    ],
)
def test_the_ways_to_state_a_total(outcome, setting, expected):
    assert outcome(f"{setting}\n{epochs('a summary', 6)}") == expected


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("max_steps=3000", "succeeded"),
        ("Total optimization steps = 3005", "succeeded"),
        ("max_iters: 3010", "unknown"),
        ("warmup_steps=3000", "unknown"),
    ],
)
def test_steps_that_come_to_their_setting(outcome, setting, expected):
    assert outcome(f"{setting}\n{steps(3000)}") == expected


@pytest.mark.parametrize(
    "words", ["All done in 52 s", "Test accuracy: 0.91", "Model saved to out.pt", "训练结束"]
)
@pytest.mark.parametrize("form", EPOCHS)
def test_closing_words_count_if_they_are_new_and_follow_a_whole_epoch(outcome, form, words):
    words += "\n"
    half = "".join(EPOCHS[form](7).splitlines(keepends=True)[:3]).rstrip() + "\n"

    assert outcome(epochs(form, 6) + words) == "succeeded"
    assert outcome(epochs(form, 3) + words + epochs(form, 6, 4) + words) == "unknown"
    assert form == "a summary" or outcome(epochs(form, 6) + half + words) == "unknown"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("Converged, all done.", "succeeded"),
        ("Early stop, since the loss is flat", "succeeded"),
        ("EarlyStopping counter: 1 out of 7", "unknown"),
        ("Test accuracy: 0.91", "unknown"),
        ("Finished saving the checkpoint", "unknown"),
        ("Fold 1 finished", "unknown"),
        ("Upload failed\nDone.", "unknown"),
        ("Done.\n" + "reading a file\n" * 40, "unknown"),
    ],
)
@pytest.mark.parametrize(
    "log", ["epochs: 9\n" + epochs("batches", 6), "max_steps: 900\n" + steps(300)], ids=["a", "b"]
)
def test_short_of_its_total_only_words_on_the_whole_training_count(outcome, log, words, expected):
    assert outcome(f"{log}{words}\n") == expected


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [(1, 9000, "succeeded"), (0, 8999, "succeeded"), (1, 8999, "unknown")],
)
def test_a_long_logs_start_has_the_total_and_the_first_epoch(
    outcome, monkeypatch, first, last, expected
):
    monkeypatch.setattr(last_lines, "_TAIL_KEPT", 100_000)

    assert outcome("max_epoch: 9000\n" + epochs("a heading", last, first)) == expected


def test_a_bar_of_epochs(outcome):
    bars = [f"\rEpoch: {20 * n}%|#| {n}/5 [00:0{n}<00:01,  1.00it/s]" for n in range(6)]

    assert (outcome("".join(bars[:4])), outcome("".join(bars))) == ("unknown", "succeeded")


@pytest.mark.parametrize(("after", "expected"), [("", "unknown"), ("\r      \r", "succeeded")])
def test_a_log_that_ends_within_a_bar_was_cut(outcome, after, expected):
    log = steps(300) + "Training completed\n\rTesting: 30%|#| 30/100 [00:03<00:07]"

    assert outcome(log + after) == expected


def test_what_follows_the_last_epoch_may_undo_the_success(outcome):
    log = "epochs: 6\n" + epochs("a summary", 6)

    assert outcome(log + uncaught("KeyError: 1") + "Done.\n") == "failed"
    assert outcome(log + epochs("a summary", 3)) == "unknown"
    assert outcome(log + steps(50)) == "unknown"


def test_an_earlier_launchs_epochs_do_not_finish_a_later_one(outcome):
    assert outcome("epochs: 6\n" + epochs("a heading", 6) + started(0) + "reading\n") == "unknown"


def test_closing_words_in_stdout_do_not_hide_an_error_in_stderr(tmp_path):
    (tmp_path / "job.out").write_text(epochs("a summary", 6) + "Job finished\n")
    (tmp_path / "job.err").write_text(uncaught("KeyError: 1"))

    assert ft_profiling.load(tmp_path).job.outcome == "failed"


def test_an_error_that_was_caught_is_outlived_by_trainings_that_share_the_file(outcome):
    lines = "".join(f"Epoch {n}/90 loss 0.3\n" for n in (25, 23, 25, 24, 23, 24))

    assert outcome(epochs("a summary", 30) + traceback("OSError: busy") + lines) == "unknown"


def test_epochs_without_times_are_later_work_than_a_failure(tmp_path):
    lines = (f"Epoch {e} step {n}/50 loss 0.3\n" for e in (1, 2) for n in range(10, 51, 10))
    log = "2025-03-10 03:00:00 reading\n" + uncaught("KeyError: 1") + "reading\n" * 20

    report = report_of(tmp_path, log + "2025-03-10 14:00:00 reading\n" * 2 + "".join(lines))
    assert (report.job.outcome, report.job.step) == ("unknown", 100)
    assert warns(report, "1 of these 2 jobs")


@pytest.mark.parametrize(
    ("words", "signal"),
    [
        ("Terminated", "SIGTERM"),
        ("run.sh: line 4:  4711 Terminated              python train.py", "SIGTERM"),
        ("Training was interrupted by the user\nSaved the model\nDone.", "SIGINT"),
        ("Detected KeyboardInterrupt, attempting graceful shutdown ...", "SIGINT"),
    ],
)
def test_a_signal_that_only_the_last_lines_name(tmp_path, words, signal):
    report = report_of(tmp_path, f"{steps(300)}{words}\n")

    assert (report.job.outcome, causes(report, "signal")) == ("interrupted", [(signal,)])


def test_a_monitor_that_the_script_stops_is_not_the_job(outcome):
    stopped = "run.sh: line 9:  4711 Terminated              nvidia-smi -l 5\n"

    assert outcome("epochs: 6\n" + epochs("a summary", 6) + stopped) == "succeeded"


def test_a_training_is_known_though_its_settings_fill_the_start_of_the_log(outcome):
    log = "a_setting: true\n" * 20_000 + "[E 0 | it 100] loss 0.3\n" * 10_000

    assert outcome(log) == "unknown"


def test_an_early_stop_that_names_its_epoch(outcome):
    log = "".join(f"  Epoch {n}/9\n" + "  loss 0.3\n" * 4 for n in range(1, 7))

    assert outcome(log) == "unknown"
    assert outcome(log + "  Epoch 6: Early stopping.\n  Saved to out/final\n") == "succeeded"


@pytest.mark.parametrize(("last", "expected"), [(500, "succeeded"), (300, "unknown")])
def test_steps_in_round_brackets_after_the_epoch(outcome, last, expected):
    lines = (f"Epoch:[1/1]({n}/500), loss: 0.3\n" for n in range(10, last + 1, 10))

    assert outcome("".join(lines)) == expected


def test_steps_that_are_counted_over_all_epochs_as_acc_iter(tmp_path):
    lines = (f"2025-03-10 12:0{n}:00 epoch: 0/36, acc_iter={50 * n}, loss=0.3\n" for n in (1, 2, 3))

    assert report_of(tmp_path, "".join(lines)).job.step == 150


def of_nine(last, after=""):
    return "".join(f"Epoch {n}/9 loss 0.3 after step {40 * n}\n{after}" for n in range(1, last + 1))


@pytest.mark.parametrize("each", ["", "Finished training on shard A\n"])
@pytest.mark.parametrize(("last", "expected"), [(1, "unknown"), (4, "unknown"), (9, "succeeded")])
def test_the_end_of_one_training_is_not_that_of_the_next(outcome, each, last, expected):
    first = "".join(f"Epoch {n}/9 loss 0.3\n{each}" for n in range(1, 10)) + "Training complete\n"

    assert outcome(first + of_nine(last, each)) == expected


def test_trainings_that_each_stop_early_in_the_same_words(outcome):
    epochs_of_nine = "".join(f"Epoch {n}/9 loss 0.3\n" for n in range(1, 6))

    assert outcome((epochs_of_nine + "Early stopping triggered\n") * 2) == "succeeded"


def test_words_of_the_end_that_follow_every_epoch(outcome):
    log = "".join(f"Epoch {n} loss 0.3\nFinished training on shard A\n" for n in range(1, 6))

    assert (outcome(log), outcome(log + "All done\n")) == ("unknown", "succeeded")


@pytest.mark.parametrize(("last", "expected"), [(4, "unknown"), (6, "succeeded")])
def test_nccl_closing_its_communicator_says_nothing_of_the_outcome(outcome, last, expected):
    closed = "n1:7:7 [0] NCCL INFO comm 0x5a rank 0 nranks 2 - Abort COMPLETE\n"

    assert outcome("epochs: 6\n" + epochs("a summary", last) + closed) == expected


@pytest.mark.parametrize(
    ("why", "expected"),
    [
        ("acc did not improve in the last 3 records. Best score: 0.9.", "succeeded"),
        ("acc = nan is not finite. Previous best value was 0.9.", "unknown"),
    ],
)
def test_lightnings_early_stop_on_the_line_of_its_bar(outcome, why, expected):
    log = epochs("a bar", 6).rstrip() + f"Monitored metric {why} Signaling Trainer to stop.\n"

    assert outcome(log) == expected


def test_a_finished_training_that_is_extended_can_finish_again(tmp_path):
    def launch(hour, first, last):
        start = f"2025-03-10 {hour}:00:00 a setting\n" * 40
        return start + epochs("a summary", last, first) + "Training complete\n"

    job = report_of(tmp_path, launch(10, 1, 4) + launch(12, 5, 9) + launch(14, 5, 8)).job
    assert (job.outcome, job.lost_s) == ("succeeded", 0)
