"""A stall in progress, failures by category and a restart loop, as metrics and as alerts."""

import shutil

import pytest

from tests.cluster import ft_profile, wait_until
from tests.exporters.jobs import export
from tests.exporters.prometheus import real_prometheus
from tests.exporters.test_integrations import needs_promtool, promtool
from tests.replay import Node

ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"


def values(sink, name):
    return [point.data.as_double for point in sink.points(name)]


def failures(sink):
    points = sink.points("ft.failures")
    return {(p.resource.get("ft.node.id"), p.labels["ft.category"]): p.data.as_int for p in points}


@pytest.mark.skipif(not shutil.which("prometheus"), reason="prometheus is not on PATH")
def test_a_real_job_that_loops_and_then_hangs_fires_the_alerts(cluster, sink):
    faults = [f"--fault=0:3:raise:{ECC}"] * 3
    trainer = cluster.trainer("--annotate", "--until=stop", *faults, "--gate=4")
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": sink.url, "FT_PROFILING_HANG_S": 2}
    env |= {"FT_PROFILING_JOB_ID": "llama", "FT_PROFILING_NODE_ID": "A"}

    with real_prometheus(sink, cluster.root) as firing:
        agent = cluster.start(*trainer, workers=1, **env)
        names = {"TrainingStalled", "TrainingRestartLoop", "TrainingHardwareFailure"}
        alerts = wait_until(lambda: names <= set(now := firing() or ()) and now, "the alerts")
        checked = ft_profile("jobs", cluster.root, "--check")  # with the agent's log
        cluster.release("gate-4")
        wait_until(lambda: "TrainingStalled" not in (firing() or names), "the stall's end")
        cluster.release()
        assert agent.wait() == 0
        wait_until(lambda: "TrainingRestartLoop" not in (firing() or names), "the loop's end")

    assert alerts["TrainingStalled"]["summary"].startswith("Job llama has made no step for ")
    assert alerts["TrainingRestartLoop"]["summary"].startswith("Job llama failed 3 times in a row")
    assert failures(sink) == {("A", "hardware"): 3}
    assert checked.returncode == 1
    assert checked.stdout.startswith("1 job: 1 live, 1 unhealthy\n  llama (trainer.py) [stalled]: ")
    assert ft_profile("jobs", cluster.profile, "--check").returncode == 0


def test_a_failure_is_counted_by_the_node_on_which_it_began(tmp_path, otlp):
    for rank, message in enumerate(["RuntimeError: Connection closed by peer", ECC, None]):
        node = Node(tmp_path, f"n{rank}", group_rank=rank).start(0, 1, 2, round=0, world_size=3)
        details = {"failed_at": 50 - rank, "failed_rank": rank, "message": message}
        node.steps(range(4), 10, 10).fail(52, 53, **details if message else {})
        node.start(53, 54, 55, round=1).steps(range(4, 9), 60, 10).close(100)

    assert failures(otlp) == {("n1", "hardware"): 1}
    assert (values(otlp, "ft.failures.in_a_row"), values(otlp, "ft.stall")) == ([0], [0])
    otlp.forget()
    assert export(tmp_path) == 0
    assert failures(otlp) == {(None, "hardware"): 1}


@needs_promtool
def test_the_last_values_of_agents_that_are_gone_fire_nothing(tmp_path):
    series = {
        'ft_stall_seconds{ft_job_id="sick"}': "0x110 60+60x9",
        'ft_stall_seconds{ft_job_id="killed"}': "0x100 60+60x5 360x14",
        'ft_failures_in_a_row{ft_job_id="sick", instance="first"}': "0x99 1x20",
        'ft_failures_in_a_row{ft_job_id="sick", instance="third"}': "_x110 3x10",
        'ft_failures_in_a_row{ft_job_id="ended"}': "5x120",
        'ft_failures_in_a_row{ft_job_id="mended", instance="first"}': "_x100 4x20",
        'ft_failures_in_a_row{ft_job_id="mended", instance="second"}': "_x110 0x10",
        'ft_goodput{ft_job_id="mended", instance="second"}': "_x110 0.1+0.01x10",
        'ft_failures_total{ft_job_id="sick", ft_node_id="n7", ft_category="hardware"}': "_x90 1x30",
        'ft_failures_total{ft_job_id="sick", ft_node_id="n8", ft_category="crash"}': "_x90 1x30",
        'ft_failures_total{ft_job_id="old", ft_node_id="n9", ft_category="hardware"}': "2x120",
    }
    hardware = {"severity": "warning", "ft_node_id": "n7", "ft_category": "hardware"}
    alerts = {
        "TrainingStalled": ({}, "Job sick has made no step for 10m 0s."),
        "TrainingRestartLoop": ({}, "Job sick failed 3 times in a row, with no progress."),
        "TrainingHardwareFailure": (hardware, "Node n7 of job sick had a hardware error."),
    }
    checks = [
        {
            "eval_time": "2h",
            "alertname": name,
            "exp_alerts": [
                {
                    "exp_labels": {"ft_job_id": "sick", "severity": "critical", **labels},
                    "exp_annotations": {"summary": summary},
                }
            ],
        }
        for name, (labels, summary) in alerts.items()
    ]
    promtool(tmp_path, series, alert_rule_test=checks)
