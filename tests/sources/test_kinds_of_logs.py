"""A small log of each kind that people have, and real ones of Slurm and Ray, against the truth."""

import json
import re
import time

import pytest

import ft_profiling
from benchmarks.public_logs import wrong_fields
from ft_profiling.cli import main
from tests.sources.samples import FOLDER, causes, observed, report_of, saved, started, warns

SMALL = FOLDER / "small"
WENT_ON = ("retry-then-finish.log", "early-error-then-training.log")
TRUTHS = [json.loads(line) for line in (SMALL / "truth.jsonl").read_text().splitlines()]


def small(name):
    return ft_profiling.load(SMALL / f"{name}.log")


def slurm(job):
    return ft_profiling.load(FOLDER / "slurm" / f"slurm-{job}.out")


def summary(capsys, *words):
    assert main(["report", *map(str, words)]) == 0
    return capsys.readouterr().out


def test_every_small_log_has_a_truth():
    assert sorted(truth["file"] for truth in TRUTHS) == sorted(p.name for p in SMALL.glob("*.log"))


@pytest.mark.parametrize("truth", TRUTHS, ids=lambda truth: truth["file"])
def test_a_small_log(truth, capsys):
    report = ft_profiling.load(SMALL / truth["file"])
    assert wrong_fields(report, truth) == []
    assert report.job.lost_is_lower_bound
    printed = " ".join(summary(capsys, SMALL / truth["file"]).split())
    assert truth.get("text_says", "") in printed
    assert truth.get("text_lacks", "\n") not in printed
    if truth["type"]:
        last, went_on = report.cycles[-1], truth["file"] in WENT_ON
        assert (last.kind, report.job.restarts) == (("restart", 1) if went_on else ("final", 0))
        assert last.cause.ranks == (truth["ranks"] or [])
        assert not set(last.victims) & set(last.cause.ranks)


@pytest.mark.parametrize("format", ["text", "json", "csv", "html", "perfetto"])
def test_a_log_without_a_time_or_a_host_fits_every_format(capsys, format):
    printed = summary(capsys, SMALL / "worker-traceback-only.log", "--format", format)
    assert "No space left on device" in printed


def test_what_has_no_time_is_not_said_to_have_taken_none(capsys):
    report = small("worker-traceback-only")
    assert [cycle.total_s for cycle in report.cycles] == [None, None]
    assert report.job.mean_time_between_failures_s is None
    assert causes(report, "node") == [(None,)]
    assert warns(report, "only the file's date")
    printed = summary(capsys, SMALL / "worker-traceback-only.log")
    assert "time lost unknown" in printed
    assert " 0s" not in printed


def test_the_tables_say_which_host_has_which_rank():
    report = small("two-nodes-wrong-host")
    assert causes(report, "rank", "node") in ([(0, "node-a")], [(2, "node-b")])
    assert [node.host for node in report.nodes] == ["node-a", "node-b"]


def test_srun_says_which_host_has_which_task():
    assert causes(small("srun-task-per-gpu"), "rank", "node", "certain") == [(3, "node-b", True)]


def test_a_timeout_says_what_it_cost_and_its_ranks_are_victims():
    report = small("silent-rank-behind-a-timeout")
    assert causes(report, "rank", "node", "certain") == [(0, "node-a", False)]
    assert report.cycles[1].victims == [1, 2, 3]
    assert report.job.lost_s == pytest.approx(1801.413)
    assert report.advice == []


def test_a_peers_timeout_says_what_an_error_cost():
    report = small("deepspeed-launcher")
    assert report.job.lost_s == pytest.approx(1802.912)
    assert (report.cycles[1].victims, report.job.world_size) == ([1], 2)


def test_an_error_at_the_start_costs_the_wait_for_the_time_limit():
    assert small("error-then-time-limit").job.lost_s == pytest.approx(3600.102)


def test_another_error_before_the_time_limit_has_only_a_bound(tmp_path):
    log = (SMALL / "error-then-time-limit.log").read_text()
    report = report_of(tmp_path, log.replace("CUDA error: invalid device ordinal", "late"))
    assert causes(report, "message", "rank") == [("RuntimeError: late", 1)]
    assert report.job.lost_s < 1
    assert warns(report, "up to 60 min more may have been lost")


