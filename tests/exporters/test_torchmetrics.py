"""FaultToleranceMetrics, and the totals that the agent keeps for it."""

import copy
import csv
import json
import math
import pickle
import threading
import warnings
from pathlib import Path

import pytest
import torch
from pytest import approx
from torchmetrics import MetricCollection

from ft_profiling import torchmetrics as ours
from ft_profiling.torchmetrics import FaultToleranceMetrics
from ft_profiling.watch.totals import share_totals
from ft_profiling.worker.slot import FOLDER_VARIABLE
from ft_profiling.worker.totals import Subscription
from tests.cluster import wait_until
from tests.replay import Node

HERE = Path(__file__).parent


@pytest.fixture(autouse=True)
def _a_new_worker():
    ours._subscription.cache_clear()


class Agent:
    """A replayed node that shares its totals. A replay has no ticks, so the test gives them."""

    def __init__(self, node, scratch, monkeypatch):
        self.node, self._scratch, self._monkeypatch = node, scratch, monkeypatch
        self._recorder, self._now = node.profiler._recorder, 0
        share_totals(self._recorder, scratch)

    def new_attempt(self, name):
        (self._scratch / name).mkdir(parents=True)
        self._monkeypatch.setenv(FOLDER_VARIABLE, str(self._scratch / name))

    def tick(self):
        self._now += 1
        done = threading.Event()
        self._recorder.submit(lambda recorder, at: (recorder.tickers[0](self._now), done.set()))
        assert done.wait(60)

    def totals(self):
        subscription = Subscription()
        wait_until(lambda: self.tick() or subscription.latest()["restarts"] is not None)
        return subscription.latest()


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


def test_totals_are_exact_and_cover_earlier_launches(tmp_path, monkeypatch):
    first = Node(tmp_path).start(1, 2, 3).steps(range(7), 20, 10)
    first.fail(81, 85, 80, exit_code=1).close(86, "failed")
    agent = Agent(Node(tmp_path, "b", start=100), tmp_path / "scratch", monkeypatch)
    agent.node.start(101, 102, 103).steps(range(5, 14), 120, 10)
    agent.new_attempt("one")

    assert agent.totals() == {"restarts": 1, "lost_s": 50, "goodput": 0.7}

    agent.node.fail(201, 202, 200, exit_code=1).start(203, 204, 205).steps([14, 15], 240, 10)
    agent.new_attempt("two")
    assert agent.totals() == {"restarts": 2, "lost_s": 80, "goodput": 0.64}
    assert FaultToleranceMetrics("goodput")().item() == approx(0.64)
    agent.node.close(250)


def test_an_agent_computes_nothing_until_a_worker_asks(tmp_path, monkeypatch):
    agent = Agent(Node(tmp_path).start(1, 2, 3), tmp_path / "scratch", monkeypatch)
    agent.new_attempt("one")
    accounts = []
    account = agent._recorder.account
    monkeypatch.setattr(agent._recorder, "account", lambda at: accounts.append(at) or account(at))

    agent.tick()
    assert not accounts
    Subscription()
    wait_until(lambda: agent.tick() or accounts, "the answer")
    monkeypatch.undo()
    agent.node.close(4)


def test_outside_a_job_everything_is_nan_and_no_collective_runs(monkeypatch):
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
