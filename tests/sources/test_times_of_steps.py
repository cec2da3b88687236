"""Steps whose lines have a part of the date, or none."""

import re

import pytest

from tests.sources.samples import counted, report_of, uncaught

RESUMED = counted(0, 250, 0) + uncaught("KeyError: 1") + counted(200, 500, 900)


def stamped(form, log):
    return re.sub(r"2025-03-10 (\S+)", form, log)


@pytest.mark.parametrize("form", [r"[03/10 \1 d2.utils.events]:", r"[03/10 \1] d2.engine"])
def test_detectron2s_dates_time_the_wait_too(tmp_path, form):
    job = report_of(tmp_path, stamped(form, RESUMED)).job

    assert (job.restarts, job.lost_s) == (1, pytest.approx(500, abs=1))


@pytest.mark.parametrize("form", [r"[\1]", r"\1,250", r"INFO \1"])
def test_a_time_of_day_gives_the_redone_steps_but_not_the_wait(tmp_path, form):
    report = report_of(tmp_path, stamped(form, RESUMED))

    assert (report.job.outcome, report.goodput.redone_steps) == ("succeeded", 50)
    assert report.job.lost_s == pytest.approx(100, abs=1)
    assert report.job.lost_is_lower_bound


def test_midnight_is_no_restart(tmp_path):
    times = ("23:58:00", "23:59:00", "00:00:00", "00:01:00")
    log = "".join(f"[{at}] step {10 * n} loss 0.3\n" for n, at in enumerate(times, 1))

    job = report_of(tmp_path, log).job
    assert (job.restarts, job.step, job.wall_s) == (0, 40, pytest.approx(240, abs=1))


def test_nor_is_a_rank_whose_lines_come_late(tmp_path):
    ahead, behind = counted(20, 250, 40).splitlines(True), counted(0, 230, 0).splitlines(True)
    log = "".join(one + other for one, other in zip(ahead, behind, strict=True))

    job = report_of(tmp_path, stamped(r"[\1]", log)).job
    assert (job.restarts, job.lost_s, job.step) == (0, 0, 250)
