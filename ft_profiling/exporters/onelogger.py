"""OneLogger: through the application's recorder if it has one, else straight to exporters."""

import importlib
import logging
import os
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nv_one_logger.api.one_logger_provider import OneLoggerProvider
from nv_one_logger.core.attributes import Attributes
from nv_one_logger.core.event import ErrorEvent, Event
from nv_one_logger.core.span import Span as OneLoggerSpan
from nv_one_logger.core.time import TracingTimestamp

from ft_profiling.exporters.backend import ExportError, SwitchedOff
from ft_profiling.exporters.quiet import quieted
from ft_profiling.exporters.telemetry import Batch, Span, cycle_span, derive_id, observed

_CONFIG_VARIABLE = "ONE_LOGGER_EXPORTER_CONFIG_PATH"
# Durations come from a timestamp's perf_counter half. A whole number keeps them exact.
_TO_PERF_COUNTER = round(time.perf_counter() - time.time())


class OneLogger:
    def __init__(self, stem: Path, warn: Callable[[str], None]) -> None:
        self._fallback, self._warn = stem.with_suffix(".onelogger.ndjson"), warn
        self._exporters: list[Any] | None = None

    def send(self, batch: Batch) -> None:
        """The application may configure OneLogger at any time, so each batch asks anew."""
        spans = [*map(cycle_span, batch.cycles), *_job_span(batch)]
        provider = OneLoggerProvider.instance()
        if provider.one_logger_ready and not provider.one_logger_enabled:
            raise SwitchedOff("Nothing was sent, since OneLogger is disabled in this process.")
        if application_decides():
            for span in spans:
                _record(provider.recorder, span, None)
        elif spans:
            self._export(spans)

    def _export(self, spans: list[Span]) -> None:
        if self._exporters is None:
            self._exporters = self._start_exporters()
        failed = [type(each).__name__ for each in self._exporters if not _takes(each, spans)]
        if failed:
            raise ExportError(f"OneLogger's {', '.join(failed)} did not take the spans.")

    def _start_exporters(self) -> list[Any]:
        # Importing these makes an application's configured OneLogger open log files.
        configs = importlib.import_module("nv_one_logger.exporter.export_config_manager")
        files = importlib.import_module("nv_one_logger.exporter.file_exporter")
        with quieted("nv_one_logger") as heard:
            manager = configs.ExporterConfigManager()
            built = manager.create_exporters_from_config(manager.generate_export_config())
            started = [exporter for exporter in built if _starts(exporter)]
        named = os.environ.get(_CONFIG_VARIABLE)
        if (
            len(started) < len(built)
            or any(record.levelno >= logging.WARNING for record in heard)
            or (named and not os.path.exists(named))
        ):
            instead = "" if started else f" Its records go to {self._fallback}."
            self._warn(
                "Some of OneLogger's exporter configuration cannot be used; "
                f"check {_CONFIG_VARIABLE} and the packages that it names.{instead}"
            )
        if not started:
            started = [files.FileExporter(self._fallback)]
            started[0].initialize()
        return started

    def close(self) -> None:
        with quieted("nv_one_logger"):
            for exporter in self._exporters or ():
                exporter.close()


open_backend = OneLogger


def application_decides() -> bool:
    """Whether it has configured OneLogger in this process, and has not closed its recorder."""
    provider = OneLoggerProvider.instance()
    if not provider.one_logger_ready:
        return False
    # A call to a closed recorder can switch OneLogger off for the whole process.
    return not provider.one_logger_enabled or not getattr(provider.recorder, "_closed", False)


def _starts(exporter: Any) -> bool:
    try:
        exporter.initialize()
    except Exception:
        return False
    return True


def _takes(exporter: Any, spans: list[Span]) -> bool:
    """FileExporter only logs that it could not write."""
    with quieted("nv_one_logger") as heard:
        try:
            for span in spans:
                _export(exporter, span, None)
        except Exception:
            return False
    return not any(record.levelno >= logging.ERROR for record in heard)


def _job_span(batch: Batch) -> list[Span]:
    """OneLogger has no metrics, so the totals are attributes of one last span."""
    totals = batch.totals
    if totals is None or not totals.final:
        return []
    values = {
        "job.id": batch.job_id,
        "node.id": batch.node_id,
        "restarts": totals.restarts,
        "goodput": totals.goodput,
        "lost_s": totals.lost_s,
        **{f"time.{share}_s": spent for share, spent in (totals.seconds or {}).items()},
    }
    ids = derive_id(16, batch.sender), derive_id(8, batch.sender)
    return [Span("ft.job", *ids, totals.at, totals.at, observed(values, "ft."))]


def _record(recorder: Any, span: Span, parent: tuple[Span, Any] | None) -> None:
    theirs = recorder.start(
        span.name,
        span_attributes=_attributes(span, parent),
        start_time=_timestamp(span.start),
        parent_span=parent[1] if parent else None,
    )
    try:
        for event in _events(span):
            recorder.event(theirs, event)  # recorder.error() would stamp the present time
        for child in span.children:
            _record(recorder, child, (span, theirs))
    finally:
        recorder.stop(theirs, stop_time=_timestamp(span.end))


def _export(exporter: Any, span: Span, parent: tuple[Span, Any] | None) -> None:
    theirs = OneLoggerSpan(
        uuid.UUID(int=derive_id(16, span.trace_id, span.id)),
        span.name,
        Event.create("span_start", timestamp=_timestamp(span.start)),
        parent[1] if parent else None,
        _attributes(span, parent),
    )
    exporter.export_start(theirs)
    for event in _events(span):
        export = exporter.export_error if isinstance(event, ErrorEvent) else exporter.export_event
        export(theirs.add_event(event), theirs)
    for child in span.children:
        _export(exporter, child, (span, theirs))
    theirs.stop(stop_time=_timestamp(span.end))
    exporter.export_stop(theirs)


def _attributes(span: Span, parent: tuple[Span, Any] | None) -> Any:
    """OneLogger's records name neither a trace nor a parent."""
    ids = {
        "trace_id": f"{span.trace_id:032x}",
        "span_id": f"{span.id:016x}",
        "parent_id": f"{parent[0].id:016x}" if parent else None,
    }
    return Attributes({**span.attributes, **observed(ids, "ft.")})


def _events(span: Span) -> list[Any]:
    events = [Event.create(name, timestamp=_timestamp(at)) for name, at in span.events]
    if error := span.error:
        # Given no traceback, ErrorEvent takes this thread's.
        details = error.message, error.type, error.message, error.traceback or ""
        events.insert(0, ErrorEvent(_timestamp(span.start), *details))
    return events


def _timestamp(at: float) -> Any:
    return TracingTimestamp.for_timestamp(at, at + _TO_PERF_COUNTER, validate_timestamp=False)
