"""torch.profiler traces of real workers."""

import json
from pathlib import Path

from ft_profiling.analysis.timeline.jobs import JobHistory
from ft_profiling.capture.listing import captures_of
from tests.capture.harness import (
    SUBJECT,
    capture,
    command,
    ended,
    event_names,
    order,
    verdict,
    wait_until_taken,
)
from tests.cgroups import confinement
from tests.cluster import ft_profile

GAVE_WAY = "failed: the script's own profiler started, and ours gave way"
THEIRS_RUNS = "failed: the script's own profiler is running"


def test_a_ddp_job_gives_stacks_and_traces_and_goes_on_through_a_restart(cluster):
    scratch = cluster.root / "tmp"
    scratch.mkdir()
    agent = cluster.start(SUBJECT, cluster.state, "ddp", TMPDIR=scratch)
    cluster.wait_for_report(lambda report: report.job.world_size == 2)

    early = capture(cluster, "torch", "--ranks=0,1", "--duration=0.5", "--analyze")
    assert early["status"] == "succeeded"
    for rank in early["ranks"]:
        assert {"aten::addmm", "c10d::allreduce_"} <= set(event_names(rank["path"]))
        assert rank["warning"] is None
        assert rank["analysis"]["command"] == f"vizviewer {rank['path']}"

    stacks = ft_profile("capture", "profile", "--kind=stacks", "--timeout=150", cwd=cluster.root)
    assert stacks.returncode == 0
    assert f"rank 1: {cluster.profile}/captures/c-" in stacks.stdout
    assert ", in step" in stacks.stdout

    order(cluster, "die_meanwhile", rank=1)
    cut_short = capture(cluster, "torch", "--ranks=0,1", "--duration=100")
    assert [rank["status"] for rank in cut_short["ranks"]] == ["failed", "failed"]
    assert cut_short["ranks"][1]["error"] == "the worker's process ended during the capture"
    cluster.wait_for("training", count=4)
    after = capture(cluster, "torch", "--duration=0.2")
    assert "aten::addmm" in event_names(after["ranks"][0]["path"])

    assert cluster.report().job.restarts == 1
    assert "cannot be served" not in agent.output
    assert not list(scratch.glob("ft-profiling-trace-*"))
    listed = json.loads(command("captures", cluster.profile, "--format=json")[1])
    assert [(it["kind"], it["status"]) for it in listed] == [
        ("torch", "succeeded"),
        ("stacks", "succeeded"),
        ("torch", "failed"),
        ("torch", "succeeded"),
    ]
    assert "Thread 0x" in (text := Path(listed[1]["ranks"][0]["path"]).read_text())
    assert '"bystander"' in text
    assert cluster.report().to_dict()["captures"] == listed
    assert captures_of(JobHistory("other", []), [cluster.profile]) == []


def test_a_long_trace_ends_before_the_jobs_memory_limit_is_reached(cluster):
    with confinement(cluster) as start:
        limit = {"memory.limit_in_bytes": 2 << 30}
        agent = start(limit, SUBJECT, cluster.state, "torch", workers=2)
        for rank in (0, 1):
            order(cluster, "hurry", rank)

        result = capture(cluster, "torch", "--ranks=0,1", "--duration=100")
        cluster.release("hurrying")
        for rank in (0, 1):
            order(cluster, "leave", rank)
        assert agent.wait() == 0

    assert (result["status"], cluster.report().job.restarts) == ("succeeded", 0)
    for rank in result["ranks"]:
        assert "aten::addmm" in event_names(rank["path"])
        assert "of 100 s, before memory could run out" in rank["warning"]
        assert rank["warning"] in command("captures", cluster.profile, result["id"])[1]


def test_ours_gives_way_to_a_profiler_that_starts_at_the_same_moment(cluster):
    agent = cluster.start(SUBJECT, cluster.state, "torch", workers=1, restarts=0)
    order(cluster, "profile_while_ours_starts")
    cluster.wait_for("awaiting a trace")

    assert verdict(capture(cluster, "torch", "--duration=10")) == GAVE_WAY
    assert cluster.wait_for("profiled")[0]["products"] == 3
    order(cluster, "leave")
    assert agent.wait() == 0


def test_the_script_always_wins_and_a_trace_never_harms_it(cluster):
    agent = cluster.start(SUBJECT, cluster.state, "torch", workers=1, restarts=0)
    cluster.wait_for("training")

    for action, state in (("profile_first", "running"), ("warm_up_first", "warming")):
        order(cluster, action)
        cluster.wait_for(state)
        assert verdict(capture(cluster, "torch")) == THEIRS_RUNS
        cluster.release(state)
    for action in ("profile_meanwhile", "profile_on_another_thread"):
        order(cluster, action)
        assert verdict(capture(cluster, "torch", "--duration=100")) == GAVE_WAY
    assert [fact["products"] for fact in cluster.wait_for("profiled", count=4)] == [3, 3, 3, 3]

    order(cluster, "fork_meanwhile")
    assert "aten::addmm" in event_names(
        capture(cluster, "torch", "--duration=1")["ranks"][0]["path"]
    )
    assert cluster.wait_for("forked")[0]["status"] == 0

    order(cluster, "be_signalled_during_the_export")
    assert verdict(capture(cluster, "torch", "--duration=0.1")).startswith("failed: TimeoutError")
    cluster.wait_for("handled")

    # Each of these two would end in a segmentation fault, were it left to torch.
    order(cluster, "train_on_a_thread_that_ends")
    assert "the training thread ended" in verdict(capture(cluster, "torch", "--duration=100"))
    order(cluster, "span_two_traces")
    first, second = (capture(cluster, "torch", "--duration=1") for _ in range(2))
    assert "epoch" in event_names(first["ranks"][0]["path"])
    assert second["status"] == "succeeded"

    order(cluster, "look_for_leftovers")
    assert cluster.wait_for("leftovers")[0]["found"] == [False, False, False]
    assert verdict(capture(cluster, "jax")) == "failed: this worker does not use jax"

    order(cluster, "pause")
    stepless = capture(cluster, "torch", "--duration=1", "--timeout=7")
    assert verdict(stepless) == "timed_out: no step was completed in time for a trace of 1 s"
    first = capture(cluster, "torch", "--duration=100", "--no-wait")
    wait_until_taken(cluster, first)
    second = capture(cluster, "torch")
    assert verdict(second) == f"failed: the trace {first['id']} is under way in this worker"

    (cluster.state / "do-0").write_text("exit_meanwhile")
    cluster.release("paused")
    assert agent.wait() == 0
    assert ended(cluster, first)["status"] == "failed"
    assert "Traceback" not in agent.output
