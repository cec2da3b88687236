"""Slurm's verdict, from its log and from sacct, beside journals in which every end is a SIGTERM."""

import os
import time

import pytest

from ft_profiling import load
from ft_profiling.render.answer import answer_of
from tests.cluster import ft_profile
from tests.replay import EPOCH, Node

SLURM = {"SLURM_JOB_ID": "12", "SLURM_JOB_NAME": "llama", "SLURM_JOB_USER": "trainer"}
ARRAY = {"SLURM_ARRAY_JOB_ID": "11", "SLURM_ARRAY_TASK_ID": "0"}


def local(at):
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(EPOCH + at))


@pytest.fixture
def profile(tmp_path, monkeypatch):
    """A job that got SIGTERM at 50 s on n1, while n2 fell silent, and that then succeeded."""
    for name, value in (SLURM | ARRAY).items():
        monkeypatch.setenv(name, value)
    folder = tmp_path / "profile"
    for restarts, start in enumerate((0, 100)):
        monkeypatch.setenv("SLURM_RESTART_COUNT", str(restarts))
        nodes = [
            Node(folder, name, start, None).start(start, start + 1, start + 2)
            for name in ("n1", "n2")
        ]
        for node in nodes:
            node.steps([1, 2], start + 48.5, 1)
        if restarts:
            nodes[0].close(200), nodes[1].close(200)
        else:
            nodes[0].fail(50, 51, signal="SIGTERM").close(51, "interrupted"), nodes[1].vanish()
    return folder


def accounting(state, zone_s=0):
    rows = [(state, 51 + zone_s), ("COMPLETED", 200 + zone_s)]
    return "JobID|State|End\n" + "".join(f"11_0|{it}|{local(end)}\n" for it, end in rows)


def cause_with(profile, content):
    (profile.parent / "beside").write_text(content)
    report = load(profile, profile.parent / "beside")
    assert not any("latest job" in text for text in report.warnings)
    return report.cycles[1].cause


def test_the_jobs_name_user_and_ids(profile):
    job = load(profile, job_id="11_0").job

    assert (job.name, job.user, job.scheduler_ids) == ("llama", "trainer", ["11_0"])
    assert load(profile, job_id="12").job == job


@pytest.mark.parametrize("zone_s", [0, -8 * 3600])
@pytest.mark.parametrize(
    ("state", "reason"),
    [
        ("TIMEOUT", "time_limit"),
        ("PREEMPTED", "preempted"),
        ("CANCELLED by 0", "cancelled"),
        ("REQUEUED", "requeued"),
    ],
)
def test_a_reason_is_the_whole_jobs_and_no_nodes(profile, state, reason, zone_s):
    cause = cause_with(profile, accounting(state, zone_s))

    assert (cause.type, cause.reason, cause.node) == ("interrupted", reason, None)
    assert cause.evidence[0].text == f"sacct has job 11_0 as {state}"


def test_sacct_in_columns(profile):
    table = [
        "$ sacct -D -j 12",
        "JobID           JobName      State ExitCode ",
        "------------ ---------- ---------- -------- ",
        "11_0           my llama  NODE_FAIL      0:0 ",
        "11_0.batch        batch CANCELLED+     0:15 ",
        "11_0           my llama  COMPLETED      0:0 ",
    ]
    cause = cause_with(profile, "\r\n".join(table))

    assert (cause.type, cause.reason, cause.node) == ("node_lost", "node_failure", "n2")


def test_a_node_that_was_set_down_is_likely_the_one_that_was_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "11_0")
    for restarts, (start, names) in enumerate(((0, ("n1", "n2")), (100, ("n1", "n3")))):
        monkeypatch.setenv("SLURM_RESTART_COUNT", str(restarts))
        for name in names:
            node = Node(tmp_path / "profile", name, start, None).start(start, start + 1, start + 2)
            node.fail(start + 50, start + 51, signal="SIGTERM").close(start + 51, "interrupted")

    cause = cause_with(tmp_path / "profile", accounting("NODE_FAIL"))
    assert (cause.type, cause.node, cause.certain) == ("node_lost", "n2", False)


def test_slurms_log_names_the_node_that_failed(profile):
    log = (
        "srun: error: Node failure on n2\n"
        f"slurmstepd-n1: error: *** JOB 12 ON n1 CANCELLED AT {local(50)} DUE TO NODE FAILURE ***\n"
    )
    cause = cause_with(profile, log)

    assert (cause.type, cause.node, cause.certain) == ("node_lost", "n2", True)
    assert (cause.reason, cause.evidence[0].source) == ("node_failure", "slurm")


@pytest.mark.parametrize(
    ("script", "said"),
    [
        (f"echo '{accounting('PREEMPTED')}'", "was preempted"),
        ("echo down >&2; exit 1", "sacct failed: down"),
    ],
    ids=["answers", "fails"],
)
def test_asking_sacct(profile, script, said):
    stand_in = profile.parent / "sacct"
    stand_in.write_text(f"#!/bin/sh\n{script}\n")
    stand_in.chmod(0o755)

    done = ft_profile("report", profile, "--sacct", env={"PATH": f"{profile.parent}:{os.defpath}"})
    assert (done.returncode, said in done.stdout) == (0, True)


