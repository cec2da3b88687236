"""What is sent, exactly, on a fake clock."""

import ssl
import subprocess
import sys
from dataclasses import replace
from unittest.mock import Mock

import pytest
from pytest import approx

from ft_profiling import FaultToleranceProfiler, ProfilingEvent, instrument
from ft_profiling.cli import main
from ft_profiling.exporters.otlp.routes import read_routes
from ft_profiling.exporters.telemetry import cycle_span
from ft_profiling.exporters.whole_job import job_batch
from ft_profiling.model.report import Resources
from ft_profiling.recording import export_feed
from ft_profiling.sources.loading import load_analysis
from tests.cluster import environment, wait_until
from tests.exporters.collectors import Sink
from tests.exporters.jobs import crash_once, export, warnings_in
from tests.replay import EPOCH, Node, report_of


def test_a_restart_has_its_true_times_its_events_and_its_cause(tmp_path, otlp):
    crash_once(tmp_path)

    startup, restart = otlp.cycles()
    assert (startup.failed, startup.exception, startup.parent) == (False, None, "")
    assert (restart.start - EPOCH, restart.seconds, restart.failed) == (80, 40, True)
    children = [span for span in otlp.spans if span.parent == restart.id]
    assert [(span.name, span.start - EPOCH, span.seconds) for span in children] == [
        ("ft.detection", 80, 1),
        ("ft.termination", 81, 4),
        ("ft.rendezvous", 86, 2),
        ("ft.worker_start", 88, 1),
        ("ft.initialization", 89, 31),
    ]
    moments = zip(ProfilingEvent, (81, 85, 86, 88, 88, 89), strict=True)
    events = {f"ft.{event.value}": EPOCH + at for event, at in moments}
    assert restart.events == {"exception": EPOCH + 80, **events}
    assert restart.exception == {
        "exception.type": "RuntimeError",
        "exception.message": "boom",
        "exception.stacktrace": "in train",
    }
    assert children[0].attributes == {
        "ft.job.id": "job",
        "ft.node.id": "a",
        "ft.cycle.kind": "restart",
        "ft.cause.type": "exception",
        "ft.cause.rank": 1,
        "ft.cause.node": "a",
        "ft.cause.certain": True,
    }
    assert children[0].attributes.items() < restart.attributes.items()


def test_metrics_have_few_labels_and_the_jobs_goodput(tmp_path, otlp):
    crash_once(tmp_path)

    for name, labels in {
        "ft.cycle.duration": {"ft.cycle.kind"},
        "ft.phase.duration": {"ft.cycle.kind", "ft.phase"},
        "ft.restarts": set(),
        "ft.goodput": set(),
    }.items():
        assert {frozenset(point.labels) for point in otlp.points(name)} == {frozenset(labels)}
    assert {point.unit for point in otlp.points("ft.phase.duration")} == {"s"}
    assert sum(point.data.sum for point in otlp.points("ft.phase.duration")) == 20 + 40
    assert (otlp.restarts(), otlp.points("ft.goodput")[0].data.as_double) == (1, 0.7)


def test_goodput_is_sent_again_between_cycles(tmp_path, otlp, monkeypatch):
    monkeypatch.setattr(export_feed, "REFRESH_S", 0.1)
    node = Node(tmp_path).start(1, 2, 3).steps([1], 20, 0)
    wait_until(lambda: otlp.points("ft.restarts"), "the startup")

    node.steps(range(2, 5), 30, 10)

    wait_until(lambda: [p.data.as_double for p in otlp.points("ft.goodput")] == [0.8], "40 of 50 s")
    node.close(50)


def test_what_was_not_observed_is_not_sent(tmp_path, otlp):
    Node(tmp_path).start(1, 2, 3).fail(10, 11).start(12, 13, 14).close(20)

    assert not otlp.points("ft.goodput")
    assert set(otlp.phases_s(otlp.cycles()[1])) == {"termination", "rendezvous", "worker_start"}
    assert "ft.cause.rank" not in otlp.cycles()[1].attributes


