"""Real gloo jobs in which the rank that fails first, or loudest, is not the one at fault."""

import os
import signal
import sys
import time

import pytest
from pytest import approx

from tests.cluster import FT_PROFILE, OLD_TORCH, PROGRAMS, SLACK_S, ft_profile, wait_until

CULPRITS = PROGRAMS / "culprits.py"
CAUGHT = (
    "log raise",
    "file raise",
    "traceback destroy",
    "print sys.exit",
    "print exit",
    "- os._exit",
)
NO_VICTIM_CERTAIN = [(1, True), (1, False), (0, False)]
needs_flight_recorder = pytest.mark.skipif(OLD_TORCH, reason="it does not cover gloo yet")


def start(cluster, scene, workers=2, **env):
    return cluster.start(
        CULPRITS, cluster.state, *scene.split(), workers=workers, restarts=0, **env
    )


def hung(cluster):
    return cluster.wait_for_report(lambda report: report.cycles[-1].cause).cycles[-1].cause


def last_cycle(cluster, agent):
    agent.wait()
    return cluster.report().cycles[-1]


def reasons(cause):
    return " ".join(item.text for item in cause.evidence)


@needs_flight_recorder
def test_a_hang_in_a_mesh_is_shown_while_it_lasts_and_is_the_cause_of_a_cancelled_job(cluster):
    agent = start(cluster, "mesh 2", workers=4)
    wait_until((cluster.state / "fault-2").exists)
    live = cluster.wait_for_report(lambda it: it.goodput and it.cycles[-1].cause)
    status = ft_profile("status", cluster.profile).stdout
    agent.process.terminate()
    cancelled_at, final = time.time(), last_cycle(cluster, agent)

    job, cause = cluster.report().job, final.cause
    began = float((cluster.state / "fault-2").read_text().split()[0])
    assert (live.job.outcome, live.job.restarts, live.job.end_cause) == ("running", 0, None)
    assert live.cycles[-1].cause == cause
    assert "The suspect is rank 2." in status
    assert "ranks 0-1, at culprits.py" in status
    assert (cause.type, cause.ranks, cause.certain) == ("hang", [2], True)
    assert cause.where.endswith("in read_shard")
    assert "waited in all_reduce #4 of group" in reasons(cause)
    assert final.started_at == approx(began, abs=2 * SLACK_S)
    assert job.lost_s > cancelled_at - began - 2 * SLACK_S
    assert (job.outcome, job.end_cause.signal) == ("interrupted", "SIGTERM")


def test_a_waiting_rank_that_is_killed_in_a_pipelines_hang_is_not_the_cause(cluster):
    agent = start(cluster, "pipeline 1", workers=3, FT_PROFILING_HANG_S=2)
    agent.wait_for_output("The suspect is rank 1.")
    wait_until((cluster.state / "fault-1").exists)
    cluster.wait_for_report(lambda it: it.goodput and it.cycles[-1].cause)
    os.kill(int((cluster.state / "pid-2").read_text()), signal.SIGKILL)

    cause, end = last_cycle(cluster, agent).cause, cluster.report().job.end_cause
    assert (cause.type, cause.ranks, cause.certain) == ("hang", [1], True)
    assert (end.rank, end.signal) == (2, "SIGKILL")


@needs_flight_recorder
def test_a_rank_that_alone_calls_a_collective_is_named_though_everything_is_killed(cluster):
    agent = start(cluster, "lone_barrier 0", workers=3)
    cluster.wait_for_report(lambda it: it.goodput and it.cycles[-1].cause and it.job.lost_s > 8)
    agent.kill_with_workers()

    report = cluster.report()
    final = report.cycles[-1]
    assert (report.job.outcome, final.kind, final.cause.ranks) == ("unknown", "final", [0])
    assert "in lone_barrier; ranks 1-2 called all_reduce" in reasons(final.cause)


@pytest.mark.parametrize("scene", ["watchdog at_first 1", "never_joins 1"])
def test_the_rank_that_gives_up_before_the_first_step_is_a_victim(cluster, scene):
    final = last_cycle(cluster, start(cluster, scene, TIMEOUT_S=6))

    assert (final.cause.type, final.cause.ranks, final.victims) == ("hang", [1], [0])


def test_the_error_that_ended_a_thread_is_told_of_the_hang_that_follows(cluster):
    start(cluster, "data_parallel lose_the_prefetcher 1", FT_PROFILING_HANG_S=2)

    report = cluster.wait_for_report(lambda it: it.goodput and it.cycles[-1].cause)

    cause = report.cycles[-1].cause
    assert (cause.type, cause.ranks) == ("hang", [1])
    assert "a thread of rank 1 had died of KeyError: 'shard'" in reasons(cause)


