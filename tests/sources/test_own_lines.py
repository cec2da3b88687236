"""ft_profiling's own lines, among Slurm's."""

import pytest

from tests.sources.samples import cancelled, causes, report_of, said, started, warns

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