def test_a_node_whose_ranks_only_lost_a_peer_says_unknown_until_export(tmp_path, otlp):
    a, b = (Node(tmp_path, name, group_rank=rank) for rank, name in enumerate("ab"))
    for node in (a, b):
        node.start(1, 2, 3, round=0)
    a.fail(11, 12, 10.5, failed_rank=0, message="RuntimeError: Connection closed by peer")
    b.fail(11, 12, 10, failed_rank=1, message="MemoryError: \udcff out of memory", traceback="here")
    for node in (a, b):
        node.start(13, 14, 15, round=1).close(20)

    def causes():
        spans = sorted(otlp.cycles("restart"), key=lambda span: span.attributes["ft.node.id"])
        return [(s.attributes.get("ft.cause.rank"), *s.exception.values()) for s in spans]

    culprit = (1, "MemoryError", "\\udcff out of memory", "here")
    assert causes() == [(None, "unknown", "This node's ranks lost a peer."), culprit]
    otlp.forget()
    assert export(tmp_path) == 0
    assert causes() == [culprit[:3], culprit]
    assert len({span.trace for span in otlp.cycles("restart")}) == 1
    assert {s.attributes["ft.cause.category"] for s in otlp.cycles("restart")} == {"out_of_memory"}


@pytest.mark.parametrize("leader", ["b", "newcomer"])
def test_restarts_add_up_when_group_rank_0_changes(tmp_path, otlp, leader):
    a, b = (Node(tmp_path, name, group_rank=rank) for rank, name in enumerate("ab"))
    for node in (a, b):
        node.start(1, 2, 3, round=0).steps(range(3), 10, 10).fail(31, 32, 30, exit_code=1)
        node.start(33, 34, 35, round=1).steps(range(3, 6), 50, 10).fail(71, 72, 70, exit_code=1)
    a.close(73, "failed")
    b.profiler.report()
    newcomer = Node(tmp_path, "newcomer", start=72)
    nodes = {"b": b, "newcomer": newcomer}
    for name, node in nodes.items():
        node.group_rank = int(name != leader)
        node.start(74, 75, 76, round=2).steps(range(6, 8), 90, 10)
    for node in nodes.values():
        node.close(100)

    report = report_of(tmp_path)
    assert otlp.restarts() == report.job.restarts == 2
    goodput = {p.resource["ft.node.id"]: p.data.as_double for p in otlp.points("ft.goodput")}
    assert set(goodput) == {"a", leader}
    assert goodput[leader] == report.goodput.ratio == 0.8


def test_a_newcomer_that_leads_counts_its_restart_without_a_shared_folder(
    tmp_path, otlp, monkeypatch
):
    monkeypatch.setenv("FT_PROFILING_DIR", str(tmp_path))
    store = Mock(**{"compare_set.return_value": b"an-earlier-agents"})
    handler = Mock(_store=store, _settings=None, **{"_state_holder.state.round": 4})
    spec = Mock(rdzv_handler=handler, entrypoint=None, max_restarts=0, monitor_interval=1)
    spec.get_entrypoint_name.return_value = "train.py"
    group = Mock(workers=[Mock(world_size=2)], group_rank=0, group_world_size=2)
    group.spec = spec
    agent = Mock(_worker_group=group)

    def run():
        agent._rendezvous(), agent._start_workers()
        wait_until(lambda: any("an-earlier" in it.read_text() for it in tmp_path.glob("*.jsonl")))

    agent.run = run
    instrument(agent).run()

    assert otlp.restarts() == 1


