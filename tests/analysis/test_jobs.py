"""Which launches are one job."""

import pytest

from tests.analysis.launches import write_launch
from tests.replay import Node, report_of


def launch(folder, start, outcome, job_id="job"):
    node = Node(folder, start=start, job_id=job_id).start(start + 1, start + 2, start + 3)
    if outcome == "failed":
        node.fail(start + 48, start + 49, failed_rank=0, exit_code=1)
    return node.close(start + 50, outcome) if outcome else node.vanish()


@pytest.mark.parametrize(
    ("outcome", "cause", "total", "rescheduling"),
    [
        ("failed", "exit", 55, 50),
        ("succeeded", "relaunch", 53, 50),
        ("interrupted", "interrupted", 53, 50),
        (None, "node_lost", 100, 97),
    ],
)
def test_launches_with_one_job_id_are_one_job(tmp_path, outcome, cause, total, rescheduling):
    launch(tmp_path, 0, outcome)
    launch(tmp_path, 100, "succeeded")

    report = report_of(tmp_path)
    _, restart = report.cycles
    assert (restart.kind, restart.cause.type, restart.total_s) == ("restart", cause, total)
    assert restart.phases_s["rescheduling"] == rescheduling
    assert (report.job.id, report.job.wall_s, report.job.outcome) == ("job", 150, "succeeded")
    assert len(report.nodes) == 1


def test_under_slurm_only_a_higher_restart_count_continues_a_job(tmp_path, monkeypatch):
    for start, job, count in ((0, "7", "0"), (100, "7", "0"), (200, "7", "1"), (300, "8", "2")):
        monkeypatch.setenv("SLURM_JOB_ID", job)
        monkeypatch.setenv("SLURM_RESTART_COUNT", count)
        launch(tmp_path, start, "interrupted", job_id=None)

    latest = report_of(tmp_path)
    others = latest.warnings[-1].removesuffix(".").partition("--job: ")[2].split(", ")
    assert latest.job.id.startswith("8-")
    assert [name[:2] for name in others] == ["7-", "7-"]
    assert [report_of(tmp_path, job_id=name).job.restarts for name in others] == [0, 1]


def test_rescheduling_is_a_share_of_its_own_in_goodput(tmp_path):
    Node(tmp_path).start(0, 0, 0).steps([1, 2, 3], 10, 10).close(30, "interrupted")
    Node(tmp_path, start=100).start(100, 100, 100).steps([3, 4], 115, 10).close(125)

    seconds = report_of(tmp_path).goodput.seconds
    assert [seconds[name] for name in ("productive", "redone", "restart", "rescheduling")] == [
        40,
        10,
        5,
        70,
    ]


@pytest.mark.parametrize(
    ("earlier", "first", "joined"),
    [
        ([(1, 8, "failed")], 6, True),
        ([(1, 8, "succeeded"), (1, 3, "failed"), (1, 8, "failed")], 6, True),
        ([(1, 8, "succeeded")], 6, False),
        ([(1, 4, "failed")], 6, False),
        ([(1, 8, "failed"), (1, 7, "failed")], 6, False),
        ([(6, 8, "failed")], 6, False),
    ],
    ids=["one", "one of three", "done", "never got there", "either", "both begin at 6"],
)
def test_steps_alone_join_a_launch_to_the_only_job_that_it_can_go_on_from(
    tmp_path, earlier, first, joined
):
    for index, (begin, last, outcome) in enumerate(earlier):
        write_launch(tmp_path, 200 * index, range(begin, last + 1), outcome=outcome)
    write_launch(tmp_path, 1000, range(first, 12), outcome="succeeded")

    report = report_of(tmp_path)
    assert (report.job.restarts, report.goodput.redone_steps) == ((1, 3) if joined else (0, 0))
