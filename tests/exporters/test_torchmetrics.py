"""FaultToleranceMetrics, and the totals that the agent keeps for it."""

import copy
import csv
import json
import math
import pickle
import re
import time
import warnings
from pathlib import Path

import pytest
from pytest import approx

from tests.replay import EPOCH, Node

HERE = Path(__file__).parent


def test_totals_cover_earlier_launches_and_come_only_once_asked_for(cluster):
    first = (
        Node(cluster.profile, skew=time.time() - EPOCH - 100).start(1, 2, 3).steps(range(7), 20, 10)
    )
    first.fail(81, 85, 80, exit_code=1).close(86, "failed")
    worker = HERE.parent / "programs/oddities.py"
    agent = cluster.run(worker, "ask_for_totals", workers=1, FT_PROFILING_JOB_ID="job")

    report = cluster.report()
    totals = json.loads(re.search("TOTALS (.*)", agent.output)[1])
    assert "unasked: []" in agent.output
    assert (totals["restarts"], report.job.restarts) == (1, 1)
    assert totals["lost_s"] == approx(report.job.lost_s, abs=1e-3)
    productive = report.goodput.seconds["productive"]
    assert report.goodput.ratio <= totals["goodput"] < productive / 100


def test_a_real_workers_metrics_are_the_jobs_and_never_touch_the_profile_folder(cluster):
    agent = cluster.run(HERE / "logging_trainer.py", cluster.state, workers=1)

    assert agent.process.returncode == 0
    before, after = map(json.loads, (cluster.state / "logged").read_text().splitlines())
    assert (before["latest"]["restarts"], before["latest"]["lost_s"]) == (0, 0)
    assert math.isnan(before["first"]["goodput"])
    assert (after["first"]["restarts"], after["latest"]["loss"]) == (1, 1)
    assert 0 < after["latest"]["lost_s"] <= cluster.report().job.lost_s + 0.5
    assert 0 < after["latest"]["goodput"] < 1
    assert any("totals" in path for path in after["touched"])
    assert not any(str(cluster.profile) in path for path in after["touched"])


@pytest.mark.xdist_group("imports_torch")
def test_outside_a_job_everything_is_nan_and_no_collective_runs(monkeypatch):
    import torch
    from torchmetrics import MetricCollection

    from ft_profiling.torchmetrics import FaultToleranceMetrics

    def gather(*_, **__):
        raise AssertionError("a collective")

    metric = FaultToleranceMetrics(distributed_available_fn=lambda: True, dist_sync_fn=gather)
    metrics = MetricCollection({"job": pickle.loads(pickle.dumps(FaultToleranceMetrics()))})
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        results = [metric.compute(), copy.deepcopy(metrics)(torch.ones(2), target=torch.ones(2))]

    for result in results:
        assert set(result) == {"restarts", "lost_s", "goodput"}
        assert all(value.isnan() for value in result.values())
    assert not metric.state_dict()
    with pytest.raises(ValueError, match="restarts, lost_s, goodput"):
        FaultToleranceMetrics("accuracy")


@pytest.mark.heavy
def test_the_values_reach_a_lightning_logger(cluster):
    pytest.importorskip("lightning")
    agent = cluster.run(HERE / "lightning_trainer.py", cluster.state, workers=1)

    assert agent.process.returncode == 0
    with (cluster.state / "lightning_logs/last/metrics.csv").open() as file:
        *_, step, epoch = csv.DictReader(file)
    assert float(step["restarts"]) == float(epoch["restarts_by_epoch"]) == 1
    assert float(step["lost_s"]) == approx(cluster.report().job.lost_s, abs=0.5)
    assert 0 < float(step["goodput"]) < 1
