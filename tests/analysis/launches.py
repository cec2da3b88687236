"""Journals of whole launches, written by hand."""

import json


def write_launch(
    folder, start, steps, loads=None, saves=None, outcome="failed", entrypoint="train.py", **header
):
    """It begins at `start`, and makes a step every 10 s from 20 s on. Returns its end.

    `loads` names a checkpoint, and `saves` one and the step after which it is written. An
    `outcome` that is a signal's name interrupts it.
    """
    name = f"launch-{start}"
    times = [start + 20 + 10 * index for index in range(len(steps))]
    records = [
        (start, "settings", {"launcher": "exec", "entrypoint": entrypoint, "endpoint": ":0"}),
        (start, "worker_start_started", {}),
        (start + 1, "worker_start_completed", {"world_size": 1, "node_count": 1, "group_rank": 0}),
    ]
    if loads:
        records.append((start + 5, "load", {"keys": [f"p{loads}"]}))
    elif steps[0] > 1:
        records.append((times[0], "settings", {"resumed_unseen": steps[0] - 1}))
    stepping = {"rank": 0, "source": "script", "numbered": True}
    records.append((times[-1], "steps", {**stepping, "numbers": list(steps), "times": times}))
    if saves:
        at, saved = times[steps.index(saves[1])], {"keys": [f"p{saves[0]}"], "step": saves[1]}
        records.append((at, "save", {"start": at, "by_lead": True, "completed": True, **saved}))
    end = times[-1]
    if outcome == "failed":
        records.append((end, "failure", {"type": "exit", "at": end, "rank": 0, "exit_code": 1}))
        records += [(end, "failure_detected", {}), (end, "worker_terminated", {})]
    if outcome in ("SIGINT", "SIGTERM"):
        records.append((end, "failure", {"type": "interrupted", "at": end, "signal": outcome}))
        outcome = "interrupted"
    if outcome:
        records.append((end, "end", {"outcome": outcome}))
    first = {"format": "ft_profiling.journal", "version": 1, "started_at": start, "host": "n1"}
    first |= {"node": "n1", "journal": name, "launch": name, **header}
    lines = [first, *({"t": at, "k": kind, **fields} for at, kind, fields in records)]
    folder.mkdir(exist_ok=True)
    text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
    (folder / f"{name}.jsonl").write_text(text)
    return end


def write_chain(folder, length, **header):
    """Each launch makes five steps, of which the next redoes one."""
    for index in range(length):
        steps = range(4 * index + 1, 4 * index + 6)
        loads, saves = f"step-{4 * index}" if index else None, (f"step-{steps[-2]}", steps[-2])
        write_launch(folder, 100 * index, steps, loads, saves, **header)
