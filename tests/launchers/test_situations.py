"""What torchrun's users report, provoked on real agents. Node A hosts the store."""

import json
import signal
import time

import pytest
from pytest import approx

from tests.cluster import FT_PROFILE, OLD_TORCH, PROGRAMS, SLACK_S, ft_profile

TORCH_SCRIPTS = PROGRAMS / "torch_scripts.py"
QUICK = "last_call_timeout=3,keep_alive_interval=1,keep_alive_max_attempt=5"


def advice_of(report):
    return {advice.id: advice for advice in report.advice}


def said(agent):
    return " ".join(agent.output.split())


def in_one_round(cluster, *program, **options):
    """A and B on `--nnodes 1:2`. Should A get ahead and start alone, B joins it."""
    a, b = (cluster.node(name, *program, nnodes="1:2", conf=QUICK, **options) for name in "AB")
    cluster.wait_for_report(
        lambda r: r.cycles[-1].world_size == 2 and r.cycles[-1].ended_by == "step"
    )
    return a, b


def test_a_script_that_can_never_start(cluster):
    (cluster.state / "broken.py").write_text("import not_installed_anywhere")
    agent = cluster.run(cluster.state / "broken.py")

    report = cluster.report()
    summary = said(agent).partition("Fault tolerance summary")[2].partition("Traceback")[0]
    assert [cycle.cause.category for cycle in report.cycles[1:]] == ["user_code"] * 4
    assert summary.count("No module named 'not_installed_anywhere'") == 1
    assert "No attempt reached a step" in summary
    assert "restarting will not help" in advice_of(report)["repeated_failure"].text


SHORT_OF_DATA = """
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
for _ in range(8 - 3 * dist.get_rank()):
    dist.all_reduce(torch.ones(1))
    optimizer.step()
dist.destroy_process_group()
os._exit(0)  # gloo's threads can abort an interpreter that is leaving
"""


def test_a_node_whose_ranks_all_leave_too_early_is_blamed_though_it_succeeded(cluster):
    (script := cluster.state / "train.py").write_text(SHORT_OF_DATA)
    a, b = (cluster.node(name, script, restarts=0) for name in "AB")

    assert a.wait() == 1
    b.wait()

    job = cluster.report().job
    assert (job.outcome, job.end_cause.node, job.end_cause.rank) == ("failed", "B", 1)
    assert "uneven batches" in job.verdict.why
    assert "the job succeeded" not in b.output


def test_one_restart_has_one_number_though_only_one_node_counts_it(cluster):
    program = cluster.trainer("--until=stop", "--annotate")
    a, b = (cluster.node(name, *program) for name in "AB")
    cluster.wait_for_training(2)
    [on_b] = [fact["rank"] for fact in cluster.truth("started") if fact["pid"] in b.children()]
    fault = cluster.cue(on_b, "exit:1")
    cluster.wait_for_report(lambda r: len(r.cycles) == 2 and r.cycles[1].ended_by == "step")
    cluster.release()

    assert (a.wait(), b.wait()) == (0, 0)
    report = cluster.report()
    restart = report.cycles[1]
    assert (report.job.restarts, restart.round, report.warnings) == (1, 1, [])
    assert (restart.cause.node, restart.cause.rank, restart.cause.certain) == (
        "B",
        fault["rank"],
        True,
    )
    assert [(node.id, node.failures_caused) for node in report.nodes] == [("A", 0), ("B", 1)]
    assert sorted(used.node for used in restart.resources) in ([], ["A", "B"])
    assert "cause not seen" in a.output, "live, A cannot know"
    assert "on B exited with code 1" in said(a), "as group rank 0, it reads B's journal at exit"
    assert "on B exited with code 1" in said(b)


@pytest.mark.skipif(OLD_TORCH, reason="it gives each attempt a new store")
@pytest.mark.heavy
def test_a_restart_that_dies_on_stale_store_keys(cluster):
    # The early rank finds its peer's former address. Whether it is the one to dial is chance.
    one_late = '[ $((TORCHELASTIC_RESTART_COUNT % 2)) != "$RANK" ] || sleep 3; exec "$@"'
    # Now and then it waits there for several timeouts instead of failing.
    faults = ["--fault=1:2:exit:1"] * 30
    trainer = [FT_PROFILE[0], *cluster.trainer("--ddp", "--timeout-s=12", *faults)]
    program = ["--no-python", "sh", "-c", one_late, "sh", *trainer]
    agent = cluster.start(*program, restarts=30, TORCH_DISABLE_SHARE_RDZV_TCP_STORE=0)
    report = cluster.wait_for_report(lambda report: "stale_store_keys" in advice_of(report))
    agent.kill_with_workers()

    advice = advice_of(report)["stale_store_keys"]
    assert "side effect of restarting" in advice.text
    assert "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1" in advice.text


