"""Journals of the pods in a scene, and the report on them with what kubectl printed."""

import json

import ft_profiling
from tests.analysis.test_advice import attempt

LOST_PEER = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer"


def write_pod(folder, index, began, records, node=None):
    """`node` is the name that the downward API gave it, if any."""
    pod, name = f"train-{index}", f"train-{index}-{began:.0f}"
    header = {"format": "ft_profiling.journal", "version": 1, "started_at": began, "pod": pod}
    header |= {"node": node or pod, "host": node or pod, "job_id": "job"}
    header |= {"journal": name, "launch": name}
    lines = [header, *({"t": at, "k": kind, **fields} for at, kind, fields in records)]
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))


def ending(at, outcome, **failure):
    stop = [(at, "failure_detected", {}), (at, "worker_terminated", {})]
    return [(at, "failure", {"at": at, **failure}), *stop, (at + 0.1, "end", {"outcome": outcome})]


def write_job(folder, truth, signalled, told_nodes=False):
    """The second pod gets SIGTERM or falls silent, and the first then loses its peer."""
    began, struck = truth["began"], truth["struck"]
    training = attempt(began, 0, steps=[1], nodes=2)
    endings = [
        ending(struck + 0.3, "failed", type="exception", rank=0, message=LOST_PEER),
        ending(struck, "interrupted", type="interrupted", signal="SIGTERM") if signalled else [],
    ]
    for index, own in enumerate(endings):
        write_pod(folder, index, began, training + own, told_nodes and truth["nodes"][index])


def report_with(tmp_path, printed):
    for name, text in printed.items():
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return ft_profiling.load(tmp_path / "profile", *(tmp_path / name for name in printed))


EXPECTED = {
    "out_of_memory": ("signal", "out_of_memory", None, "restart"),
    "evicted": ("interrupted", None, "evicted", "restart"),
    "preempted": ("interrupted", None, "preempted", "restart"),
    "node_failure": ("node_lost", None, "node_failure", "exclude"),
}


def check_scene(tmp_path, scene, printed, truth, events="events.json", **how):
    how = {"signalled": scene in ("evicted", "preempted"), **how}
    write_job(tmp_path / "profile", truth, **how)
    report = report_with(tmp_path, {name: printed[name] for name in ("pods.json", events)})

    cause, verdict, node = report.cycles[-1].cause, report.job.verdict, truth["nodes"][1]
    assert (cause.type, cause.category, cause.reason, verdict.action) == EXPECTED[scene]
    assert (cause.node, cause.certain) == (node, True)
    assert "kubernetes" in [item.source for item in cause.evidence]
    assert verdict.hosts == [node] * (scene == "node_failure")
    assert sorted((it.id, it.host) for it in report.nodes) == [("gpu-a",) * 2, ("gpu-b",) * 2]
    return report
