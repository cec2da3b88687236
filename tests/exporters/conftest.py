import importlib

import pytest

from tests.exporters.collectors import Sink


@pytest.fixture
def sink():
    with Sink() as made:
        yield made


@pytest.fixture
def otlp(sink, monkeypatch):
    """A sink that this process's profilers and commands send to."""
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", sink.url)
    # On a busy machine, a replay's 3 s for its exit could go to these.
    importlib.import_module("ft_profiling.exporters.otlp.sdk")
    for module in ("trace_exporter", "metric_exporter"):
        importlib.import_module(f"opentelemetry.exporter.otlp.proto.http.{module}")
    return sink
