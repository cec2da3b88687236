"""Journals of a job that hangs, as lists of records for `replay.play`."""

PEER_LOST = "RuntimeError: [gloo] Connection closed by peer"
READING = '  File "train.py", line 9, in <module>\n  File "/a/data.py", line 58, in read_shard'
IN_ALL_REDUCE = (
    '  File "train.py", line 12, in <module>\n'
    '  File "/v/site-packages/torch/distributed/distributed_c10d.py", line 1, in all_reduce'
)
STUCK = {"stack": READING, "pending": []}
WAITING = {"stack": IN_ALL_REDUCE, "pending": [["gloo:0", 7, "all_reduce"]], "waiting": True}


def started(world=2, at=0, round=0, **details):
    met = {"round": round, "world_size": world, **details}
    return [(at, "rendezvous_completed", met), (at + 1, "worker_start_completed", {})]


def steps(*times, first=1):
    numbers = list(range(first, first + len(times)))
    fields = {"rank": 0, "source": "script", "numbered": True, "numbers": numbers}
    return [(times[-1], "steps", {**fields, "times": list(times)})]


def stall(at, since, states, reported=False, stepped=True):
    """`states` has each rank's fields, by rank."""
    common = {"since": since + 2, "last_step_at": since if stepped else None}
    ranks = [
        {"rank": rank, **common, **state, "stack": index}
        for index, (rank, state) in enumerate(states.items())
    ]
    stacks = [state["stack"] for state in states.values()]
    return [(at, "stall", {"since": since, "reported": reported, "ranks": ranks, "stacks": stacks})]


def failure(at, type="signal", **fields):
    return [(at, "failure", {"type": type, "at": at, **fields})]


def stopped(at):
    return [(at, "failure_detected", {}), (at, "worker_terminated", {})]


def ended(at, outcome="failed"):
    return [*stopped(at), (at, "end", {"outcome": outcome})]


def cancelled(at):
    return failure(at, "interrupted", signal="SIGTERM") + ended(at, "interrupted")
