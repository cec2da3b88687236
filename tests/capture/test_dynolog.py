"""A real worker, and a stand-in for dynolog and Kineto that speaks as their source does."""

import json
import socketserver
import struct
import threading
from pathlib import Path

import pytest

from ft_profiling.worker.dynolog import PORT_VARIABLE, DynologError, trace_this_process
from tests.capture.harness import SUBJECT, capture, ended, event_names, order, verdict
from tests.cluster import wait_until

WHOLE = '{"traceEvents": [{"name": "aten::mm"}]}'


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        (length,) = struct.unpack("=i", self.rfile.read(4))
        request = json.loads(self.rfile.read(length))
        pids = request["pids"]
        answer = self.server.answer(pids)
        encoded = json.dumps(answer).encode()
        self.wfile.write(struct.pack("=i", len(encoded)) + encoded)
        self.server.requests.append(request)


@pytest.fixture
def dynolog(monkeypatch):
    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.port = [], server.server_address[1]
        server.answer = lambda pids: {"processesMatched": pids, "activityProfilersTriggered": pids}
        monkeypatch.setenv(PORT_VARIABLE, str(server.port))
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def write_as_kineto(request, text):
    config = dict(line.split("=", 1) for line in request["config"].split("\n"))
    path = Path(config["ACTIVITIES_LOG_FILE"].replace(".json", f"_{request['pids'][0]}.json"))
    path.with_suffix(".tmp").write_text(text)
    path.with_suffix(".tmp").replace(path)
    return config


def test_only_a_whole_trace_succeeds_and_an_exit_waits_for_it(cluster, dynolog):
    env = {PORT_VARIABLE: dynolog.port, "SLURM_JOB_ID": 77}
    agent = cluster.start(SUBJECT, cluster.state, "torch", workers=1, **env)
    (worker,) = cluster.wait_for("training")

    cut = capture(cluster, "torch", "--via=dynolog", "--duration=1.5", "--no-wait")
    (request,) = wait_until(lambda: dynolog.requests)
    assert (request["fn"], request["job_id"]) == ("setKinetOnDemandRequest", 77)
    assert request["pids"] == [worker["pid"]]
    assert write_as_kineto(request, WHOLE[:-2])["ACTIVITIES_DURATION_MSECS"] == "1500"
    assert "the trace is not whole" in verdict(ended(cluster, cut))

    whole = capture(cluster, "torch", "--via=dynolog", "--duration=100", "--no-wait")
    wait_until(lambda: len(dynolog.requests) == 2)
    order(cluster, "leave")
    cluster.wait_for("done")
    assert whole["id"] in verdict(capture(cluster, "torch"))  # so the worker is still there
    write_as_kineto(dynolog.requests[1], WHOLE)
    assert agent.wait() == 0
    assert event_names(ended(cluster, whole)["ranks"][0]["path"]) == ["aten::mm"]


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (lambda pids: {"processesMatched": []}, "KINETO_USE_DAEMON=1"),
        (lambda pids: {"processesMatched": pids, "activityProfilersTriggered": []}, "is busy"),
        (lambda pids: {"status": "failed"}, "refused the request: failed"),
        (lambda pids: "hello", "does not answer as dynolog does"),
    ],
)
def test_each_refusal_has_its_reason(dynolog, tmp_path, answer, reason):
    dynolog.answer = answer
    with pytest.raises(DynologError, match=reason):
        trace_this_process(str(tmp_path), 1)


def test_no_daemon(monkeypatch, tmp_path):
    with socketserver.TCPServer(("127.0.0.1", 0), Handler, bind_and_activate=False) as deaf:
        deaf.server_bind()
        monkeypatch.setenv(PORT_VARIABLE, str(deaf.server_address[1]))
        with pytest.raises(DynologError, match="Connection refused"):
            trace_this_process(str(tmp_path), 1)
