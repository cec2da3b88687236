"""What becomes of a request, on real agents whose workers need no torch."""

import json
import os
import signal
import sys
from pathlib import Path

from ft_profiling.system import processes
from tests.capture.harness import (
    SUBJECT,
    capture,
    command,
    ended,
    order,
    shown,
    verdict,
    wait_until_taken,
)
from tests.cluster import wait_until


def forge(cluster, genuine, name, change):
    captures = cluster.profile / "captures"
    request = json.loads((captures / genuine["id"] / "request.json").read_text())
    (captures / name).mkdir()
    text = change if isinstance(change, str) else json.dumps({**request, **change})
    (captures / name / "request.json").write_text(text)
    return captures / name


def announce(folder):
    (folder.parent / "pending" / folder.name).touch()


def test_stacks_of_a_held_gil_bad_requests_and_dead_workers(cluster):
    agent = cluster.start(SUBJECT, cluster.state, "none", restarts=0)
    pids = {fact["rank"]: fact["pid"] for fact in cluster.wait_for("training", count=2)}

    order(cluster, "crowd", rank=1)
    cluster.wait_for("crowded")
    order(cluster, "hold_the_gil", rank=1)
    cluster.wait_for("holding")
    filed = [capture(cluster, "stacks", "--no-wait") for _ in range(4)]
    for stacks in (ended(cluster, one) for one in filed):
        assert stacks["status"] == "succeeded"
        text = Path(stacks["ranks"][1]["path"]).read_text()
        _, training, bystander, *crowd = text.split("\n\n")
        assert [stack.count("in wait_deep_down") for stack in crowd] == [61] * 20
        assert training.endswith("in hold_the_gil")
        assert "in wait" in bystander
    assert not cluster.truth("let go")
    (cluster.state / "gil").write_text("x")
    assert cluster.wait_for("let go")[0]["read"] == 1

    outside = cluster.root / "outside"
    outside.mkdir()
    changes = ["{", "[]", {"kind": "../../x"}, {"ranks": ["../x"]}, {"version": 2}]
    changes += [{"timeout_s": float("nan")}, {"duration_s": "1\nX=y"}, {"via": "/bin/true"}]
    refused = [forge(cluster, filed[0], f"c-0000000{n}", it) for n, it in enumerate(changes)]
    linked = forge(cluster, filed[0], "c-00000010", {})
    linked.symlink_to(linked.rename(outside / "linked"))
    foreign = forge(cluster, filed[0], "c-00000011", {"launches": ["x"], "meeting_place": None})
    trapped = forge(cluster, filed[0], "c-00000012", {"path": str(outside / "named")})
    (trapped / "rank-0.txt").symlink_to(outside / "followed")
    (trapped / "rank-1.json").symlink_to(outside / "followed")
    for folder in (*refused, linked, foreign, trapped):
        announce(folder)
    wait_until(lambda: agent.output.count(" is refused: ") == len(refused) + 1, "the refusals")
    wait_until(lambda: not (trapped / "rank-0.txt").is_symlink(), "the stacks")
    assert [path.name for path in outside.rglob("*")] == ["linked", "request.json"]
    assert all(os.listdir(folder) == ["request.json"] for folder in (*refused, foreign))
    code, _, error = command("captures", cluster.profile, refused[2].name)
    assert (code, "`$.kind`" in error) == (2, True)

    os.kill(pids[0], signal.SIGSTOP)
    assert "failed: the process is stopped" in verdict(capture(cluster, "stacks", "--ranks=0"))
    os.kill(pids[0], signal.SIGCONT)
    assert not {folder.name for folder in refused} & set(os.listdir(linked.parent / "pending"))
    assert verdict(capture(cluster, "torch")) == "failed: this worker does not use torch"

    agent.process.send_signal(signal.SIGSTOP)
    expired = capture(cluster, "stacks", "--ranks=0", "--timeout=0.5", "--no-wait")
    assert verdict(ended(cluster, expired)).startswith("timed_out: no agent took the request")
    agent.process.send_signal(signal.SIGCONT)
    order(cluster, "leave", rank=1)
    wait_until(lambda: not processes.is_running(pids[1]))
    announce(linked.parent / expired["id"])
    mixed = capture(cluster, "stacks")
    assert [(rank["status"], rank["error"]) for rank in mixed["ranks"]] == [
        ("succeeded", None),
        ("failed", "the worker's process ended before the capture"),
    ]
    assert os.listdir(linked.parent / expired["id"]) == ["request.json"]

    order(cluster, "leave")
    assert agent.wait() == 0
    assert verdict(capture(cluster, "stacks", "--ranks=0")).endswith(" has ended")
    Path(mixed["ranks"][0]["path"]).write_text("cut")
    assert "removed or changed" in shown(cluster, mixed)["ranks"][0]["error"]


def test_a_request_waits_for_its_workers_and_ends_when_their_agent_is_killed(cluster):
    # The shell starts Python when it is told to, and then leaves it unreaped.
    script = 'until [ -e "$2/go" ]; do sleep 0.1; done; "$0" "$1" "$2" none & exec sleep 600'
    program = "--no-python", "sh", "-c", script, sys.executable, SUBJECT, cluster.state
    cluster.node("A", *program, workers=2)
    cluster.wait_for_report(lambda report: report.job.outcome == "running")
    early = capture(cluster, "stacks", "--no-wait")
    second = cluster.node("B", *program, workers=1)
    wait_until_taken(cluster, early, rank=2)
    unstarted = capture(cluster, "stacks", "--ranks=2", "--timeout=6")
    assert verdict(unstarted).startswith("timed_out: the worker's Python has not started")
    cluster.release("go")
    pids = {fact["rank"]: fact["pid"] for fact in cluster.wait_for("training", count=3)}
    try:
        assert [rank["status"] for rank in ended(cluster, early)["ranks"]] == ["succeeded"] * 3

        os.kill(pids[1], signal.SIGKILL)
        wait_until(lambda: "State:\tZ" in Path(f"/proc/{pids[1]}/status").read_text())
        zombie = capture(cluster, "stacks", "--ranks=1")
        assert verdict(zombie) == "failed: the worker's process ended before the capture"

        os.kill(pids[2], signal.SIGSTOP)
        orphaned = capture(cluster, "jax", "--ranks=2", "--no-wait")
        wait_until_taken(cluster, orphaned, rank=2)
        second.kill_with_workers()
        assert (
            verdict(shown(cluster, orphaned)) == "failed: the agent on B was killed, or is silent"
        )
    finally:
        for pid in pids.values():
            if processes.is_running(pid):
                os.kill(pid, signal.SIGKILL)
