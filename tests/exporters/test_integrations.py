"""The recipes in integrations/: run where they can be, and else given to their validators."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from tests.cluster import wait_until
from tests.exporters.jobs import crash_once

RECIPES = Path(__file__).parents[2] / "integrations"
RULES = str(RECIPES / "prometheus-rules.yaml")
needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not on PATH")


def parse_args(words):
    from torch.distributed import run  # not at the top, where every test process would pay for it

    return run.parse_args(words)


def test_the_launcher_records_a_restart(cluster):
    worker = [sys.executable, *cluster.trainer("--fault=1:3:SIGKILL", "--until=stop")]
    command = [sys.executable, RECIPES / "launcher.py", "--workers=2", *worker]
    launcher = cluster.spawn(*command, FT_PROFILING_DIR=cluster.profile)
    cluster.wait_for("started", 2, rank=1)
    cluster.release()

    assert launcher.wait() == 0
    startup, restart = cluster.report().cycles
    assert (restart.kind, restart.cause.rank, restart.cause.signal) == ("restart", 1, "SIGKILL")
    assert (startup.round, restart.round, restart.world_size) == (0, 1, 2)


def sbatch(cluster, *program, srun='shift; exec "$@"', **env):
    """Slurm's part is played by two shell scripts. Requeues are noted in a file."""
    scontrol = 'if [ "$1" = show ]; then echo 127.0.0.1; else echo "$@" >> requeued; fi'
    for name, script in {"srun": srun, "scontrol": scontrol}.items():
        (cluster.root / name).write_text(f"#!/bin/sh\n{script}\n")
        (cluster.root / name).chmod(0o755)
    return cluster.spawn(
        "bash",
        RECIPES / "slurm.sbatch",
        *program,
        PATH=os.pathsep.join([str(cluster.root), str(Path(sys.executable).parent), os.defpath]),
        FT_PROFILING_DIR=cluster.profile,
        SLURM_JOB_ID="77",
        SLURM_JOB_NODELIST="n1",
        SLURM_JOB_NUM_NODES="1",
        RDZV_PORT=cluster.port,
        **env,
    )


def test_the_slurm_script_requeues_and_its_launches_are_one_job(cluster):
    program = ["--local-addr=127.0.0.1", *cluster.trainer("--annotate", "--fault=0:7:exit:3")]

    assert sbatch(cluster, *program, MAX_RESTARTS=0).wait() == 1
    assert sbatch(cluster, *program, SLURM_RESTART_COUNT=1).wait() == 0

    assert (cluster.root / "requeued").read_text() == "requeue 77\n"
    report = cluster.report()
    assert (report.job.outcome, report.job.restarts) == ("succeeded", 1)
    assert report.cycles[1].phases_s["rescheduling"] > 0


def test_the_slurm_script_requeues_once_before_the_time_limit_and_not_for_ever(cluster):
    assert sbatch(cluster, srun="exit 1", SLURM_RESTART_COUNT=10).wait() == 1
    assert not (cluster.root / "requeued").exists()

    until_requeued = "sleep 0.2; touch began; until [ -e requeued ]; do sleep 0.1; done; sleep 1"
    script = sbatch(cluster, srun=f"{until_requeued}; exit 143")
    wait_until((cluster.root / "began").exists, "srun")
    script.process.send_signal(signal.SIGUSR1)

    assert script.wait() == 143
    assert (cluster.root / "requeued").read_text() == "requeue 77\n"


def test_the_manifest_fits_kubernetes_and_torchrun():
    service, job = yaml.safe_load_all((RECIPES / "kubernetes.yaml").read_text())

    for resource in (service, job):
        kubernetes_validate.validate(resource, kubernetes_validate.latest_version(), strict=True)
    options = parse_args(job["spec"]["template"]["spec"]["containers"][0]["command"][2:])
    host = f"{job['metadata']['name']}-0.{service['metadata']['name']}"
    assert options.rdzv_endpoint == f"{host}:{service['spec']['ports'][0]['port']}"
    assert int(options.nnodes) == job["spec"]["completions"]


def test_the_collectors_pipelines_use_what_it_defines():
    config = yaml.safe_load((RECIPES / "otel-collector.yaml").read_text())

    for part in ("receivers", "processors", "exporters"):
        used = {
            name for pipeline in config["service"]["pipelines"].values() for name in pipeline[part]
        }
        assert used == set(config[part])


def promtool(folder, series, **checks):
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    test = {"rule_files": [RULES], "tests": [{"interval": "1m", "input_series": inputs, **checks}]}
    (folder / "test.yaml").write_text(yaml.safe_dump(test))
    subprocess.run(["promtool", "test", "rules", folder / "test.yaml"], check=True)


@needs_promtool
def test_the_alerts_fire_for_a_sick_job_only(tmp_path):
    restart = 'ft_job_id="sick", ft_cycle_kind="restart"'
    series = {
        'ft_restarts_total{ft_job_id="sick", instance="first"}': "5x80 6x39",
        'ft_restarts_total{ft_job_id="sick", instance="requeued"}': "_x100 1x10 2x9",
        'ft_restarts_total{ft_job_id="well", instance="old"}': "9x120",
        'ft_goodput{ft_job_id="sick"}': "0.62-0.001x120",
        'ft_goodput{ft_job_id="well"}': "0.95+0.0001x120",
        'ft_goodput{ft_job_id="ended"}': "0.3x120",
        f"ft_cycle_duration_seconds_sum{{{restart}}}": "1800x120",
        f"ft_cycle_duration_seconds_count{{{restart}}}": "2x120",
    }
    alerts = {
        "TrainingRestartsOften": ("warning", "Job sick restarted 3 times in an hour."),
        "TrainingRestartsSlowly": ("info", "A restart of job sick takes 15m 0s."),
        "TrainingGoodputLow": ("warning", "Job sick has a goodput of 50%."),
    }
    checks = [
        {
            "eval_time": "2h",
            "alertname": name,
            "exp_alerts": [
                {
                    "exp_labels": {"ft_job_id": "sick", "severity": severity},
                    "exp_annotations": {"summary": summary},
                }
            ],
        }
        for name, (severity, summary) in alerts.items()
    ]
    promtool(tmp_path, series, alert_rule_test=checks)


def as_prometheus_has_them(sink):
    series = {}
    for name, suffix, field in [
        ("ft.restarts", "_total", "as_int"),
        ("ft.goodput", "", "as_double"),
        *(
            (histogram, f"_seconds_{field}", field)
            for histogram in ("ft.cycle.duration", "ft.phase.duration")
            for field in ("sum", "count")
        ),
    ]:
        for point in sink.points(name):
            labels = ",".join(f'{k}="{v}"' for k, v in {**point.resource, **point.labels}.items())
            key = f"{name}{suffix}{{{labels}}}".replace(".", "_")
            series[key] = f"0 {getattr(point.data, field)}x5"
    return series


@needs_promtool
def test_every_panel_shows_a_jobs_true_figure(tmp_path, otlp):
    crash_once(tmp_path)
    panels = json.loads((RECIPES / "grafana-dashboard.json").read_text())["panels"]
    expected = [1, 0.7, 40, 0.7, 1, 40, 4]

    queries = [
        panel["targets"][0]["expr"].replace("$job", "job").replace("$__range", "1d")
        for panel in panels
    ]
    checks = [
        {"expr": f"sum({query})", "eval_time": "5m", "exp_samples": [{"value": value}]}
        for query, value in zip(queries, expected, strict=True)
    ]
    promtool(tmp_path, as_prometheus_has_them(otlp), promql_expr_test=checks)
