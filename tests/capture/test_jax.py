"""XPlane traces of a real JAX worker, read by xprof."""

import importlib.util
import json
import shlex
import subprocess
import sys

import pytest

from tests.capture.harness import SUBJECT, capture, order, verdict
from tests.cluster import PATIENCE_S, environment

# In a process of its own: these libraries start threads, and other tests fork.
READ = """
import sys
from xprof.convert.raw_to_tool_data import xspace_to_tool_data
print(xspace_to_tool_data([sys.argv[1]], "trace_viewer", {"use_saved_result": False})[0])
"""

pytestmark = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ("jax", "xprof"))), reason="needs jax and xprof"
)


def names_by_xprof(path):
    output = subprocess.check_output(
        [sys.executable, "-c", READ, path], env=environment(), timeout=PATIENCE_S
    )
    return {event.get("name") for event in json.loads(output)["traceEvents"]}


def test_a_trace_ends_early_when_memory_is_short(cluster):
    cluster.start(SUBJECT, cluster.state, "jax", workers=1, restarts=0)
    order(cluster, "run_out_of_memory")

    result = capture(cluster, "jax", "--duration=100")

    assert result["status"] == "succeeded"
    assert "of 100 s, before memory could run out" in result["ranks"][0]["warning"]


def test_xprof_reads_the_trace_and_the_scripts_own_is_left_whole(cluster):
    agent = cluster.start(SUBJECT, cluster.state, "jax", workers=1, restarts=0)
    cluster.wait_for("training")

    order(cluster, "profile_jax_first")
    cluster.wait_for("running")
    assert verdict(capture(cluster, "jax")) == "failed: the script's own profiler is running"
    cluster.release("running")
    order(cluster, "profile_jax_meanwhile")
    assert "ours gave way" in verdict(capture(cluster, "jax", "--duration=100"))
    cluster.wait_for("profiled", count=2)
    theirs = max((cluster.state / "theirs").rglob("*.xplane.pb"))
    assert "theirs" in names_by_xprof(theirs)

    (rank,) = capture(cluster, "jax", "--duration=2", "--analyze")["ranks"]
    assert "PjitFunction(<lambda>)" in names_by_xprof(rank["path"])
    tool, flag, folder = shlex.split(rank["analysis"]["command"])
    assert (tool, flag) == ("xprof", "--logdir")
    assert rank["path"].startswith(f"{folder}/plugins/profile/")

    order(cluster, "exit_meanwhile")
    assert capture(cluster, "jax", "--duration=100")["status"] == "failed"
    assert agent.wait() == 0
