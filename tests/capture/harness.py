"""Runs the commands in this process, which spares each an interpreter's start."""

import contextlib
import gzip
import io
import json
from pathlib import Path

from ft_profiling.cli import main
from tests.cluster import wait_until

SUBJECT = Path(__file__).with_name("subject.py")


def command(*words):
    """The exit code, stdout and stderr."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main(list(map(str, words)))
    return code, out.getvalue(), err.getvalue()


def capture(cluster, kind, *flags):
    """A later flag overrides the patient timeout."""
    words = "capture", cluster.profile, f"--kind={kind}", "--timeout=150", "--format=json", *flags
    code, out, err = command(*words)
    assert code != 2, err
    result = json.loads(out)
    assert code == (0 if result["status"] == "succeeded" or "--no-wait" in flags else 1)
    return result


def shown(cluster, filed):
    return json.loads(command("captures", cluster.profile, filed["id"], "--format=json")[1])


def ended(cluster, filed):
    wait_until(lambda: shown(cluster, filed)["status"] != "in_progress", "the capture's end")
    return shown(cluster, filed)


def wait_until_taken(cluster, filed, rank=0):
    status = cluster.profile / "captures" / filed["id"] / f"rank-{rank}.json"
    wait_until(lambda: status.exists() and status.stat().st_size, "the agent to take the request")


def verdict(result):
    (rank,) = result["ranks"]
    assert (rank["path"] is None) == (rank["status"] != "succeeded")
    return f"{rank['status']}: {rank['error']}"


def order(cluster, action, rank=0):
    (cluster.state / "draft").write_text(action)
    (cluster.state / "draft").replace(cluster.state / f"do-{rank}")
    wait_until(lambda: not (cluster.state / f"do-{rank}").exists(), f"rank {rank} to {action}")


def event_names(path):
    with gzip.open(path) as trace:
        return [event.get("name") for event in json.load(trace)["traceEvents"]]