def test_a_node_that_vanishes(cluster):
    a, b = in_one_round(cluster, *cluster.trainer("--ddp", "--until=stop"))
    on_a = [f["rank"] for f in cluster.truth("started") if f["pid"] in a.children()]
    b.kill_with_workers()
    vanished = time.time()
    cluster.wait_for_report(lambda report: report.cycles[-1].world_size == 1)
    (alone,) = cluster.wait_for_training(1, since=vanished)
    cluster.wait_for("step", 40, pid=alone)
    cluster.release()

    assert a.wait() == 0
    report = cluster.report()
    restart = report.cycles[-1]
    assert (restart.cause.type, restart.cause.node, restart.cause.certain) == (
        "node_lost",
        "B",
        True,
    )
    assert restart.victims == on_a
    assert restart.started_at == approx(vanished, abs=0.5 + SLACK_S)
    assert (restart.waited_for.node, report.job.outcome) == ("B", "succeeded")
    assert restart.waited_for.seconds > 3
    assert "node B was lost" in said(a)
    first, *_, last = (fact["t"] for fact in cluster.truth("step", pid=alone))
    at_half_its_size = last - first + report.job.step_s
    assert report.goodput.seconds["degraded"] == approx(at_half_its_size / 2, abs=0.3)


@pytest.mark.skipif(OLD_TORCH, reason="there an agent that is stopped ends the whole job")
@pytest.mark.heavy
def test_a_node_that_joins_and_is_then_stopped_politely(cluster):
    program = cluster.trainer("--ddp", "--until=stop")
    a = cluster.node("A", *program, nnodes="1:2", conf=QUICK)
    cluster.wait_for("step")
    b = cluster.node("B", *program, nnodes="1:2", conf=QUICK)
    cluster.wait_for_report(
        lambda r: r.cycles[-1].world_size == 2 and r.cycles[-1].ended_by == "step"
    )
    b.process.terminate()
    cluster.wait_for_report(lambda report: report.cycles[-1].world_size == 1)
    cluster.release()

    assert (a.wait(), b.wait()) == (0, 1)
    report = cluster.report()
    joined, left = (cycle.cause for cycle in report.cycles[1:])
    assert [cycle.world_size for cycle in report.cycles] == [1, 2, 1]
    assert (joined.type, joined.node) == ("membership_change", "B")
    assert (left.type, left.node, left.signal) == ("interrupted", "B", "SIGTERM")
    assert (report.job.outcome, report.job.mean_time_between_failures_s) == ("succeeded", None)
    assert "world size 2 -> 1" in said(a)
    assert "last_call_timeout" in advice_of(report)


def test_a_late_node_and_a_failure_under_the_static_back_end(cluster):
    def node(rank, *options):
        static = ["--master-addr=127.0.0.1", f"--master-port={cluster.port}", "--nnodes=2"]
        flags = [
            *static,
            f"--node-rank={rank}",
            "--max-restarts=1",
            "--profile-dir",
            cluster.profile,
        ]
        return cluster.spawn(*FT_PROFILE, "run", *flags, *cluster.trainer("--annotate", *options))

    first = node(0, "--until=stop")
    cluster.wait_for_report(lambda report: (report.cycles[0].phases_s["rendezvous"] or 0) > 2)
    late = node(1, "--until=stop", "--fault=1:3:SIGSEGV")
    cluster.wait_for_report(lambda r: len(r.cycles) == 2 and r.cycles[1].ended_by == "step")
    cluster.release()

    assert (first.wait(), late.wait()) == (0, 0)
    report = cluster.report()
    startup, restart = report.cycles
    host, second = (node.id for node in report.nodes)
    assert second == f"{host}-2"
    arrivals = [
        next(
            r["t"]
            for r in map(json.loads, path.read_text().splitlines())
            if r.get("k") == "rendezvous_started"
        )
        for path in cluster.profile.glob("*.jsonl")
    ]
    assert startup.waited_for.node == second
    assert startup.waited_for.seconds == approx(max(arrivals) - min(arrivals), abs=1e-3)
    assert startup.waited_for.seconds > 2
    assert (restart.cause.node, restart.cause.category) == (second, "crash")
    details = ft_profile("report", "--details", cluster.profile).stdout
    assert f"for {second}" in " ".join(details.split())