@pytest.mark.parametrize("second", ["a", "b"])
def test_a_requeue_is_one_restart_live_and_exported(tmp_path, otlp, monkeypatch, second):
    monkeypatch.setenv("SLURM_JOB_ID", "77")
    first = Node(tmp_path, job_id=None).start(1, 2, 3, round=0).steps(range(3), 10, 10)
    first.fail(31, 33, 30, signal="SIGKILL").close(34, "failed")
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    later = Node(tmp_path, second, start=134, job_id=None)
    later.start(135, 136, 137, round=0).steps(range(3, 9), 150, 10).close(200)

    report, (relaunch,) = report_of(tmp_path), otlp.cycles("restart")
    assert relaunch.seconds == report.cycles[1].total_s == 120
    assert otlp.phases_s(relaunch).items() < report.cycles[1].phases_s.items()
    assert relaunch.attributes["ft.cause.type"] == "signal"
    assert {span.attributes["ft.job.id"] for span in otlp.spans} == {report.job.id}
    assert otlp.restarts() == report.job.restarts == 1
    latest = max(otlp.points("ft.goodput"), key=lambda point: point.data.time_unix_nano)
    assert latest.data.as_double == report.goodput.ratio == 0.45
    newest = {"ft.node.id": second, "service.instance.id": latest.resource["service.instance.id"]}
    lost, shares = (
        [it for it in otlp.points(name) if newest.items() < it.resource.items()]
        for name in ("ft.lost", "ft.time")
    )
    assert [point.data.as_double for point in lost] == [report.job.lost_s]
    assert {it.labels["ft.share"]: it.data.as_double for it in shares} == report.goodput.seconds

    otlp.forget()
    assert export(tmp_path) == 0
    spans = otlp.cycles("restart")
    assert (otlp.restarts(), len(otlp.cycles())) == (1, 1 + len(spans))
    assert ({span.trace for span in spans}, spans[-1].id) == ({relaunch.trace}, relaunch.id)
    assert [span.seconds for span in spans] == ([120] if second == "a" else [4, 116])
    phases = {name: s for span in spans for name, s in otlp.phases_s(span).items()}
    assert phases.items() < report.cycles[1].phases_s.items()
    assert (phases["rescheduling"], phases["termination"], phases["initialization"]) == (100, 2, 13)
    assert {span.attributes["ft.job.id"] for span in otlp.spans} == {report.job.id}


def test_a_job_exported_twice_has_the_same_ids_and_another_job_has_others(tmp_path, otlp, capsys):
    crash_once(tmp_path, job_id="one")
    live = otlp.ids()
    crash_once(tmp_path, job_id="two")
    assert len(set(otlp.ids())) == 2 * len(live)

    for _ in range(2):
        otlp.forget()
        assert export(tmp_path, "otlp", "--job=one") == 0
        assert otlp.ids() == live
        assert (otlp.restarts(), otlp.points("ft.goodput")[0].data.as_double) == (1, 0.7)
        assert capsys.readouterr().out == "Sent 2 cycles of job one to otlp.\n"


def test_a_long_job_is_exported_whole_in_several_requests(tmp_path, sink, monkeypatch):
    node = Node(tmp_path).start(0, 1, 2)
    for at in range(10, 2510, 10):
        node.fail(at, at + 1, exit_code=1).start(at + 2, at + 3, at + 4)
    node.close(3000)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"{sink.url}/v1/traces")

    assert export(tmp_path) == 0

    assert len({span.trace for span in sink.cycles()}) == 251
    assert len(sink.headers) == 3
    assert not sink.points("ft.restarts"), "no endpoint was given for metrics"


def test_export_leaves_out_a_running_jobs_open_cycle(tmp_path, sink, monkeypatch):
    profiler = FaultToleranceProfiler(tmp_path)
    for event in [*list(ProfilingEvent)[2:], *list(ProfilingEvent)[:3]]:
        profiler.record_event(event)
    assert [cycle.ended_by for cycle in profiler.report().cycles] == ["worker_start", None]
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", sink.url)

    assert export(tmp_path) == 0

    profiler.close()
    assert [span.attributes["ft.cycle.kind"] for span in sink.cycles()] == ["startup"]


@pytest.mark.parametrize("words", [["--to=otlp"], [".", "--to=elastic"], ["absent", "--to=otlp"]])
def test_export_refuses_bad_usage(tmp_path, monkeypatch, capsys, words):
    monkeypatch.chdir(tmp_path)
    assert main(["export", *words]) == 2
    assert capsys.readouterr().err.count("\n") == 1


def test_resource_readings_are_attributes_of_the_cycle(tmp_path):
    crash_once(tmp_path)
    exported = job_batch(load_analysis([tmp_path])).cycles[1]
    readings = [Resources("a", 1.5, 2.0, 0.25, 2**33, None, 0)]
    view = replace(exported.view, cycle=replace(exported.view.cycle, resources=readings))

    attributes = cycle_span(exported._replace(view=view)).attributes

    assert {name: value for name, value in attributes.items() if "resources" in name} == {
        "ft.resources.cpu_cores": 1.5,
        "ft.resources.cpu_limit_cores": 2.0,
        "ft.resources.throttled_s": 0.25,
        "ft.resources.memory_bytes": 2**33,
        "ft.resources.oom_kills": 0,
    }


