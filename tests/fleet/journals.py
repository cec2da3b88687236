"""Journals of whole jobs on several hosts, written by hand so that every figure is known.

A step takes 10 s and every step is saved. A failure comes with a step and is followed by a
restart of 30 s, of which the last 10 s are the next step. So each failure loses 20 s.
"""

import hashlib
import json
import time

from tests.replay import EPOCH

ERRORS = {
    "ecc": {"type": "exception", "message": "CUDA error: uncorrectable ECC error encountered"},
    "oom": {"type": "exception", "message": "OutOfMemoryError: CUDA out of memory."},
    "bug": {"type": "exception", "message": "KeyError: 'label'"},
    "segv": {"type": "signal", "signal": "SIGSEGV"},
}


def write_job(
    folder, name, hosts=("n1", "n2"), start=0.0, faults=(), steps=10, outcome="succeeded", **options
):
    """`faults` are (host, error), one after each attempt of so many `steps`. Returns the paths.

    With no `outcome` the journals just stop. Options are `redo` (no attempt gets further), `live`
    (the hosts that have a fresh pulse), `stall` (they hang now), and fields of the header.
    """
    folder.mkdir(parents=True, exist_ok=True)
    redo, live, stall = (options.pop(key, ()) for key in ("redo", "live", "stall"))
    launch, paths = _id(folder, name, start), []
    for rank, host in enumerate(hosts):
        header = {"format": "ft_profiling.journal", "version": 1, "started_at": EPOCH + start}
        header |= {"journal": _id(launch, rank), "launch": _id(rank, launch), "job_id": name}
        header |= {"node": host, "host": host, **options}
        if callable(header["node"]):
            header["node"] = header["node"](rank)
        records = [(0, "launch", {"id": launch})]
        records += _attempts(rank, hosts, faults, steps, redo)
        end = records[-1][0]
        records += [(end + 90, "stall", _stall(rank, EPOCH + start + end))] if stall else []
        records += [(end, "end", {"outcome": outcome})] if outcome else []
        lines = [header, *(_record(EPOCH + start, *it) for it in records)]
        paths.append(folder / f"node{rank}-{header['journal']}.jsonl")
        paths[-1].write_text("".join(json.dumps(line) + "\n" for line in lines))
        if host in live:
            beat(paths[-1], lines[-1]["t"] + 60 * (len(live) < len(hosts)))
    return paths


def beat(journal, at, **fields):
    pulse = {"journal": journal.stem.rpartition("-")[2], "t": at, "wall": time.time()}
    journal.with_suffix(".pulse").write_text(json.dumps({**pulse, "pending": [], **fields}))


def _id(*parts):
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]


def _record(origin, at, kind, fields):
    times = {"times": [origin + it for it in fields["times"]]} if "times" in fields else {}
    times |= {name: origin + fields[name] for name in ("at", "start") if name in fields}
    return {"t": origin + at, "k": kind, **fields, **times}


def _attempts(rank, hosts, faults, steps, redo):
    at, size = 0, {"world_size": len(hosts), "node_count": len(hosts), "group_rank": rank}
    for index, fault in enumerate([*faults, None]):
        first = 1 if redo else index * steps + 1
        yield at, "rendezvous_started", {}
        yield at + 5, "rendezvous_completed", {"round": index, **size}
        yield at + 5, "worker_start_started", {}
        yield at + 6, "worker_start_completed", {}
        numbers = list(range(first, first + steps))
        times = [at + 30 + 10 * step for step in range(steps)]
        at, stepping = times[-1], {"rank": rank, "source": "script", "numbered": True}
        yield at, "steps", {**stepping, "numbers": numbers, "times": times}
        yield at, "save", {"start": at, "by_lead": True, "completed": True, "step": numbers[-1]}
        if fault and fault[0] == hosts[rank]:
            yield at, "failure", {"at": at, "rank": rank, "step": numbers[-1], **ERRORS[fault[1]]}
        if fault:
            yield at, "failure_detected", {"nodes_waiting": fault[0] != hosts[rank]}
            yield at, "worker_terminated", {}


def _stall(rank, since):
    """Rank 1 hangs, and the others wait for it."""
    state = {"rank": rank, "last_step_at": since, "collectives": 9 + (rank != 1)}
    ranks = [{**state, "waiting": rank != 1}]
    return {"since": since, "reported": True, "stacks": [], "ranks": ranks}
