"""Collectors on loopback: a real one, the sink that it forwards to, and broken ones."""

import contextlib
import gzip
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import rotel
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.cluster import free_port, wait_until


def plain(attributes):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in attributes}


class Sink(ThreadingHTTPServer):
    """Decodes OTLP over HTTP. It answers with `status`, and only while `answering` is set."""

    daemon_threads = True

    def __init__(self, status=200, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.status, self.answering = status, threading.Event()
        self.answering.set()
        self.forget()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.answering.set()
        self.shutdown()
        self.server_close()

    def forget(self):
        self.headers, self.spans, self._points = [], [], {}

    def cycles(self, kind=None):
        cycles = sorted((s for s in self.spans if s.name == "ft.cycle"), key=lambda s: s.start)
        return [span for span in cycles if kind in (None, span.attributes["ft.cycle.kind"])]

    def phases_s(self, cycle):
        sums = {}
        for span in self.spans:
            if span.parent == cycle.id and span.trace == cycle.trace:
                name = span.name.removeprefix("ft.")
                sums[name] = sums.get(name, 0) + span.seconds
        return sums

    def ids(self):
        return sorted((span.trace, span.id, span.parent) for span in self.spans)

    def points(self, name):
        """The latest of each series."""
        return [point for key, point in list(self._points.items()) if key[0] == name]

    def restarts(self, senders=""):
        points = self.points("ft.restarts")
        return sum(
            p.data.as_int for p in points if p.resource["service.instance.id"].startswith(senders)
        )

    def take_traces(self, body):
        for sender in ExportTraceServiceRequest.FromString(body).resource_spans:
            resource = plain(sender.resource.attributes)
            self.spans += [_span(s, resource) for scope in sender.scope_spans for s in scope.spans]

    def take_metrics(self, body):
        for sender in ExportMetricsServiceRequest.FromString(body).resource_metrics:
            resource = plain(sender.resource.attributes)
            for metric in (m for scope in sender.scope_metrics for m in scope.metrics):
                for data in getattr(metric, metric.WhichOneof("data")).data_points:
                    labels = plain(data.attributes)
                    key = metric.name, resource["service.instance.id"], str(sorted(labels.items()))
                    known = self._points.get(key)
                    if known is None or known.data.time_unix_nano <= data.time_unix_nano:
                        self._points[key] = SimpleNamespace(
                            data=data, labels=labels, resource=resource, unit=metric.unit
                        )


def _span(span, resource):
    return SimpleNamespace(
        name=span.name,
        trace=span.trace_id.hex(),
        id=span.span_id.hex(),
        parent=span.parent_span_id.hex(),
        start=span.start_time_unix_nano / 1e9,
        seconds=(span.end_time_unix_nano - span.start_time_unix_nano) / 1e9,
        attributes=plain(span.attributes),
        resource=resource,
        failed=span.status.code == span.status.STATUS_CODE_ERROR,
        events={event.name: event.time_unix_nano / 1e9 for event in span.events},
        exception=next((plain(e.attributes) for e in span.events if e.name == "exception"), None),
    )


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        sink, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        sink.headers.append(self.headers)
        sink.answering.wait()
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        if sink.status == 200:
            (sink.take_traces if self.path.endswith("traces") else sink.take_metrics)(body)
        with contextlib.suppress(OSError):
            # Some proxies do repeat what they refused.
            self.send_response(sink.status, f"about {self.headers['Authorization']}")
            self.send_header("Content-Type", "application/x-protobuf")
            self.send_header("Content-Length", "0")
            self.end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def real_collector(sink):
    """rotel, forwarding to the sink. Yields its endpoints by protocol."""
    ports = {"grpc": free_port(), "http/protobuf": free_port()}
    command = [
        Path(rotel.__file__).with_name("rotel-agent"),
        "start",
        f"--otlp-grpc-endpoint=127.0.0.1:{ports['grpc']}",
        f"--otlp-http-endpoint=127.0.0.1:{ports['http/protobuf']}",
        "--exporter=otlp",
        f"--otlp-exporter-endpoint={sink.url}",
        "--otlp-exporter-protocol=http",
    ]
    with subprocess.Popen(command, env={}) as process:
        try:
            wait_until(lambda: process.poll() is not None or all(map(_listens, ports.values())))
            assert process.poll() is None
            yield {protocol: f"http://127.0.0.1:{port}" for protocol, port in ports.items()}
        finally:
            process.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def broken_collector(how):
    """Yields the URL of one that "refuses", is "silent" once connected, or answers "500"."""
    if how == "500":
        with Sink(status=500) as sink:
            yield sink.url
        return
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if how == "silent":
            server.listen(64)
        yield f"http://127.0.0.1:{server.getsockname()[1]}"
