"""A real Prometheus on loopback, which scrapes what a sink has received."""

import contextlib
import json
import subprocess
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from tests.cluster import free_port

RULES = str(Path(__file__).parents[2] / "integrations" / "prometheus-rules.yaml")
# As the OpenTelemetry Collector's Prometheus exporter renames them by default.
_SERIES = [
    ("ft.restarts", "_total", "as_int"),
    ("ft.failures", "_total", "as_int"),
    ("ft.failures.in_a_row", "", "as_double"),
    ("ft.goodput", "", "as_double"),
    ("ft.stall", "_seconds", "as_double"),
    *(
        (histogram, f"_seconds_{field}", field)
        for histogram in ("ft.cycle.duration", "ft.phase.duration")
        for field in ("sum", "count")
    ),
]
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def series_in(sink):
    series = {}
    for name, suffix, field in _SERIES:
        for point in sink.points(name):
            labels = ",".join(f'{k}="{v}"' for k, v in {**point.resource, **point.labels}.items())
            series[f"{name}{suffix}{{{labels}}}".replace(".", "_")] = getattr(point.data, field)
    return series


class _Exposition(BaseHTTPRequestHandler):
    def do_GET(self):
        lines = (f"{name} {value}\n" for name, value in series_in(self.server.sink).items())
        self.send_response(200)
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write("".join(lines).encode())

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def real_prometheus(sink, folder):
    """Yields a function that returns the alerts that fire, each as its labels and its summary."""
    target, port = HTTPServer(("127.0.0.1", 0), _Exposition), free_port()
    target.sink = sink
    threading.Thread(target=target.serve_forever, args=(0.02,), daemon=True).start()
    scraped = {
        "job_name": "ft",
        "static_configs": [{"targets": [f"127.0.0.1:{target.server_port}"]}],
    }
    often = {"scrape_interval": "300ms", "evaluation_interval": "300ms"}
    config = {"global": often, "rule_files": [RULES], "scrape_configs": [scraped]}
    (folder / "prometheus.yaml").write_text(json.dumps(config))
    flags = ["--config.file=prometheus.yaml", "--storage.tsdb.path=prometheus-data"]

    def firing():
        with contextlib.suppress(OSError):
            with _direct.open(f"http://127.0.0.1:{port}/api/v1/alerts", timeout=30) as answer:
                alerts = json.load(answer)["data"]["alerts"]
            return {
                it["labels"]["alertname"]: {**it["labels"], **it["annotations"]}
                for it in alerts
                if it["state"] == "firing"
            }
        return None

    command = ["prometheus", *flags, f"--web.listen-address=127.0.0.1:{port}"]
    with target, subprocess.Popen(command, cwd=folder) as process:
        try:
            yield firing
        finally:
            process.kill()
            target.shutdown()