def test_preemption_cuts_a_slow_handler_short(cluster):
    agent = cluster.start(*cluster.trainer("--until=stop", "--sigterm-s=120"), workers=1)
    cluster.wait_for("step")
    agent.process.send_signal(signal.SIGTERM)
    agent.wait()

    final = cluster.report().cycles[-1]
    assert (final.cause.type, final.cause.category, final.force_killed) == (
        "interrupted",
        None,
        [0],
    )
    assert final.phases_s["termination"] >= 30
    assert "after its grace period (not out of memory)" in said(agent)


def test_a_long_save_trips_the_collective_timeout(cluster):
    cluster.run(TORCH_SCRIPTS, "long_save", cluster.state, restarts=0)

    final = cluster.report().cycles[-1]
    assert (final.cause.type, final.cause.rank, final.victims) == ("hang", 0, [1])
    assert "Still saving a checkpoint" in final.cause.message
    assert final.phases_s["detection"] >= 6 - SLACK_S


@pytest.mark.heavy
def test_resuming_takes_longer_than_the_timeout(cluster):
    cluster.run(TORCH_SCRIPTS, "slow_resume", cluster.state, restarts=1)

    _, restart, final = cluster.report().cycles
    assert (restart.ended_by, restart.slowest_rank) == ("failure", 1)
    assert restart.phases_s["initialization"] > 6
    assert (final.cause.type, final.cause.rank, final.victims) == ("hang", 1, [0])
    assert "skip_batches" in final.cause.traceback


def test_a_rank_that_sees_nan_is_blamed_though_its_victim_dies_first(cluster):
    nan = "--fault=1:3:raise:loss is NaN"
    cluster.run(*cluster.trainer("--ddp", nan, "--timeout-s=3", "--linger-s=60"), restarts=0)

    final = cluster.report().cycles[-1]
    assert (final.cause.rank, final.cause.category, final.victims) == (1, "numerical", [0])


def test_a_hang_on_another_node_is_logged_while_it_lasts_and_becomes_the_cause(cluster):
    program = cluster.trainer("--ddp", "--timeout-s=12", "--fault=2:4:hang")
    options = {"restarts": 0, "FT_PROFILING_HANG_S": 2}
    a, b = cluster.node("A", *program, workers=2, **options), cluster.node("B", *program, **options)
    a.wait_for_output("The suspect is rank 2")
    assert (a.process.poll(), b.process.poll()) == (None, None)
    assert "stalled" in [node.state for node in cluster.report().nodes]
    a.wait(), b.wait()

    final = cluster.report().cycles[-1]
    [fault] = cluster.truth("fault")
    assert "in wait_for_data" in a.output
    assert "ranks 0-1" in a.output
    assert (final.cause.type, final.cause.rank, final.cause.certain) == ("hang", 2, True)
    assert "in wait_for_data" in final.cause.traceback
    assert final.started_at == approx(fault["t"], abs=SLACK_S)
    assert final.phases_s["detection"] > 12 - SLACK_S


@pytest.mark.parametrize("then", ["", "--fault=0:5:exit:4"])
def test_a_stall_that_ends_otherwise_was_only_a_warning(cluster, then):
    options = ["--annotate", "--steps=6", "--save-every=4", "--save-s=5", *filter(None, [then])]
    agent = cluster.run(*cluster.trainer(*options), workers=1, restarts=0, FT_PROFILING_HANG_S=1)

    report = cluster.report()
    assert "Stall in checkpoint_save" in agent.output
    assert "Nothing shows one rank to be behind" in agent.output
    assert [cycle.cause.type for cycle in report.cycles[1:]] == (["exit"] if then else [])
    assert any("stall" in text and "checkpoint_save" in text for text in report.warnings)


def test_a_requeue_is_one_job_with_rescheduling_time(cluster):
    program, slurm = cluster.trainer("--annotate", "--until=stop"), {"SLURM_JOB_ID": 77}
    first = cluster.start(*program, workers=1, **slurm)
    cluster.wait_for("saved")
    first.process.terminate()
    first.wait()
    cluster.release()
    relaunched = time.time()
    second = cluster.run(
        *cluster.trainer("--annotate", "--steps=60"), workers=1, **slurm, SLURM_RESTART_COUNT=1
    )

    report = cluster.report()
    _, restart = report.cycles
    assert (report.job.id[:2], report.job.outcome) == ("77", "succeeded")
    assert (restart.kind, restart.cause.type) == ("restart", "interrupted")
    ended = restart.started_at + restart.phases_s["detection"] + restart.phases_s["termination"]
    assert ended + restart.phases_s["rescheduling"] == approx(relaunched, abs=SLACK_S)
    assert "1 restart" in second.output
