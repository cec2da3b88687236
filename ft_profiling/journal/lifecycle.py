"""Lifecycle events, sorted into attempts even when some are missing, repeated or out of order."""

from collections.abc import Callable

from ft_profiling.history import Attempt, NodeHistory, Stop
from ft_profiling.journal import Record
from ft_profiling.journal.fields import whole


def running_attempt(node: NodeHistory) -> Attempt:
    """The attempt that a failure ends. Until workers start again it is still the last one."""
    if not node.attempts:
        return node.begin_attempt()
    last = node.attempts[-1]
    if last.start_completed is not None or last.started or len(node.attempts) == 1:
        return last
    return node.attempts[-2]


def stepping_attempt(node: NodeHistory) -> Attempt:
    """The attempt that a step belongs to. A step after the workers ended proves a restart."""
    attempt = running_attempt(node)
    if attempt.stops and attempt.stops[-1].terminated is not None:
        return attempt.following or node.begin_attempt()
    following = attempt.following
    return following if following and following.rendezvous_completed is not None else attempt


def _upcoming_attempt(node: NodeHistory) -> Attempt:
    last = node.attempts[-1] if node.attempts else None
    return node.begin_attempt() if last is None or last.stops else last


def _irregular(node: NodeHistory, record: Record, how: str) -> None:
    node.warn(f"{record['k'].upper()} was recorded {how}; what it would have timed may be null.")


def _rendezvous_started(node: NodeHistory, at: float, record: Record) -> Attempt:
    attempt = _upcoming_attempt(node)
    if attempt.started and attempt.rendezvous_started is not None:
        attempt = node.begin_attempt()
    if attempt.rendezvous_started is not None:
        if not _failed_since(node, attempt.rendezvous_started):
            _irregular(node, record, "twice")
        attempt.rendezvous_completed = None
    elif attempt.started or attempt.rendezvous_completed is not None:
        _irregular(node, record, "out of order")
    else:
        attempt.rendezvous_started = at
    return attempt


def _failed_since(node: NodeHistory, at: float) -> bool:
    stops = running_attempt(node).stops
    return bool(stops) and stops[-1].detected is not None and stops[-1].detected >= at


def _rendezvous_completed(node: NodeHistory, at: float, record: Record) -> Attempt:
    attempt = _upcoming_attempt(node)
    another_round = attempt.round is not None and record.get("round") not in (None, attempt.round)
    if attempt.started and another_round:
        attempt = node.begin_attempt()
    if attempt.started:
        _irregular(node, record, "out of order")
        return attempt
    if attempt.rendezvous_completed is not None and not another_round:
        _irregular(node, record, "twice")
    attempt.rendezvous_completed = at
    return attempt


def _start_started(node: NodeHistory, at: float, record: Record) -> Attempt:
    attempt = _upcoming_attempt(node)
    if attempt.start_started is not None:
        _irregular(node, record, "twice")
    elif attempt.start_completed is not None:
        _irregular(node, record, "out of order")
    else:
        attempt.start_started = at
    return attempt


def _start_completed(node: NodeHistory, at: float, record: Record) -> Attempt:
    last = node.attempts[-1] if node.attempts else None
    # A worker can fail before the launcher has started the last one.
    still_starting = last and last.start_started is not None and last.start_completed is None
    if last and still_starting and all(stop.terminated is None for stop in last.stops):
        attempt = last
    else:
        attempt = _upcoming_attempt(node)
    if attempt.start_completed is None:
        attempt.start_completed = at
    else:
        _irregular(node, record, "twice")
    return attempt


def _failure_detected(node: NodeHistory, at: float, record: Record) -> Attempt:
    attempt = running_attempt(node)
    if not attempt.stops or attempt.stops[-1].terminated is not None:
        attempt.stops += (Stop(at, None, "nodes_waiting" in record),)
    return attempt


def _worker_terminated(node: NodeHistory, at: float, record: Record) -> Attempt:
    attempt = running_attempt(node)
    if not attempt.stops:
        attempt.stops = (Stop(None, at),)
    elif attempt.stops[-1].terminated is None:
        attempt.stops[-1].terminated = at
    else:
        _irregular(node, record, "twice")
    return attempt


def describe_round(attempt: Attempt, record: Record) -> None:
    if "group_rank" in record:
        attempt.group_rank = whole(record["group_rank"])
    if record["k"] in ("failure_detected", "worker_terminated"):
        return
    if "round" in record:
        attempt.round = whole(record["round"])
    if "world_size" in record:
        attempt.world_size = whole(record["world_size"])
    if "node_count" in record:
        attempt.node_count = whole(record["node_count"])


LIFECYCLE: dict[str, Callable[[NodeHistory, float, Record], Attempt]] = {
    "failure_detected": _failure_detected,
    "worker_terminated": _worker_terminated,
    "rendezvous_started": _rendezvous_started,
    "rendezvous_completed": _rendezvous_completed,
    "worker_start_started": _start_started,
    "worker_start_completed": _start_completed,
}
