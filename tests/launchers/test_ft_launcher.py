"""NVRx's `ft_launcher`, the real one, by each way in."""

import os
import sys

import pytest
from pytest import approx

from benchmarks import nvrx
from tests.cluster import PROGRAMS, SLACK_S
from tests.launchers.command.jobs import SUMMARY, exec_words

pytestmark = pytest.mark.skipif(not nvrx.PATH.is_dir(), reason="`make test` installs NVRx")

FT_LAUNCHER = [sys.executable, "-m", nvrx.LAUNCHER]
WITH_INSTALL = (
    f"import ft_profiling; ft_profiling.install(); import {nvrx.LAUNCHER} as it; it.main()"
)
WITHIN_S = 0.3


def spawn(cluster, *command, **env):
    path = os.pathsep.join(filter(None, [str(nvrx.PATH), os.environ.get("PYTHONPATH")]))
    return cluster.spawn(*command, PYTHONPATH=path, **env)


def flags(cluster, nnodes="1", workers=2, is_host=True):
    return [
        "--rdzv-backend=c10d",
        f"--rdzv-endpoint=127.0.0.1:{cluster.port}",
        f"--rdzv-conf=is_host={int(is_host)}",
        "--local-addr=127.0.0.1",
        f"--nnodes={nnodes}",
        f"--nproc-per-node={workers}",
        "--max-restarts=3",
    ]


def back_at(cluster, fault):
    """When the slowest of the next workers had made its first step."""
    pids = [fact["pid"] for fact in cluster.truth("started") if fact["t"] > fault["t"]][:2]
    return max(cluster.truth("step", pid=pid)[0]["t"] for pid in pids)


def test_exec_around_it_prices_a_crash_and_a_hang(cluster):
    timeouts = ["--ft-rank-heartbeat-timeout=7", "--ft-workload-check-interval=0.5"]
    faults = ["--fault=1:8:raise:boom", "--fault=1:14:hang", "--steps=17"]
    program = [PROGRAMS / "heartbeats.py", cluster.state, "--ddp", "--annotate", *faults]
    job = spawn(cluster, *exec_words(cluster), *FT_LAUNCHER, *flags(cluster), *timeouts, *program)

    assert job.wait() == 0
    report = cluster.report()
    assert (report.job.launcher, report.job.outcome) == ("ft_launcher", "succeeded")
    causes = [(cycle.cause.type, cycle.cause.rank) for cycle in report.cycles[1:]]
    assert causes == [("exception", 1), ("hang", 1)]
    for cycle, fault in zip(report.cycles[1:], cluster.truth("fault"), strict=True):
        assert cycle.total_s == approx(back_at(cluster, fault) - fault["t"], abs=WITHIN_S)
        assert cycle.spans_s["process_cleanup"] >= 1
        assert cycle.spans_s["health_check"] < cycle.phases_s["rendezvous"]
    assert [cycle.round for cycle in report.cycles] == [0, 1, 2]
    assert (report.goodput.redone_steps, report.warnings) == (2 + 3, [])
    assert (len(list(cluster.profile.glob("*.jsonl"))), job.output.count(SUMMARY)) == (1, 1)


def test_install_reaches_it_and_a_job_that_uses_up_its_restarts_has_failed(cluster):
    cluster.profile = cluster.root / "ft-profile"
    words = [*flags(cluster, workers=1), "--max-restarts=1"]
    program = cluster.trainer("--annotate", "--fault=0:8:exit:3", "--fault=0:9:SIGSEGV")
    job = spawn(cluster, sys.executable, "-c", WITH_INSTALL, *words, *program)

    assert job.wait() == 1
    report = cluster.report()
    assert (report.job.outcome, report.job.restarts, report.warnings) == ("failed", 1, [])
    assert (report.cycles[1].cause.exit_code, report.job.end_cause.signal) == (3, "SIGSEGV")
    assert job.output.count(SUMMARY) == 1


def test_a_spare_stands_by_and_takes_the_place_of_a_node_that_fails_its_health_check(cluster):
    def node(name, place):
        words = flags(cluster, "2:3", workers=1, is_host=name == "A")
        return spawn(
            cluster,
            *(*FT_LAUNCHER, *words, *cluster.trainer("--annotate", "--until=stop")),
            FT_PROFILING_DIR=cluster.profile,
            FT_PROFILING_NODE_ID=name,
            GROUP_RANK=place,
            NVRX_ENABLE_MULTI_LAUNCHERS_PER_NODE=1,
            NVRX_INJECT_GPU_FAILURE="1:1",  # in the first restart, on B
        )

    def states(report):
        return [it.state for it in report.nodes]

    a, b = node("A", 0), node("B", 1)
    cluster.wait_for_training(2)
    c = node("C", 2)
    cluster.wait_for_report(lambda it: states(it) == ["running", "running", "standby"])
    fault = cluster.cue(1, "raise:boom")
    cluster.wait_for_training(2, since=fault["t"])
    cluster.release()

    assert [agent.wait() for agent in (a, b, c)] == [0, 1, 0]
    report = cluster.report()
    _, restart = report.cycles
    assert (report.job.outcome, restart.world_size) == ("succeeded", 2)
    assert (restart.cause.node, restart.cause.rank, restart.cause.certain) == ("B", 1, True)
    assert restart.total_s == approx(back_at(cluster, fault) - fault["t"], abs=SLACK_S)
    assert report.goodput.seconds["degraded"] == 0
    [warning] = report.warnings
    assert warning.startswith("B failed ft_launcher's health check")
