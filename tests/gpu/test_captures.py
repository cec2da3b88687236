"""Traces of workers that use a GPU."""

import gzip
import json

import pytest

from tests.capture.harness import capture
from tests.gpu.jobs import start

pytestmark = pytest.mark.gpu


def kernels(rank):
    with gzip.open(rank["path"]) as trace:
        return {it["name"] for it in json.load(trace)["traceEvents"] if it.get("cat") == "kernel"}


@pytest.mark.parametrize(
    "options",
    [
        "--model=ddp",
        "--model=fsdp",
        "--model=plain --replay=callables",
        "--work=0 --replay=compiled",
    ],
)
def test_each_trace_holds_the_kernels_and_the_job_goes_on(cluster, options):
    agent = start(cluster, options)
    cluster.wait_for("step", 2, step=10)
    traces = [capture(cluster, "torch", "--ranks=0,1", "--duration=1") for _ in range(2)]
    cluster.release()

    assert agent.wait() == 0
    for rank in (rank for trace in traces for rank in trace["ranks"]):
        assert any("nccl" in name for name in kernels(rank))
        assert any("gemm" in name for name in kernels(rank))
