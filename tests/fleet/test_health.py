"""Which jobs are unhealthy now, in `jobs --check` and in `status`."""

import json
import re
import time

import pytest

from tests.fleet.journals import write_job
from tests.replay import EPOCH

BOTH = ("n1", "n2")
LIVE = {"outcome": None, "live": BOTH}
CRASHES = [("n1", "bug")] * 3


@pytest.mark.parametrize(
    ("job", "health", "problem"),
    [
        (LIVE, "running", None),
        ({**LIVE, "stall": True}, "stalled", r"no step for \dm( \d+s)?; suspect: rank 1 on n2"),
        ({**LIVE, "live": ("n1",)}, "lost", "n2 fell silent"),
        ({"outcome": None}, "lost", "all its agents fell silent"),
        ({**LIVE, "faults": CRASHES, "redo": True}, "running", "restarts in a loop: 3 failures"),
        ({**LIVE, "faults": CRASHES[:2], "redo": True}, "running", None),
        ({**LIVE, "faults": CRASHES * 3}, "running", None),
        ({"outcome": "failed", "faults": CRASHES, "redo": True}, "ended", None),
    ],
)
def test_check_fails_for_a_job_that_should_be_running(tmp_path, run, job, health, problem):
    start = time.time() - EPOCH - 3600
    write_job(tmp_path, "it", start=start, **job)
    write_job(tmp_path, "newer", start=start + 3000)

    code, output, _ = run("jobs", tmp_path, "--check", "--format=json")

    jobs = json.loads(output)["jobs"]
    [found] = [job for job in jobs if job["id"] == "it"]
    assert (code, found["health"]) == (int(bool(problem)), health)
    if problem:
        assert re.match(problem, found["problem"])
        assert jobs[0] == found
        assert re.match(rf"  it \[{health}\]: {problem}", run("jobs", tmp_path)[1].splitlines()[1])
    assert run("jobs", tmp_path)[0] == 0


def test_a_job_that_fell_silent_days_ago_is_no_alarm_any_more(tmp_path, run):
    write_job(tmp_path, "it", start=time.time() - EPOCH - 3 * 86_400, outcome=None)

    code, output, _ = run("jobs", tmp_path, "--check", "--format=json")

    assert (code, json.loads(output)["jobs"][0]["health"]) == (0, "lost")


def test_a_silent_job_that_slurm_has_ended_is_no_alarm(tmp_path, listing):
    write_job(tmp_path / "runs", "it", start=time.time() - EPOCH - 600, outcome=None, slurm_job="7")
    (tmp_path / "sacct.txt").write_text("JobID|State|ExitCode\n7|CANCELLED by 0|0:0\n")

    [job] = listing(tmp_path / "runs", tmp_path / "sacct.txt", "--check")["jobs"]

    assert job["health"] == "ended"


@pytest.mark.parametrize(("lines", "health"), [(4, "starting"), (13, "restarting")])
def test_a_job_between_steps_is_healthy(tmp_path, listing, lines, health):
    [journal] = write_job(tmp_path, "it", ("n1",), faults=CRASHES[:1], outcome=None, live=("n1",))
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:lines]))

    [job] = listing(tmp_path, "--check")["jobs"]

    assert job["health"] == health


def test_status_names_the_other_live_jobs(tmp_path, run):
    write_job(tmp_path, "well", start=-500, **LIVE)
    write_job(tmp_path, "hung", stall=True, **LIVE)
    write_job(tmp_path, "over", start=100)
    write_job(tmp_path, "newest", start=1000)

    text = run("status", tmp_path)[1]
    warnings = json.loads(run("status", tmp_path, "--format=json")[1])["warnings"]

    assert text.startswith("Job newest: succeeded")
    assert [line.partition("]")[0] for line in text.splitlines()[-2:]] == [
        "  hung [stalled",
        "  well [running",
    ]
    assert "hung [stalled]" in warnings[-1]