def test_sacct_alone_is_not_a_job(tmp_path):
    (tmp_path / "sacct.txt").write_text(accounting("TIMEOUT"))

    with pytest.raises(ValueError, match="with the job's journals"):
        load(tmp_path / "sacct.txt")


def test_a_signal_to_all_nodes_names_none(tmp_path):
    for name in "ab":
        Node(tmp_path, name).start(0, 1, 2).fail(9, 10, signal="SIGTERM").close(10, "interrupted")

    assert load(tmp_path).cycles[-1].cause.node is None


@pytest.mark.parametrize("days", [-640, 90])
def test_a_row_of_the_same_id_from_another_time_is_left_out(profile, days):
    other = f"11_0|TIMEOUT|{local(days * 86_400)}\n"
    (profile.parent / "sacct.txt").write_text(f"JobID|State|End\n{other}{other}")

    report = load(profile, profile.parent / "sacct.txt")
    assert report.cycles[1].cause.reason is None
    assert any("is of another time" in text for text in report.warnings)
    assert (
        cause_with(profile, accounting("PREEMPTED").replace("\n", f"\n{other}", 1)).reason
        == "preempted"
    )


def test_times_in_another_format_are_named_and_the_latest_rows_are_taken(profile):
    rows = "".join(f"11_0|{it}|01/02 08:00\n" for it in ("TIMEOUT", "PREEMPTED", "COMPLETED"))
    (profile.parent / "sacct.txt").write_text(f"JOBID|STATE|END\n{rows}")

    report = load(profile, profile.parent / "sacct.txt")
    assert report.cycles[1].cause.reason == "preempted"
    assert any('"01/02 08:00" cannot be read' in text for text in report.warnings)


def test_a_log_of_the_same_id_from_another_time_is_another_job(profile):
    log = f"slurmstepd: error: *** JOB 12 ON n1 CANCELLED AT {local(-640 * 86_400)} ***\n"
    (profile.parent / "old.log").write_text(f"{local(-641 * 86_400)} starting\n{log}")

    assert load(profile, profile.parent / "old.log").cycles[1].cause.reason is None


@pytest.mark.parametrize("name", ["a|b|c", '"a', "a|TIMEOUT"])
def test_a_jobs_name_may_hold_anything(profile, name):
    rows = accounting("PREEMPTED").replace("JobID|", "JobID|JobName|").replace("_0|", f"_0|{name}|")

    assert cause_with(profile, rows).reason == "preempted"


@pytest.mark.parametrize(("new", "node"), [(True, "n1"), (False, "n2")])
def test_sacct_is_asked_for_the_failed_node_if_it_knows_of_such(profile, new, node):
    rows = accounting("NODE_FAIL")
    with_it = rows.replace("End\n", "End|FailedNode\n").replace("\n11_0|C", "|n1\n11_0|C")
    answer = f"echo '{with_it}'" if new else "echo Invalid field requested >&2; exit 1"
    stand_in = profile.parent / "sacct"
    stand_in.write_text(
        f"#!/bin/sh\ncase \"$*\" in *FailedNode*) {answer};; *) echo '{rows}';; esac\n"
    )
    stand_in.chmod(0o755)

    done = ft_profile("report", profile, "--sacct", env={"PATH": f"{profile.parent}:{os.defpath}"})
    assert f"node {node} was lost" in done.stdout


@pytest.mark.parametrize(
    ("stopped", "why", "reason"),
    [
        ("JOB 12", "", "cancelled"),
        ("JOB 12", " DUE TO TIME LIMIT", "time_limit"),
        ("STEP 12.0", "", None),
    ],
)
def test_an_oom_kill_that_the_job_outlived_does_not_hide_who_stopped_it(
    profile, stopped, why, reason
):
    log = (
        f"slurmstepd: error: *** {stopped} ON n1 CANCELLED AT {local(50)}{why} ***\n"
        "slurmstepd: error: Detected 1 oom_kill event in StepId=12.0.\n"
    )
    cause = cause_with(profile, log)

    assert (cause.reason, cause.category) == (reason, None if reason else "out_of_memory")


@pytest.mark.parametrize(("ended", "blamed"), [(50, True), (-900, False)])
def test_a_step_that_ran_out_of_memory_counts_only_if_the_job_ended_with_it(profile, ended, blamed):
    header, failed, requeued = accounting("FAILED").splitlines()
    step = f"11_0.0|OUT_OF_MEMORY|{local(ended)}"

    cause = cause_with(profile, "\n".join([header, failed, step, requeued]))
    assert (cause.category == "out_of_memory") == blamed


def test_interruptions_for_different_reasons_are_told_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "12")
    rows = ["JobID|State|End"]
    for restarts, state in enumerate(["PREEMPTED", "PREEMPTED", "TIMEOUT"]):
        monkeypatch.setenv("SLURM_RESTART_COUNT", str(restarts))
        start = 100 * restarts
        node = Node(tmp_path / "profile", "n1", start, None).start(start, start + 1, start + 2)
        node.fail(start + 50, start + 51, signal="SIGTERM").close(start + 51, "interrupted")
        rows.append(f"12|{state}|{local(start + 51)}")
    (tmp_path / "beside").write_text("\n".join(rows))

    findings = answer_of(load(tmp_path / "profile", tmp_path / "beside")).findings
    assert [(it.cause.reason, it.times) for it in findings] == [("time_limit", 1), ("preempted", 2)]
