"""OTLP, by the OpenTelemetry SDK's exporters. The global providers are the application's."""

import importlib
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader, MetricsData
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, Status, StatusCode, TraceFlags

from ft_profiling.exporters.backend import ExportError
from ft_profiling.exporters.otlp.routes import Route
from ft_profiling.exporters.quiet import quieted
from ft_profiling.exporters.telemetry import Batch, Span, Totals, cycle_span, observed
from ft_profiling.version import __version__

_LIBRARIES = ("opentelemetry", "grpc", "urllib3", "requests")
_SCOPE = InstrumentationScope("ft_profiling", __version__)
_EXPORTERS = {
    "traces": ("trace_exporter", "OTLPSpanExporter"),
    "metrics": ("metric_exporter", "OTLPMetricExporter"),
}
_BUCKETS_S = (0.01, 0.1, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600, 14400)
# All that is ever repeated of the SDK's log.
_REASON = re.compile(
    r"code: \d{3}\b|StatusCode\.[A-Z_]+|Connection refused|timed out|CERTIFICATE_VERIFY_FAILED"
    r"|Failed to resolve|Too Many Requests|Service Unavailable|Bad Gateway|Gateway Timeout"
)


class Otlp:
    def __init__(self, routes: dict[str, Route]) -> None:
        self._routes = routes
        classes = {signal: _exporter_class(signal, route) for signal, route in routes.items()}
        with quieted(*_LIBRARIES):
            self._exporters = {signal: make() for signal, make in classes.items()}
        self._meters: _Meters | None = None

    def send(self, batch: Batch) -> None:
        """A collector that takes only one of the signals still gets that one."""
        with quieted(*_LIBRARIES) as heard:
            refused = [
                signal
                for signal, data in self._encode(batch)
                if data and self._exporters[signal].export(data).name != "SUCCESS"
            ]
        if refused:
            place = self._routes[refused[0]].place
            raise ExportError(
                f"The OTLP collector at {place} did not take the {' and '.join(refused)}"
                f"{_reason(heard)}."
            )

    def _encode(self, batch: Batch) -> Iterator[tuple[str, Any]]:
        resource = _resource(batch)
        if "traces" in self._exporters:
            cycles = map(cycle_span, batch.cycles)
            yield "traces", [span for cycle in cycles for span in _flatten(cycle, None, resource)]
        if "metrics" in self._exporters:
            self._meters = self._meters or _Meters(resource, self._exporters["metrics"])
            yield "metrics", self._meters.measure(batch)

    def close(self) -> None:
        with quieted(*_LIBRARIES):
            for exporter in self._exporters.values():
                exporter.shutdown()


class _Meters:
    """Collected by hand, since the SDK's periodic reader tells nobody that a send failed."""

    def __init__(self, resource: Resource, exporter: Any) -> None:
        self._reader = InMemoryMetricReader(
            exporter._preferred_temporality, exporter._preferred_aggregation
        )
        self._provider = MeterProvider([self._reader], resource, shutdown_on_exit=False)
        meter = self._provider.get_meter(_SCOPE.name, _SCOPE.version)
        self._cycles, self._phases = (
            meter.create_histogram(name, "s", text, explicit_bucket_boundaries_advisory=_BUCKETS_S)
            for name, text in (
                ("ft.cycle.duration", "A stretch without training, as one node saw it"),
                ("ft.phase.duration", "A phase of a cycle, as one node saw it"),
            )
        )
        self._restarts = meter.create_counter("ft.restarts", "{restart}", "Restarts of the job")
        self._goodput = meter.create_gauge("ft.goodput", "", "Productive share of the wall time")
        self._lost = meter.create_gauge("ft.lost", "s", "Time that failures and stalls have cost")
        self._shares = meter.create_gauge("ft.time", "s", "The job's wall time, by its share")
        self._slowdowns = meter.create_gauge(
            "ft.slowdown", "s", "What slowdowns have cost, by kind"
        )
        self._failures = meter.create_counter("ft.failures", "{failure}", "Failures, by category")
        self._in_a_row = meter.create_gauge("ft.failures.in_a_row", "", "With no progress between")
        self._stall = meter.create_gauge("ft.stall", "s", "The length of a stall that goes on")
        self._counted, self._failures_counted = 0, Counter[str]()

    def measure(self, batch: Batch) -> MetricsData | None:
        for _, view in batch.cycles:
            kind = {"ft.cycle.kind": view.cycle.kind}
            self._cycles.record(view.cycle.length_s, kind)
            for phase, seconds in view.cycle.phases_s.items():
                if seconds is not None:
                    self._phases.record(seconds, {**kind, "ft.phase": phase})
        for category, count in batch.failures.items():
            self._failures.add(count - self._failures_counted[category], {"ft.category": category})
            self._failures_counted[category] = count
        if batch.totals:
            self._measure_totals(batch.totals)
        data: MetricsData | None = self._reader.get_metrics_data()
        return data

    def _measure_totals(self, totals: Totals) -> None:
        self._restarts.add(totals.restarts - self._counted)
        self._counted = totals.restarts
        for gauge, value in (
            (self._goodput, totals.goodput),
            (self._lost, totals.lost_s),
            (self._in_a_row, totals.failures_in_a_row),
            (self._stall, totals.stall_s),
        ):
            if value is not None:
                gauge.set(float(value))
        for share, spent in (totals.seconds or {}).items():
            self._shares.set(float(spent), {"ft.share": share})
        for slowdown, spent in (totals.slowdowns or {}).items():
            self._slowdowns.set(spent, {"ft.slowdown.kind": slowdown})


def _exporter_class(signal: str, route: Route) -> Any:
    module, name = _EXPORTERS[signal]
    package = f"opentelemetry.exporter.otlp.proto.{'grpc' if route.grpc else 'http'}"
    return getattr(importlib.import_module(f"{package}.{module}"), name)


def _resource(batch: Batch) -> Resource:
    """Resource.create() would start threads, which an exiting interpreter refuses."""
    ours = {
        "service.name": "ft_profiling",
        "service.instance.id": batch.sender,
        "ft.job.id": batch.job_id,
        "ft.node.id": batch.node_id,
    }
    return Resource(observed(ours)).merge(OTELResourceDetector().detect())


def _flatten(span: Span, parent: SpanContext | None, resource: Resource) -> Iterator[ReadableSpan]:
    context = SpanContext(span.trace_id, span.id, False, TraceFlags(TraceFlags.SAMPLED))
    events = [Event(name, {}, _nanoseconds(at)) for name, at in span.events]
    status = Status(StatusCode.UNSET)
    if error := span.error:
        details = {"type": error.type, "message": error.message, "stacktrace": error.traceback}
        exception = Event("exception", observed(details, "exception."), _nanoseconds(span.start))
        events, status = [exception, *events], Status(StatusCode.ERROR, error.message)
    yield ReadableSpan(
        span.name,
        context,
        parent,
        resource,
        span.attributes,
        events,
        status=status,
        start_time=_nanoseconds(span.start),
        end_time=_nanoseconds(span.end),
        instrumentation_scope=_SCOPE,
    )
    for child in (*span.children, *span.places):
        yield from _flatten(child, context, resource)


def _nanoseconds(at: float) -> int:
    """A float holds a Unix time to the microsecond only."""
    return max(0, round(at * 1e6)) * 1000


def _reason(heard: Sequence[logging.LogRecord]) -> str:
    for record in heard:
        if record.levelno >= logging.WARNING and (found := _REASON.search(record.getMessage())):
            return f" ({found[0].replace('code:', 'HTTP').replace('StatusCode.', 'gRPC ')})"
    return ""
