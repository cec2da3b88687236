"""A job's steps are in one file, and its tracebacks, which have no time, in another."""

import pytest

import ft_profiling
from tests.sources.samples import cancelled, causes, counted, saved, uncaught, warns

NAN = uncaught("FloatingPointError: loss is NaN")
ECC = uncaught("RuntimeError: CUDA error: uncorrectable ECC error encountered", 11)
ECC += "srun: error: n07: task 11: Exited with exit code 1\n"
NO_MODULE = uncaught("ModuleNotFoundError: No module named 'apex'")
BROKE_OFF, AGAIN, ONCE_MORE = counted(0, 250, 0), counted(200, 250, 600), counted(200, 250, 800)
FINISHED = counted(200, 500, 1000)


def split(folder, out, err):
    return ft_profiling.load(saved(folder, out, "slurm-77.out"), saved(folder, err, "slurm-77.err"))


def story(report):
    job, found = report.job, causes(report, "type", "category", "node", "rank", "step", "certain")
    return job.outcome, job.verdict.action, job.restarts, job.lost_s, found


@pytest.mark.parametrize(
    ("parts", "outcome", "action"),
    [
        ([BROKE_OFF, NAN, FINISHED], "succeeded", "done"),
        ([BROKE_OFF, ECC, FINISHED], "succeeded", "done"),
        ([BROKE_OFF, ECC, AGAIN, NAN, FINISHED], "succeeded", "done"),
        ([BROKE_OFF, NAN, AGAIN, NAN, ONCE_MORE, NAN], "failed", "stop"),
        ([BROKE_OFF, NAN, AGAIN, ECC], "failed", "exclude"),
        ([BROKE_OFF, NAN, counted(200, 400, 600)], "unknown", "restart"),
        (
            [BROKE_OFF, NAN, AGAIN, cancelled(" DUE TO TIME LIMIT", at="12:11:50")],
            "interrupted",
            "restart",
        ),
        (
            [BROKE_OFF, cancelled(" DUE TO PREEMPTION", at="12:08:30"), AGAIN, NAN, FINISHED],
            "succeeded",
            "done",
        ),
    ],
    ids=range(8),
)
def test_two_files_tell_what_one_would(tmp_path, parts, outcome, action):
    apart = story(split(tmp_path, "".join(parts[::2]), "".join(parts[1::2])))

    assert apart[:2] == (outcome, action)
    assert apart == story(ft_profiling.load(saved(tmp_path, "".join(parts), "slurm-77.log")))


def test_an_error_of_the_start_is_not_that_of_a_training_that_finished(tmp_path):
    report = split(tmp_path, counted(0, 500, 0), NO_MODULE)

    assert (report.job.outcome, report.job.verdict.action) == ("succeeded", "done")
    assert warns(report, "earlier try: ModuleNotFoundError: No module named 'apex'")


@pytest.mark.parametrize("name", ["slurm-77.err", "rank11.log"])
def test_without_an_order_nothing_is_certain_against_a_training_that_finished(tmp_path, name):
    err = ECC if name.endswith("err") else ECC.partition("srun")[0]
    out = saved(tmp_path, counted(0, 500, 0), "slurm-77.out")
    report = ft_profiling.load(out, saved(tmp_path, err, name))

    assert (report.job.outcome, report.job.verdict.action) == ("unknown", "restart")
    assert causes(report, "category", "certain") == [("hardware", False)]


def test_a_time_before_the_error_shows_that_it_followed_the_training(tmp_path):
    report = split(tmp_path, counted(0, 500, 0), "2025-03-10 12:17:00 INFO uploading\n" + NAN)

    assert (report.job.outcome, causes(report, "certain")) == ("failed", [(True,)])


@pytest.mark.parametrize(("out", "err"), [(BROKE_OFF + AGAIN, NAN), (BROKE_OFF, 2 * NAN)], ids="ab")
def test_errors_that_are_not_as_many_as_the_breaks_are_not_certain(tmp_path, out, err):
    report = split(tmp_path, out + FINISHED, err)

    assert report.job.outcome == "succeeded"
    assert causes(report, "category", "certain")[0] == ("numerical", False)
