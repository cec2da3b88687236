"""`ft-profile jobs` and `load_all`: which jobs there are, and what they add up to."""

import csv
import gzip
import io
import os
import re
import shutil
import time
from pathlib import Path

import pytest
from pytest import approx

import ft_profiling
from tests.analysis.launches import write_chain
from tests.cluster import ft_profile
from tests.fleet.journals import write_job
from tests.render.jobs import log_without_times
from tests.replay import EPOCH

SAMPLES = Path(__file__).parents[1] / "sources" / "samples"


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "runs"
    write_job(root / "ann" / "2027" / "a", "llama", faults=[("n1", "ecc"), ("n2", "oom")])
    write_job(root / "bob", "bert", ("n2", "n3", "n4", "n5"), 1000, [("n3", "oom")])
    write_job(root / "bob", "clean", ("n1",), 2000)
    return root


def ids(listed):
    return sorted(job["id"] for job in listed["jobs"])


def test_the_totals_are_exact(root, listing):
    listed = listing(root)

    assert listed["schema"] == "ft_profiling.jobs/1"
    assert listed["totals"] == {
        "jobs": 3,
        "restarts": 3,
        "lost_s": 60,
        "lost_is_lower_bound": False,
        "device_hours_lost": approx((2 * 40 + 4 * 20) / 3600, abs=1e-5),
        "goodput": approx(100 / 120),
        "failures_by_category": {"out_of_memory": 2, "hardware": 1},
    }
    assert [tuple(it.values()) for it in listed["causes"]] == [
        ("out_of_memory", 2, 2, 40, approx(120 / 3600, abs=1e-5)),
        ("hardware", 1, 1, 20, approx(40 / 3600, abs=1e-5)),
    ]
    hosts = {it["host"]: (it["failures_caused"], it["node_hours"]) for it in listed["hosts"]}
    assert (hosts["n2"], hosts["n4"]) == (
        (1, approx(600 / 3600, 1e-4)),
        (0, approx(240 / 3600, 1e-4)),
    )


def test_each_job_is_as_its_own_report_has_it(root, listing):
    reports = ft_profiling.load_all(root)

    assert [report.job.id for report in reports] == ["llama", "bert", "clean"]
    for job, report in zip(reversed(listing(root)["jobs"]), reports, strict=True):
        assert report == ft_profiling.load(job["path"], job_id=job["id"])
        assert job.items() >= {**report.to_dict()["job"], "health": "ended"}.items()


def test_the_causes_add_up_to_the_loss_also_with_requeues_and_stalls(listing):
    listed = listing(Path(__file__).parents[1] / "journals", SAMPLES / "slurm")

    for field in ("lost_s", "device_hours_lost"):
        total = sum(cause[field] or 0 for cause in listed["causes"])
        assert total == approx(listed["totals"][field], abs=1e-4)
    assert listed["totals"]["lost_is_lower_bound"]
    assert sorted(it for job in listed["jobs"] for it in job["scheduler_ids"] if it != "4711") == [
        *("13", "14", "15", "16", "4")
    ]


def test_one_id_is_one_job_in_a_folder_and_two_in_two(tmp_path, listing):
    write_job(tmp_path / "ann", "llama", outcome="failed")
    write_job(tmp_path / "ann", "llama", start=500)
    write_job(tmp_path / "bob", "llama", start=1000)

    jobs = listing(tmp_path)["jobs"]

    assert [(Path(job["path"]).name, job["restarts"]) for job in jobs] == [("bob", 0), ("ann", 1)]


def test_a_job_counts_once_wherever_its_journals_lie(tmp_path, listing):
    paths = write_job(tmp_path / "job", "llama", faults=[("n2", "ecc")])
    whole = listing(tmp_path)["totals"]
    for index, path in enumerate(paths):
        (tmp_path / f"copy-{index}").mkdir()
        packed = tmp_path / f"copy-{index}" / f"{path.name}.gz"
        packed.write_bytes(gzip.compress(path.read_bytes()))
    paths[0].unlink()
    (tmp_path / "job" / "loop").symlink_to(tmp_path)

    assert listing(tmp_path, tmp_path / "job", paths[1])["totals"] == whole


def test_a_chain_of_checkpoints_is_one_job(tmp_path, listing):
    write_chain(tmp_path / "a", 3)

    assert [job["restarts"] for job in listing(tmp_path)["jobs"]] == [2]


def test_a_jobs_log_does_not_count_beside_its_journals(tmp_path, listing):
    (tmp_path / "logs").mkdir()
    for name in ("slurm-15.out", "slurm-16.out"):
        shutil.copy(SAMPLES / "slurm" / name, tmp_path / "logs")
    first, second = (report.job.started_at - EPOCH for report in ft_profiling.load_all(tmp_path))
    (tmp_path / "logs" / "slurm-16.out").rename(tmp_path / "train.log")
    write_job(tmp_path / "profiles", "a", start=first - 500, slurm_job="15")
    write_job(tmp_path / "profiles", "b", start=second)

    assert ids(listing(tmp_path)) == ["a", "b"]


