"""torch.distributed.elastic.metrics."""

import pytest

from tests.exporters.jobs import crash_once, warnings_in
from tests.replay import report_of

pytestmark = pytest.mark.xdist_group("imports_torch")


class Handler:
    def __init__(self):
        self.received = []

    def emit(self, metric_data):
        self.received.append((metric_data.name, metric_data.value))


@pytest.fixture
def metrics(monkeypatch):
    from torch.distributed.elastic import metrics

    monkeypatch.setattr(metrics.api, "_metrics_map", {})
    monkeypatch.setattr(metrics.api, "_default_metrics_handler", metrics.NullMetricHandler())
    return metrics


@pytest.mark.parametrize("group", [None, "torchelastic"])
def test_each_cycles_durations_reach_the_users_handler(tmp_path, metrics, group):
    handler = Handler()
    metrics.configure(handler, group)

    crash_once(tmp_path)

    assert [metric for metric in handler.received if metric[0].startswith("ft.restart")] == [
        ("ft.restart.duration.ms", 40_000),
        ("ft.restart.detection.duration.ms", 1000),
        ("ft.restart.termination.duration.ms", 4000),
        ("ft.restart.rendezvous.duration.ms", 2000),
        ("ft.restart.worker_start.duration.ms", 1000),
        ("ft.restart.initialization.duration.ms", 31_000),
        ("ft.restart.other.duration.ms", 1000),
        ("ft.restarts", 1),
    ]
    assert handler.received[0] == ("ft.startup.duration.ms", 20_000)
    assert handler.received[-1] == ("ft.goodput", 0.7)
    assert metrics.getStream("torchelastic").handler is handler


def test_a_handler_that_raises_costs_one_warning(tmp_path, metrics, caplog):
    handler = Handler()
    handler.received = None
    metrics.configure(handler)

    crash_once(tmp_path)

    assert warnings_in(caplog) == ["The elastic back end failed: AttributeError. The job goes on."]
    assert report_of(tmp_path).job.restarts == 1
