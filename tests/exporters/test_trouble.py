"""Collectors that are down, secrets, and libraries that are not there."""

import logging
import subprocess
import sys
from pathlib import Path

import pytest

import ft_profiling
from ft_profiling import FaultToleranceProfiler, ProfilingEvent
from ft_profiling.exporters.backend import ExportError
from ft_profiling.exporters.otlp.routes import read_routes
from ft_profiling.recording import export_feed
from tests.cluster import SLACK_S, environment, ft_profile, wait_until
from tests.exporters.collectors import broken_collector
from tests.exporters.jobs import crash_once, export, warnings_in
from tests.replay import Node

LAUNCHER = Path(__file__).with_name("launcher.py")
TOKEN = "s3cr3t-t0ken"

# A group starts first. These mostly wait, which at the end would leave the cores idle.
pytestmark = pytest.mark.xdist_group("dead_collectors")


def launch(folder, **env):
    """Returns its warnings, after checking that the job itself was not held up."""
    command = [sys.executable, LAUNCHER]
    env = environment(FT_PROFILING_DIR=folder, **env)
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=True, timeout=120)
    restart_s, close_s = map(float, done.stdout.split())
    assert restart_s < SLACK_S
    assert close_s < 3 + SLACK_S
    report = ft_profiling.load(folder)
    assert (report.job.outcome, report.job.restarts) == ("succeeded", 2)
    assert TOKEN not in done.stderr + "".join(path.read_text() for path in folder.iterdir())
    assert "Traceback" not in done.stderr
    assert "Failed to export" not in done.stderr
    return [line for line in done.stderr.splitlines() if "warning:" in line]


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
@pytest.mark.parametrize("how", ["refuses", "500", "silent"])
def test_a_broken_collector_costs_one_warning_and_fails_export(
    tmp_path, monkeypatch, capfd, how, protocol
):
    with broken_collector(how) as url:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": url,
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_EXPORTER_OTLP_HEADERS": f"authorization=Bearer%20{TOKEN}",
        }
        (warning,) = launch(tmp_path, **env)
        assert "`ft-profile export` can send the job later" in warning

        for name, value in {**env, "OTEL_EXPORTER_OTLP_TIMEOUT": "0.5"}.items():
            monkeypatch.setenv(name, value)
        assert export(tmp_path) == 1

    out, err = capfd.readouterr()
    assert (out, err.count("\n"), TOKEN in err) == ("", 1, False)
    assert f"collector at {url.removeprefix('http://')} did not take the traces and metrics" in err


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("HEADERS", f"Bearer {TOKEN}"),
        ("HEADERS", f"authorization=a%0A{TOKEN}"),
        ("ENDPOINT", f"http://user:{TOKEN}@PLACE/{TOKEN}?key={TOKEN}"),
        ("ENDPOINT", f"http://user:{TOKEN}/@PLACE"),
    ],
)
def test_a_secret_in_a_mistyped_setting_reaches_no_log(
    tmp_path, otlp, monkeypatch, caplog, capfd, protocol, name, value
):
    if (protocol, name) == ("grpc", "ENDPOINT"):
        value = value.replace(f"user:{TOKEN}@", "")  # gRPC would look that up as a host name
    otlp.status = 401
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.3")
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value.replace("PLACE", otlp.url[7:]))

    crash_once(tmp_path)

    assert export(tmp_path) == 1
    assert len([text for text in warnings_in(caplog) if "otlp" in text.lower()]) == 1
    journals = [path.read_text() for path in tmp_path.iterdir()]
    assert TOKEN not in "".join([caplog.text, *capfd.readouterr(), *journals])


def test_sending_goes_on_when_the_collector_is_back(tmp_path, otlp, caplog):
    otlp.status = 500
    node = Node(tmp_path).start(1, 2, 3).steps([1], 10, 0)
    wait_until(lambda: warnings_in(caplog), "the warning")
    otlp.status = 200

    node.fail(11, 12, exit_code=1).start(13, 14, 15).steps([2], 20, 0).close(21)

    assert [span.attributes["ft.cycle.kind"] for span in otlp.cycles()] == ["restart"]
    assert [point.data.count for point in otlp.points("ft.cycle.duration")] == [1, 1]
    (warning,) = warnings_in(caplog)
    assert "(HTTP 500)" in warning


def test_cycles_beyond_the_queues_limit_are_counted_in_the_report(tmp_path, otlp, monkeypatch):
    monkeypatch.setattr(export_feed, "WAITING_LIMIT", 3)
    otlp.answering.clear()
    profiler = FaultToleranceProfiler(tmp_path)
    for attempt in range(8):
        for event in list(ProfilingEvent)[0 if attempt else 2 :]:
            profiler.record_event(event)
        profiler.record_step(attempt)
        wait_until(lambda: otlp.headers, "the startup to be held up")

    counted = "otlp missed 4 cycles, because its queue was full."
    wait_until(lambda: any(counted in text for text in profiler.report().warnings), "the count")
    otlp.answering.set()
    wait_until(lambda: len(otlp.cycles()) == 4 and otlp.restarts() == 7, "the rest")
    profiler.close()


@pytest.mark.parametrize(
    ("name", "absent"),
    [("otlp", "opentelemetry"), ("onelogger", "nv_one_logger"), ("onelogger", "yaml")],
)
def test_a_missing_library_gives_its_install_command(tmp_path, sink, name, absent):
    (tmp_path / f"{absent}.py").write_text(f"raise ModuleNotFoundError(name={absent!r})")
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": sink.url, "PYTHONPATH": tmp_path}
    install = f"pip install {'opentelemetry-sdk' if name == 'otlp' else 'nv-one-logger-core'}"

    (warning,) = launch(tmp_path / "profile", FT_PROFILING_EXPORT=name, **env)

    assert install in warning
    done = ft_profile("export", tmp_path / "profile", "--to", name, env=env)
    assert (done.returncode, done.stderr.count("\n"), install in done.stderr) == (1, 1, True)


def test_an_unknown_protocol_is_named(tmp_path, otlp, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")

    crash_once(tmp_path)

    assert warnings_in(caplog) == [
        "OTEL_EXPORTER_OTLP_PROTOCOL must be grpc or http/protobuf, not 'http/json'."
    ]


def test_a_password_with_a_slash_is_not_shown_as_a_host():
    with pytest.raises(ExportError, match=r"^The OTLP endpoint for traces is not a URL\.$"):
        read_routes({"OTEL_EXPORTER_OTLP_ENDPOINT": "https://user:4821/xyz@collector.example"})
