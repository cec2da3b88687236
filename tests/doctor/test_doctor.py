"""`ft-profile doctor`"""

import socket
import subprocess
import sys

import pytest

from ft_profiling.doctor import software, telemetry
from ft_profiling.doctor.environment import check_flight_recorder, check_restarts
from ft_profiling.doctor.folders import check_folder
from tests.cluster import environment, ft_profile

ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"
SOUND = {
    "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    "PET_MAX_RESTARTS": "3",
    "PET_RDZV_BACKEND": "c10d",
}


@pytest.fixture
def port():
    """Ours, and refusing connections until it listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


def levels(findings):
    return [finding.level for finding in findings]


def test_a_sound_machine(tmp_path, port):
    port.listen()
    place = f"127.0.0.1:{port.getsockname()[1]}"
    secrets = {
        ENDPOINT: f"http://user:hunter2@{place}/hunter2?token=hunter2",
        "OTEL_EXPORTER_OTLP_HEADERS": "authorization=hunter2",
    }
    done = ft_profile("doctor", env=secrets, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert "our hooks fit it" in done.stdout
    assert f"{place} accepts connections" in done.stdout
    assert "hunter2" not in done.stdout
    assert done.stdout.endswith("0 problems found.\n")
    assert list(tmp_path.iterdir()) == []


def test_without_torch_and_with_bad_settings_each_finding_has_a_remedy(tmp_path):
    (tmp_path / "file").touch()
    program = (
        "import sys; sys.modules['torch'] = sys.modules['nv_one_logger'] = None\n"
        "from ft_profiling.cli import main; sys.exit(main(['doctor']))"
    )
    env = environment(
        FT_PROFILING_DIR=tmp_path / "file" / "\x1b[2J",
        FT_PROFILING_HANG_S="soon",
        FT_PROFILING_EXPORT="onelogger",
    )
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    for words in ("torch is not installed", "Cannot write", "'soon'", "nv-one-logger-core"):
        assert words in done.stdout
    assert done.stdout.endswith("4 problems found.\n")
    assert done.stdout.count("Remedy: ") == 4 + done.stdout.count("\n  note ")
    assert "\x1b" not in done.stdout


@pytest.mark.parametrize(
    ("environ", "torch", "level"),
    [
        ({}, "2.13.0+cpu", "ok"),
        ({}, "2.4.1", "note"),
        ({"TORCH_NCCL_TRACE_BUFFER_SIZE": "100"}, "2.4.1", "ok"),
        ({"TORCH_NCCL_TRACE_BUFFER_SIZE": "0"}, "2.13.0", "problem"),
        ({"TORCH_FR_BUFFER_SIZE": "0", "TORCH_NCCL_TRACE_BUFFER_SIZE": "9"}, "2.13.0", "problem"),
    ],
)
def test_whether_flight_recorder_is_on(environ, torch, level):
    assert levels(check_flight_recorder(environ, torch)) == [level]


@pytest.mark.xdist_group("imports_torch")
def test_a_torch_that_our_hooks_do_not_fit(monkeypatch):
    from torch.distributed.elastic.agent.server.api import SimpleElasticAgent

    monkeypatch.delattr(SimpleElasticAgent, "_monitor_workers")
    [finding] = software.check_torch()
    assert finding.level == "problem"
    assert "SimpleElasticAgent._monitor_workers" in finding.text


def test_a_dead_collector(port):
    url = f"127.0.0.1:{port.getsockname()[1]}"
    found = list(telemetry.check_exporters(["otlp"], {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": url}))
    assert levels(found) == ["ok", "problem", "ok", "ok", "ok"]
    assert f"cannot reach {url}" in found[1].text


@pytest.mark.parametrize(
    ("chosen", "url", "words"),
    [
        (["otlp"], "", "was not tried"),
        ([], "http://127.0.0.1:1", "otlp is off"),
        (["otlp"], "http://user:1/hunter2@127.0.0.1", "is not a URL"),
        (["otlp"], "http://[hunter2", "is not a URL"),
    ],
)
def test_only_an_endpoint_that_was_set_and_is_used_is_tried(monkeypatch, chosen, url, words):
    tried = []
    monkeypatch.setattr(telemetry, "_why_unreachable", tried.append)
    said = str(list(telemetry.check_exporters(chosen, {ENDPOINT: url})))
    assert words in said
    assert "hunter2" not in said
    assert tried == []


def test_tools_are_found_but_not_run(tmp_path):
    tool = tmp_path / "dynolog"
    tool.write_text(f"#!/bin/sh\n: > {tmp_path}/ran\n")
    tool.chmod(0o755)
    environ = {"PATH": str(tmp_path), "KINETO_USE_DAEMON": "1"}
    said = str(list(software.check_capture_tools(environ)))
    assert f"{tool} serves" in said
    assert "xprof is not on PATH" in said
    assert "floods" not in said
    assert list(tmp_path.iterdir()) == [tool]
    tool.unlink()
    assert "floods" in str(list(software.check_capture_tools(environ)))


def test_a_folder_is_not_made(tmp_path):
    assert "can be made" in next(check_folder(tmp_path / "a" / "b")).text
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "0"),
        ("PET_MONITOR_INTERVAL", "5"),
        ("PET_RDZV_CONF", "is_host=1,timeout=60"),
        ("TORCH_NCCL_ASYNC_ERROR_HANDLING", "0"),
        ("TORCH_NCCL_ENABLE_MONITORING", "0"),
    ],
)
def test_settings_that_break_restarts(name, value):
    assert levels(check_restarts({**SOUND, "PET_RDZV_CONF": "join_timeout=60"})) == ["ok"]
    [finding] = [found for found in check_restarts({**SOUND, name: value}) if found.level != "ok"]
    assert finding.level == "problem"
    assert name in finding.text


@pytest.mark.parametrize(
    ("setting", "level"),
    [({"OTEL_SDK_DISABLED": "true"}, "note"), ({"OTEL_EXPORTER_OTLP_PROTOCOL": "x"}, "problem")],
)
def test_settings_with_which_otlp_sends_nothing(port, setting, level):
    environ = {ENDPOINT: f"http://127.0.0.1:{port.getsockname()[1]}", **setting}
    _, finding, *_ = telemetry.check_exporters(["otlp"], environ)
    assert finding.level == level
    assert next(iter(setting)) in finding.text