def test_headers_tls_and_resource_attributes_come_from_the_standard_variables(
    tmp_path, monkeypatch, capsys
):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=collector"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    crash_once(tmp_path)
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20abc")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "cluster=east")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "pretraining")

    with Sink(tls=tls) as sink:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", sink.url)
        with monkeypatch.context() as untrusting:
            untrusting.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.7")
            assert (export(tmp_path), sink.spans) == (1, [])
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", str(certificate))
        assert export(tmp_path) == 0

    assert {headers["Authorization"] for headers in sink.headers} == {"Bearer abc"}
    assert {"cluster": "east", "service.name": "pretraining"}.items() < sink.spans[
        0
    ].resource.items()


@pytest.mark.parametrize(
    ("setting", "exported"),
    [("OTEL_SDK_DISABLED=true", 1), ("FT_PROFILING_EXPORT=none", 0)],
)
def test_switched_off_a_job_sends_and_says_nothing(
    tmp_path, otlp, monkeypatch, caplog, setting, exported
):
    monkeypatch.setenv(*setting.split("="))
    crash_once(tmp_path)

    assert (otlp.headers, warnings_in(caplog)) == ([], [])
    assert export(tmp_path) == exported


@pytest.mark.parametrize(
    ("settings", "grpc"),
    [
        ({"ENDPOINT": "http://c:4318"}, {"traces": False, "metrics": False}),
        ({"ENDPOINT": "http://c:4317"}, {"traces": True, "metrics": True}),
        ({"ENDPOINT": "c:9"}, {"traces": True, "metrics": True}),
        ({"ENDPOINT": "http://c", "METRICS_PROTOCOL": "grpc"}, {"traces": False, "metrics": True}),
        ({"METRICS_ENDPOINT": "http://c:4317", "PROTOCOL": "http/protobuf"}, {"metrics": False}),
    ],
)
def test_the_protocol_follows_the_settings_and_else_the_endpoint(settings, grpc):
    routes = read_routes({f"OTEL_EXPORTER_OTLP_{name}": v for name, v in settings.items()})

    assert {signal: route.grpc for signal, route in routes.items()} == grpc


APPLICATION = """
import sys
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
import opentelemetry.exporter.otlp.proto.http.trace_exporter
from tests.exporters.jobs import crash_once

crash_once(sys.argv[1], job_id="before")
spans, reader = InMemorySpanExporter(), InMemoryMetricReader()
tracers, meters = TracerProvider(), MeterProvider([reader])
tracers.add_span_processor(SimpleSpanProcessor(spans))
trace.set_tracer_provider(tracers)  # refused, had we set one
metrics.set_meter_provider(meters)
with trace.get_tracer("application").start_as_current_span("own") as own:
    crash_once(sys.argv[1], job_id="within")
    assert trace.get_current_span() is own
assert (trace.get_tracer_provider(), metrics.get_meter_provider()) == (tracers, meters)
assert [span.name for span in spans.get_finished_spans()] == ["own"]
assert "'ft." not in repr(reader.get_metrics_data())
"""


def test_the_applications_global_providers_are_untouched(tmp_path, sink, pytestconfig):
    env = environment(OTEL_EXPORTER_OTLP_ENDPOINT=sink.url)
    command = [sys.executable, "-c", APPLICATION, tmp_path]

    subprocess.run(command, env=env, cwd=pytestconfig.rootpath, check=True)

    assert [span.parent for span in sink.cycles()] == [""] * 4
    assert [p.data.as_double for p in sink.points("ft.goodput")] == approx([0.7, 0.7])


def test_slowdowns_are_sent_by_their_kind(tmp_path, otlp):
    node = Node(tmp_path).start(0, 1, 2).steps(range(100), 3, 1)
    node.steps(range(100, 200), 104, 2).steps(range(200, 220), 324, 2).close(362)

    sent = {it.labels["ft.slowdown.kind"]: it.data.as_double for it in otlp.points("ft.slowdown")}
    assert sent == {"stall": 20, "pace": 119} | dict.fromkeys(
        ("side_work", "straggler", "imbalance", "input"), 0
    )