def test_sacct_gives_each_job_its_reason(tmp_path, listing):
    write_job(tmp_path / "runs", "llama", outcome="interrupted", slurm_job="7")
    (tmp_path / "sacct.txt").write_text("JobID|State|ExitCode\n7|TIMEOUT|0:0\n")

    [job] = listing(tmp_path / "runs", tmp_path / "sacct.txt")["jobs"]

    assert job["end_cause"]["reason"] == "time_limit"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: text.replace('"version": 1', '"version": 99'),
        lambda text: text[:50],
        lambda text: "",
        lambda text: text + "x" * (6 << 20),
    ],
)
def test_a_damaged_job_costs_a_warning(root, listing, caplog, spoil):
    [journal] = write_job(root / "bob", "broken", ("n1",), 3000)
    journal.write_text(spoil(journal.read_text()))
    (root / "data.jsonl").write_text('{"text": "no journal"}\n')
    (root / "requirements.txt").write_text("torch\n")

    for listed in (listing(root), listing(root)):
        assert ids(listed) == ["bert", "clean", "llama"]
        assert [str(journal) in warning for warning in listed["warnings"]] == [True]
    assert len(ft_profiling.load_all(root)) == 3
    assert str(journal) in caplog.text


def test_damaged_lines_are_told_of(root, listing):
    [journal] = write_job(root, "torn", ("n1",), 3000)
    journal.write_text(journal.read_text().replace('"k": "save"', "\0\0"))

    listed = listing(root)

    assert "torn" in ids(listed)
    assert listed["warnings"] == [f"Skipped 1 cut or damaged line in {journal}."]


def test_since_keeps_the_jobs_that_ran_after_it(tmp_path, listing):
    now = time.time() - EPOCH
    write_job(tmp_path, "old", start=now - 40 * 86_400)
    write_job(tmp_path, "long", start=now - 31 * 86_400, steps=10_000)
    write_job(tmp_path, "new", start=now - 3600)

    month = listing(tmp_path, "--since=30d")

    assert ids(month) == ["long", "new"]
    assert month["warnings"] == ["1 job began before --since. Each counts as a whole."]
    assert len(listing(tmp_path, "--since=2020-01-01")["jobs"]) == 3
    nothing = listing(tmp_path, "--since=2999-01-01T08:00Z")["totals"]
    assert (nothing["jobs"], nothing["goodput"], nothing["device_hours_lost"]) == (0, None, None)


def test_text_and_csv_keep_users_text_as_text(tmp_path, run):
    write_job(tmp_path / "a b", "=cmd()\x1b[2J", outcome=None, live=("n1",))

    text, table = (run("jobs", tmp_path, "--format", name)[1] for name in ("text", "csv"))

    assert "\x1b" not in text + table
    assert f"ft-profile report '{tmp_path}/a b' --job '=cmd()" in text
    [row] = csv.DictReader(io.StringIO(table))
    assert (row["id"], row["health"], row["world_size"]) == ("'=cmd()\\x1b[2J", "lost", "2")


def test_bad_input_is_one_line_and_overwrites_nothing(root, run):
    log = Path(shutil.copy(SAMPLES / "torchrun-default.log", root / "bob" / "job.txt"))
    (root.parent / "empty").mkdir()

    for words, cause in (
        ([root / "absent"], "No such file"),
        ([root.parent / "empty"], "no journal"),
        ([root, "--since=yesterday"], "neither an age"),
        ([root, "-o", root / "jobs.xml"], "pass --format"),
        ([root, "-o", log], "will not overwrite"),
    ):
        code, output, errors = run("jobs", *words)
        assert (code, output, errors.count("\n"), cause in errors) == (2, "", 1, True)
    assert log.read_bytes() == (SAMPLES / "torchrun-default.log").read_bytes()


def test_the_command_writes_its_file_and_leaves_the_jobs_folders_alone(root):
    before = sorted(root.rglob("*"))
    os.mkfifo(root / "pipe.log")

    done = ft_profile("jobs", root, "--check", "-o", root.parent / "jobs.csv")

    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert (root.parent / "jobs.csv").read_text().count("\n") == 4
    assert sorted(root.rglob("*")) == sorted([*before, root / "pipe.log"])


def without_size(paths):
    for path in paths:
        path.write_text(re.sub(r'"world_size": \d+, ', "", path.read_text()))


def test_a_cause_is_not_ranked_last_for_its_jobs_unknown_size(root, listing, run):
    without_size(write_job(root / "cy", "unsized", faults=[("n1", "segv")] * 16))

    causes = listing(root)["causes"]
    text = run("jobs", root)[1]

    assert [(it["cause"], it["lost_s"]) for it in causes] == [
        *(("crash", 320), ("out_of_memory", 40), ("hardware", 20))
    ]
    assert causes[0]["device_hours_lost"] is None
    assert re.search(r"crash +16 +1 +5m 20s +unknown\n", text)
    assert "6m 20s lost (at least 0.04 device-hours)" in text
    assert "unsized lost most time: 5m 20s;" in text
    assert f"    ft-profile report {root}/cy --job unsized\n" in text


def test_a_minute_of_a_large_job_outweighs_more_of_a_small_one(tmp_path, listing, run):
    write_job(tmp_path, "small", ("n1",), faults=[("n1", "bug")] * 3)
    write_job(tmp_path, "large", [f"n{it}" for it in range(8)], 1000, [("n1", "oom")])

    assert [it["cause"] for it in listing(tmp_path)["causes"]] == ["out_of_memory", "user_code"]
    assert re.findall(r"(\w+) lost most", run("jobs", tmp_path)[1]) == ["small", "large"]


def test_the_text_writes_a_logs_losses_as_bounds(run):
    text = run("jobs", SAMPLES / "slurm" / "slurm-16.out")[1]

    assert len(re.findall("59s", text)) == len(re.findall("at least 59s", text)) == 4


def test_a_log_is_named_by_its_file_and_has_no_time_that_it_does_not_show(tmp_path, run):
    log_without_times(tmp_path)

    assert re.search(r"\(job.log\) +\w+( +unknown){2} +0( +unknown){3} ", run("jobs", tmp_path)[1])