def test_a_distributed_save_fails_on_all_ranks_and_is_the_fault_of_one(cluster):
    final = last_cycle(cluster, start(cluster, "cannot_write_its_shard 1"))

    cause = final.cause
    assert (cause.type, cause.ranks, cause.category) == ("exception", [1], "storage")
    assert "Disk quota exceeded" in cause.message


def test_a_loaders_segfault_points_to_the_data_and_not_to_memory(cluster):
    cause = last_cycle(cluster, start(cluster, "loader_segfaults", workers=1)).cause

    assert (cause.category, "OOM" in reasons(cause)) == ("crash", False)
    assert cluster.report().job.verdict.why.startswith("First look at the data set's code")


def test_the_ranks_of_a_running_job_wait_for_a_node_that_is_gone(cluster):
    program = cluster.trainer("--annotate", "--until=stop", "--gate=5")
    _, b = (cluster.node(name, *program, FT_PROFILING_HANG_S=1) for name in "AB")
    cluster.wait_for("step", 2, step=4)
    b.kill_with_workers()

    cause = hung(cluster)
    assert (cause.type, cause.node, cause.certain) == ("node_lost", "B", False)


def test_a_hang_before_the_first_step_is_logged(cluster):
    agent = start(cluster, "never_joins 1", FT_PROFILING_HANG_S=1)
    agent.wait_for_output("rank 0 waited in init_process_group for rank 1")

    assert hung(cluster).ranks == [1]


@pytest.mark.parametrize(
    "scene", ["blocked_in_finally 1", "barrier_in_finally 1", *(f"caught {it} 1" for it in CAUGHT)]
)
def test_an_error_that_never_surfaces_is_the_cause(cluster, scene):
    final = last_cycle(cluster, start(cluster, scene, TIMEOUT_S=5))

    cause = final.cause
    assert (cause.type, cause.ranks, cause.category) == ("exception", [1], "out_of_memory")
    assert cause.where.endswith("in run_out_of_memory")
    assert final.victims == [0]


@pytest.mark.parametrize("leave", ["raise", "destroy", "linger"])
def test_where_errors_are_only_printed_no_victim_is_certain(cluster, leave):
    cause = last_cycle(cluster, start(cluster, f"caught print {leave} 1")).cause

    assert cause.type == "exit" or cause.signal == "SIGABRT", "gloo's teardown aborts now and then"
    assert cause.message is None or "in the log: failed: CUDA out of memory" in cause.message
    assert (cause.rank, cause.certain) in ([(0, False)] if leave == "linger" else NO_VICTIM_CERTAIN)
    assert cause.certain or "may have failed first" in " ".join(cluster.report().warnings)


def test_a_rank_that_hangs_with_the_gil_held_is_named_with_its_line(cluster):
    final = last_cycle(cluster, start(cluster, "data_parallel hold_the_gil 1", TIMEOUT_S=10))

    cause = final.cause
    assert (cause.type, cause.ranks, cause.certain, final.victims) == ("hang", [1], True, [0])
    assert cause.where.endswith("in hold_the_gil")


def test_where_py_spy_is_forbidden_that_rank_is_named_all_the_same(cluster):
    forbidding = sys.executable, PROGRAMS / "without_ptrace.py", *FT_PROFILE
    program = CULPRITS, cluster.state, "data_parallel", "hold_the_gil", 1
    words = "run", "--profile-dir", cluster.profile, *cluster.alone(2, 0), *program
    agent = cluster.spawn(*forbidding, *words, TIMEOUT_S=10, FT_PROFILING_HANG_S=3)
    doctor = cluster.spawn(*forbidding, "doctor")

    cause = last_cycle(cluster, agent).cause
    assert (cause.type, cause.ranks, cause.certain, cause.where) == ("hang", [1], True, None)
    assert "this system forbids it, and `ft-profile doctor` has the cure" in agent.output
    assert doctor.wait() == 0
    assert "py-spy may not read another process" in doctor.output
    assert "SYS_PTRACE" in doctor.output or "ptrace_scope" in doctor.output


def test_an_error_is_withdrawn_when_its_rank_carries_on(cluster):
    cause = last_cycle(cluster, start(cluster, "carries_on 1")).cause

    assert (cause.type, cause.rank, cause.exit_code, cause.message) == ("exit", 1, 3, None)
