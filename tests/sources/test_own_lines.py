"""ft_profiling's own lines, among Slurm's."""

import pytest

from tests.sources.samples import cancelled, causes, failed, report_of, said, started, table, warns

SUMMARY = (
    "[ft_profiling] Fault tolerance summary: the job was interrupted; 0 restarts, "
    "2.58 s lost of 60 s (4%)\n"
)


def startup(host):
    return f"[ft_profiling] Startup on {host} took 58.0 s\n"


@pytest.mark.parametrize("before", ["", startup("n2")])
def test_a_startup_that_a_cancel_cut_short_is_no_second_launch(tmp_path, before):
    signal = said(0.1, "Received 15 death signal, shutting down workers", day="0310 12:01")
    log = started(0) + before + cancelled("") + startup("n1") + signal + SUMMARY
    report = report_of(tmp_path, log)

    assert (report.job.end_cause.reason, report.job.verdict.action) == ("cancelled", "stop")
    assert not warns(report, "Others, for --job")


@pytest.mark.parametrize("host", ["n1", "n2"])
def test_a_startup_after_a_requeue_is_of_the_next_launch(tmp_path, host):
    log = started(0) + startup("n1") + cancelled(" DUE TO JOB REQUEUE") + startup(host)
    report = report_of(tmp_path, log)

    assert (report.job.restarts, causes(report, "reason")) == (1, [("requeued",)])


STALL = "[ft_profiling] Stall: no step for {}. The suspect is rank 1. The job is left alone.\n"
OF_A_HANG = {
    "earlier": STALL.format("60.2 s")
    + "[ft_profiling] Fault tolerance summary: the job was interrupted; 0 restarts, 93.3 min lost "
    "of 100.0 min (93%)\nJob 7, 1 node, 2 ranks\n\nNote: A stall began 420 s into the job.\n",
    "present": STALL.format("1m")
    + "[ft_profiling] Fault tolerance summary: the job was interrupted after step 400; 0 restarts, "
    "1h 33m lost of 1h 40m (93%)\n\n"
    "Cause    12:07:00, after step 400: rank 1 on n1 hung for 1h 33m\n"
    "Resume   /ckpt/step-300 (step 300, saved at 12:05:00); 100 steps will be redone\n"
    "Also     12:01:00, after step 9: rank 0 on n1 raised an exception at fit.py:8\n"
    "         RuntimeError: CUDA error: uncorrectable ECC error encountered\n",
}


@pytest.mark.parametrize("release", OF_A_HANG)
def test_a_summary_of_any_release_gives_a_hangs_length_and_no_steps_or_errors(tmp_path, release):
    report = report_of(tmp_path, startup("n1") + OF_A_HANG[release])

    assert causes(report, "type", "rank", "message") == [
        ("hang", 1, "No step completed in its last 5580 s.")
    ]
    assert (report.job.outcome, report.job.step) == ("interrupted", None)
    assert warns(report, "lost of 100.0 min" if release == "earlier" else "lost of 1h 40m")


@pytest.mark.parametrize("cost", ["1 restart, 2.20 s lost of 5.69 s", "1 restart, 2.2s lost of 6s"])
def test_a_job_whose_summary_says_that_it_succeeded_did(tmp_path, cost):
    log = (
        'Traceback (most recent call last):\n  File "job.py", line 2, in <module>\nKeyError: 1\n'
        + startup("n1")
        + "[ft_profiling] Restart 1 on n1 took 1s: rank 0 on n1 raised an exception\n"
        + f"[ft_profiling] Fault tolerance summary: the job succeeded; {cost} (39%)\n"
    )
    job = report_of(tmp_path, log).job

    assert (job.outcome, job.restarts) == ("succeeded", 1)


def test_a_rank_that_left_is_not_taken_for_the_one_that_torchrun_names(tmp_path):
    ours = "[ft_profiling] Shutdown on n1 took 2s: rank 1 on n1 exited with code 0 (not certain)\n"
    report = report_of(tmp_path, started(0) + failed(9, 0) + ours + table((0, 0, 1, 10)))

    assert (len(report.nodes), causes(report, "rank")) == (1, [(0,)])
