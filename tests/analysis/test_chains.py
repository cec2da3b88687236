"""Launches that continue one another by their checkpoints, and launches that overlap."""

import cProfile
import pstats

import pytest

from tests.analysis.launches import write_chain, write_launch
from tests.cluster import ft_profile
from tests.replay import report_of


def test_a_launch_that_loads_an_earlier_ones_checkpoint_continues_its_job(tmp_path):
    write_launch(tmp_path, 0, range(1, 8), saves=("c", 5))
    write_launch(tmp_path, 200, range(6, 11), loads="c", outcome="succeeded")

    report = report_of(tmp_path)
    assert (report.job.id, report.job.restarts, report.warnings) == ("launch-0", 1, [])
    assert (report.cycles[1].total_s, report.cycles[1].phases_s["rescheduling"]) == (140, 120)
    assert report.goodput.redone_steps == 2


@pytest.mark.parametrize(
    ("first", "second", "continues"),
    [
        ({"outcome": "interrupted"}, {}, True),
        ({"outcome": None}, {}, True),
        ({"outcome": "succeeded"}, {}, False),
        ({"outcome": "succeeded", "job_name": "a"}, {"job_name": "a"}, True),
        ({"outcome": "succeeded", "job_name": "a"}, {"job_name": "b"}, False),
        ({}, {"entrypoint": "evaluate.py"}, False),
        ({}, {"loads": "another"}, False),
        ({}, {"loads": None}, True),
        ({}, {"loads": None, "steps": range(1, 6)}, False),
        ({}, {"start": 75}, False),
        ({"job_id": "named"}, {}, True),
        ({}, {"job_id": "named"}, False),
    ],
)
def test_what_it_takes_to_continue(tmp_path, first, second, continues):
    write_launch(tmp_path, 0, range(1, 8), saves=("c", 5), **first)
    write_launch(tmp_path, **{"start": 200, "steps": range(6, 11), "loads": "c", **second})

    assert report_of(tmp_path).job.restarts == continues


DAY, THREE_WEEKS = 86_400, 21 * 86_400


@pytest.mark.parametrize(
    ("outcome", "wait", "both", "parked"),
    [
        ("failed", THREE_WEEKS, {}, THREE_WEEKS - DAY),
        ("SIGTERM", THREE_WEEKS, {}, THREE_WEEKS - DAY),
        ("SIGINT", THREE_WEEKS, {}, THREE_WEEKS),
        ("SIGINT", 600, {}, 600),
        ("failed", DAY, {}, 0),
        ("failed", THREE_WEEKS, {"slurm_job": "7"}, 0),
        ("SIGINT", THREE_WEEKS, {"job_id": "named"}, 0),
    ],
)
def test_the_wait_for_a_launch_by_hand_is_parked(tmp_path, outcome, wait, both, parked):
    end = write_launch(tmp_path, 0, range(1, 8), saves=("c", 5), outcome=outcome, **both)
    write_launch(tmp_path, end + wait, range(6, 11), loads="c", outcome="succeeded", **both)

    report = report_of(tmp_path)
    shares, waited = report.goodput.seconds, wait - parked
    assert (shares["parked"], shares["rescheduling"], shares["other"]) == (parked, waited, 0)
    assert report.job.lost_s == report.cycles[1].lost_s == waited + 10 + 20
    assert report.goodput.ratio == pytest.approx(100 / (140 + waited), abs=1e-6)
    assert report.job.device_hours_lost == pytest.approx(30 / 3600, abs=1e-6)


def test_the_summary_and_the_page_leave_parked_time_out_of_their_shares(tmp_path):
    end = write_launch(tmp_path, 0, range(1, 8), saves=("c", 5), outcome="SIGINT")
    write_launch(tmp_path, end + THREE_WEEKS, range(6, 11), loads="c", outcome="succeeded")

    for form in ("text", "html"):
        told = ft_profile("report", tmp_path, f"--format={form}").stdout
        assert "30s lost of 2m 20s (21%); parked for 21d" in told


def test_a_job_is_found_by_the_schedulers_id_of_any_of_its_launches(tmp_path):
    write_launch(tmp_path, 0, range(1, 8), saves=("c", 5), slurm_job="11")
    write_launch(tmp_path, 200, range(6, 11), loads="c", slurm_job="13", slurm_array="12_3")
    write_launch(tmp_path, 400, range(1, 3), slurm_job="14")

    assert {report_of(tmp_path, job_id=name).job.id for name in ("11", "12_3")} == {"launch-0"}


def test_launches_in_two_folders_are_two_jobs(tmp_path):
    write_launch(tmp_path / "a", 0, range(1, 8), saves=("c", 5))
    write_launch(tmp_path / "b", 200, range(6, 11), loads="c")

    assert report_of(tmp_path).job.restarts == 0


def test_a_launch_that_saved_nothing_stays_in_the_chain(tmp_path):
    write_launch(tmp_path, 0, range(1, 8), saves=("c", 5))
    write_launch(tmp_path, 200, range(6, 8), loads="c")
    write_launch(tmp_path, 400, range(6, 9), loads="c")

    report = report_of(tmp_path)
    assert (report.job.restarts, report.goodput.redone_steps) == (2, 2 + 2 + 3)


def test_a_path_belongs_to_the_job_that_wrote_it_last(tmp_path):
    write_launch(tmp_path, 0, range(1, 8), saves=("latest", 5))
    write_launch(tmp_path, 200, range(1, 8), saves=("latest", 5))
    write_launch(tmp_path, 400, range(6, 9), loads="latest")

    assert report_of(tmp_path).job.id == "launch-200"


def test_launches_that_overlap_under_one_id_are_jobs_of_their_own(tmp_path):
    write_launch(tmp_path, 0, range(1, 101), outcome="succeeded", job_id="llama", node="a")
    write_launch(tmp_path, 1, range(1, 11), job_id="llama", node="b")
    write_launch(tmp_path, 141, range(15, 101), outcome="succeeded", job_id="llama", node="b")

    steady, restarted = (report_of(tmp_path, job_id=name) for name in ("llama", "llama#2"))
    assert (steady.job.restarts, steady.job.lost_s, steady.job.wall_s) == (0, 0, 1010)
    assert (restarted.job.restarts, restarted.cycles[1].total_s) == (1, 50)
    for report in (steady, restarted):
        assert any("ran at the same time" in text and "llama#2" in text for text in report.warnings)


@pytest.mark.parametrize("header", [{}, {"job_id": "named"}], ids=["by-checkpoint", "by-id"])
def test_twice_the_launches_take_twice_the_calls(tmp_path, header):
    def calls(length):
        write_chain(tmp_path / str(length), length, **header)
        with cProfile.Profile() as profile:
            report = report_of(tmp_path / str(length))
        assert (report.job.restarts, report.goodput.redone_steps) == (length - 1, length)
        return pstats.Stats(profile).total_calls

    calls(2)  # the imports
    assert calls(80) < 2.03 * calls(40)
