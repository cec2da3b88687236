"""Fresh logs of the installed torchrun, held against what its workers wrote down."""

import pytest

import ft_profiling
from tests.cluster import SLACK_S, TORCHRUN
from tests.sources.samples import causes, warns


def report_of(cluster):
    return ft_profiling.load(*sorted(cluster.root.glob("agent-*.log")))


def test_one_node_that_runs_out_of_restarts(cluster):
    faults = "--fault=1:3:raise:CUDA out of memory", "--fault=0:40:SIGSEGV"
    trainer = cluster.trainer("--until=never", "--sigterm-s=1", "--save-every=999", *faults)
    cluster.spawn(*TORCHRUN, *cluster.alone(restarts=1), *trainer, LOGLEVEL="INFO").wait()
    report = report_of(cluster)
    assert (report.job.outcome, report.job.restarts, report.job.world_size) == ("failed", 1, 2)
    assert causes(report, "type", "rank", "category", "certain") == [
        ("exception", 1, "out_of_memory", True),
        ("signal", 0, "crash", True),
    ]
    final, left = report.cycles[2], cluster.truth("left")[-1]["t"]
    assert final.started_at == pytest.approx(cluster.truth("fault")[1]["t"], abs=SLACK_S)
    assert final.started_at + final.phases_s["termination"] == pytest.approx(left, abs=SLACK_S)


def node(cluster, name, *trainer, nnodes, **env):
    conf = f"is_host={int(name == 'A')},last_call_timeout=1"
    flags = f"--rdzv-endpoint=127.0.0.1:{cluster.port}", f"--rdzv-conf={conf}", f"--nnodes={nnodes}"
    return cluster.spawn(*TORCHRUN, *cluster.alone(workers=1), *flags, *trainer, **env)


def test_a_node_joins_and_then_the_job_is_stopped(cluster):
    trainer = cluster.trainer("--until=never")
    first = node(cluster, "A", *trainer, nnodes="1:2", LOGLEVEL="INFO")
    cluster.wait_for("step")
    second = node(cluster, "B", *trainer, nnodes="1:2", LOGLEVEL="INFO")
    cluster.wait_for("started", count=3)
    for agent in (second, first):
        agent.process.terminate()
    for agent in (second, first):
        agent.wait()
    report = report_of(cluster)
    assert (report.job.outcome, len(report.nodes)) == ("interrupted", 2)
    assert causes(report, "type", "signal") == [
        ("membership_change", None),
        ("interrupted", "SIGTERM"),
    ]
    assert [cycle.world_size for cycle in report.cycles[:2]] == [1, 2]
    assert not warns(report, "covers")
