"""The recipes in integrations/: run where they can be, and else given to their validators."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.exporters.jobs import crash_once
from tests.exporters.prometheus import RULES, series_in

RECIPES = Path(__file__).parents[2] / "integrations"
needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not on PATH")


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
    series = {name: f"0 {value}x5" for name, value in series_in(otlp).items()}
    promtool(tmp_path, series, promql_expr_test=checks)