def test_launches_in_a_row_are_listed(capsys):
    path = SMALL / "launches-in-a-row.log"
    [(earlier_id, error)] = re.findall(
        r"Others +(\S+): (.*problem)", " ".join(summary(capsys, path).split())
    )
    assert error.endswith("ValueError: first problem")
    earlier = ft_profiling.load(path, job_id=earlier_id)
    assert (len(earlier.nodes), causes(earlier, "rank")) == (1, [(0,)])
    assert warns(ft_profiling.load(path), "2 of these 4 jobs had a failure")


def test_a_later_launch_that_shows_nothing_does_not_hide_a_failure(tmp_path):
    log = (SMALL / "no-category.log").read_text() + started(0, pid=300)
    assert causes(report_of(tmp_path, log), "category") == [("storage",)]


def test_a_job_that_was_requeued_three_times_is_one_job_on_two_nodes():
    report = slurm(16)
    assert (report.job.outcome, report.job.restarts) == ("succeeded", 3)
    assert [(node.id, node.failures_caused) for node in report.nodes] == [("n1", 0), ("n2", 3)]
    assert causes(report, "rank", "node", "category") == 3 * [(1, "n2", "hardware")]
    assert 55 < report.job.lost_s < 65.0  # its journals measured 65.0 s
    assert "--exclude=n2." in report.advice[0].text


def test_a_restart_and_then_a_requeue():
    report = slurm(15)
    assert (report.job.outcome, len(report.nodes)) == ("succeeded", 2)
    assert causes(report, "rank", "node", "category") == [(3, "n2", "crash"), (3, "n2", "hardware")]
    assert "rescheduling" in observed(report.cycles[2])


def test_a_node_that_was_set_down():
    report = slurm(4)
    assert (report.job.outcome, report.job.restarts) == ("succeeded", 1)
    assert causes(report, "type", "node", "reason") == [("node_lost", "n2", "node_failure")]


def test_a_stall_that_lasts_until_the_time_limit():
    report = slurm(13)
    assert (report.job.outcome, causes(report, "type", "ranks")) == ("interrupted", [("hang", [])])
    assert report.job.lost_s == pytest.approx(56, abs=0.5)


def test_a_stall_that_passed_is_no_cause(tmp_path):
    log = (FOLDER / "slurm" / "slurm-13.out").read_text()
    log = log.replace("0: slurmstepd", "0: [ft_profiling] Steps resumed after 9 s.\n0: slurmstepd")
    assert causes(report_of(tmp_path, log), "type", "reason") == [("interrupted", "time_limit")]


def test_a_requeue_with_a_task_for_each_gpu():
    report = slurm(14)
    assert (report.job.outcome, report.job.restarts, len(report.nodes)) == ("unknown", 1, 2)
    assert causes(report, "rank", "node", "category") == [(1, "n2", "hardware")]
    assert report.cycles[1].victims == [0]
    assert warns(report, "taken as a requeue")


def test_ray_train_restarts_its_workers():
    report = ft_profiling.load(FOLDER / "ray-train.log")
    assert (report.job.outcome, report.job.restarts, report.job.world_size) == ("unknown", 1, 2)
    assert causes(report, "rank", "message") == [(1, "RuntimeError: boom")]
    assert report.cycles[1].total_s is None


@pytest.mark.parametrize("log", [started(0), "step 1 loss 2.5\nstep 2 loss 2.4\n"])
def test_a_log_with_no_failure_says_so(tmp_path, capsys, log):
    path = saved(tmp_path, log)
    assert summary(capsys, path).splitlines()[0].endswith("no failure seen")
    assert ft_profiling.load(path).warnings[0] == "The log shows no failure."


def test_unrelated_text_is_refused_in_one_line(tmp_path, capsys):
    path = saved(tmp_path, "Step 1: boil the water.\n" + 40 * "Stir it, and avoid any error.\n")
    assert main(["report", str(path)]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert "not a job's log" in line


def test_a_broken_link_is_named_with_both_its_hosts():
    [(message,)] = causes(small("infiniband-completion"), "message")
    assert message.startswith("On fern-02, NET/IB: Got completion from peer 192.0.2.14")


def test_the_workers_lines_give_the_year():
    assert time.localtime(small("times-of-workers").job.started_at)[:3] == (2026, 3, 9)


def test_a_log_of_another_year_beside_it_does_not_stretch_a_job(tmp_path):
    (tmp_path / "a.log").write_text("2025-03-01 10:00:00 starting\n" + started(0))
    (tmp_path / "b.log").write_bytes((SMALL / "ascend-timeout.log").read_bytes())

    assert max(report.job.wall_s for report in ft_profiling.load_all(tmp_path)) < 30 * 86400
