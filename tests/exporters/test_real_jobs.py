"""Real agents, and a real collector."""

import time

import pytest
from pytest import approx

from tests.cluster import SLACK_S, ft_profile, wait_until
from tests.exporters.collectors import broken_collector, real_collector
from tests.exporters.jobs import onelogger_records

TOKEN = "s3cr3t-t0ken"


def sending_to(url, protocol):
    return {
        "OTEL_EXPORTER_OTLP_ENDPOINT": url,
        "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        "OTEL_EXPORTER_OTLP_HEADERS": f"authorization=Bearer%20{TOKEN}",
    }


def observed(cycle):
    return {name: s for name, s in cycle.phases_s.items() if s is not None and name != "other"}


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_one_nodes_spans_and_metrics_equal_its_report(cluster, sink, protocol):
    with real_collector(sink) as urls:
        env = sending_to(urls[protocol], protocol)
        slow = "--step-s=0.4"  # or no sample may fall in the first step
        trainer = cluster.trainer("--annotate", "--fault=1:8:raise:boom", "--until=stop", slow)
        agent = cluster.start(*trainer, FT_PROFILING_EXPORT="otlp,onelogger", **env)
        wait_until(lambda: sink.cycles("restart") and sink.restarts(), "a cycle of a running job")
        cluster.release()
        assert agent.wait() == 0
        report = cluster.report()
        wait_until(
            lambda: [p.data.as_double for p in sink.points("ft.goodput")] == [report.goodput.ratio],
            "the final goodput",
        )

        assert [cycle.kind for cycle in report.cycles] == ["startup", "restart"]
        totals = {p.labels["ft.cycle.kind"]: p.data for p in sink.points("ft.cycle.duration")}
        phases = {tuple(p.labels.values()): p.data.sum for p in sink.points("ft.phase.duration")}
        for span, cycle in zip(sink.cycles(), report.cycles, strict=True):
            assert (span.start, span.seconds) == approx((cycle.started_at, cycle.total_s), abs=1e-5)
            assert sink.phases_s(span) == approx(observed(cycle), abs=1e-5)
            assert (totals[cycle.kind].count, totals[cycle.kind].sum) == (1, cycle.total_s)
            assert {name: phases[cycle.kind, name] for name in observed(cycle)} == observed(cycle)
            assert span.attributes["ft.job.id"] == span.resource["ft.job.id"] == report.job.id
        restart = sink.cycles("restart")[0]
        assert restart.failed
        assert restart.attributes["ft.cause.rank"] == 1
        assert restart.exception["exception.message"] == "boom"
        assert "script" in [span.attributes.get("ft.place.part") for span in sink.spans]
        assert "trainer.py" in restart.exception["exception.stacktrace"]
        assert sink.restarts() == 1
        for reading in report.cycles[1].resources:  # none where the cgroup cannot be read
            assert restart.attributes.get("ft.resources.memory_bytes") == reading.memory_bytes

        live = sink.ids()
        sink.forget()
        assert ft_profile("export", cluster.profile, "--to=otlp", env=env).returncode == 0
        wait_until(lambda: sink.spans and sink.restarts("export"), "the exported job")
        assert sink.ids() == live

    (records,) = map(onelogger_records, cluster.profile.glob("*onelogger*"))
    started = [record["attributes"] for record in records if record["type"] == "start"]
    assert [a["ft.span_id"] for a in started] == [span.id for span in sink.cycles()]
    assert "warning:" not in agent.output
    assert TOKEN not in agent.output + "".join(p.read_text() for p in cluster.profile.iterdir())


def test_one_crash_on_two_nodes_is_one_trace_and_one_restart(cluster, sink):
    with real_collector(sink) as urls:
        env = sending_to(urls["http/protobuf"], "http/protobuf")
        trainer = cluster.trainer("--annotate", "--fault=1:8:SIGKILL", "--until=stop")
        options = {"conf": "last_call_timeout=1", **env}
        agents = [cluster.node(name, *trainer, "--save-every=1000", **options) for name in "AB"]
        wait_until(lambda: len(sink.cycles("restart")) == 2, "both nodes' restart")
        cluster.release()
        assert [agent.wait() for agent in agents] == [0, 0]
        wait_until(
            lambda: sum(p.data.count for p in sink.points("ft.cycle.duration")) == 4, "all metrics"
        )

        assert sink.restarts() == cluster.report().job.restarts == 1
        assert len(sink.points("ft.restarts")) == len(sink.points("ft.goodput")) == 1
        traces = [{span.trace for span in sink.cycles(kind)} for kind in ("startup", "restart")]
        assert list(map(len, traces)) == [1, 1]
        assert traces[0] != traces[1]
        causes = sorted(span.attributes["ft.cause.type"] for span in sink.cycles("restart"))
        assert causes == ["signal", "unknown"]

        live = sink.ids()
        sink.forget()
        assert ft_profile("export", cluster.profile, "--to=otlp", env=env).returncode == 0
        wait_until(lambda: sink.spans and sink.restarts("export"), "the exported job")
        assert (sink.ids(), sink.restarts("export")) == (live, 1)
        assert [span.attributes["ft.cause.rank"] for span in sink.cycles("restart")] == [1, 1]


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_an_agent_restarts_and_exits_while_a_collector_never_answers(cluster, protocol):
    faults = ["--fault=0:30:exit:3", "--fault=0:40:exit:3"]
    with broken_collector("silent") as url:
        # With so long a timeout, anything that waited for the collector would never end.
        env = {**sending_to(url, protocol), "OTEL_EXPORTER_OTLP_TIMEOUT": "3600"}
        agent = cluster.start(*cluster.trainer("--annotate", "--steps=45", *faults), **env)
        agent.wait_for_output("warning:")
        given_up_at = time.time()
        assert agent.wait() == 0

    job = cluster.report().job
    assert (job.outcome, job.restarts, cluster.report().warnings) == ("succeeded", 2, [])
    assert given_up_at - (job.started_at + job.wall_s) < 3 + SLACK_S
    assert agent.output.count("warning:") == 1
    assert "The otlp back end did not answer in time" in agent.output
    assert "Fault tolerance summary" in agent.output
