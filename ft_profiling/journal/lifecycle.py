"""Lifecycle events, sorted into attempts even when some are missing, repeated or out of order."""

from collections.abc import Callable
from typing import Any

from msgspec import UNSET

from ft_profiling.journal import records
from ft_profiling.journal.records import EventRecord
from ft_profiling.model.history import Attempt, NodeHistory, Stop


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
    if node.attempts and (last := node.attempts[-1]).steps is not None and not last.stops:
        return last
    attempt = running_attempt(node)
    if attempt.stops and attempt.stops[-1].terminated is not None:
        return attempt.following or node.begin_attempt()
    following = attempt.following
    return following if following and following.rendezvous_completed is not None else attempt


def _upcoming_attempt(node: NodeHistory) -> Attempt:
    last = node.attempts[-1] if node.attempts else None
    return node.begin_attempt() if last is None or last.stops else last


def _irregular(node: NodeHistory, record: EventRecord, how: str) -> None:
    event = str(record.__struct_config__.tag).upper()
    node.warn(f"{event} was recorded {how}; what it would have timed may be null.")


def _rendezvous_started(node: NodeHistory, record: EventRecord) -> Attempt:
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
        attempt.rendezvous_started = record.t
    return attempt


def _failed_since(node: NodeHistory, at: float) -> bool:
    stops = running_attempt(node).stops
    return bool(stops) and stops[-1].detected is not None and stops[-1].detected >= at


def _rendezvous_completed(node: NodeHistory, record: EventRecord) -> Attempt:
    attempt = _upcoming_attempt(node)
    another_round = attempt.round is not None and record.round not in (UNSET, None, attempt.round)
    if attempt.started and another_round:
        attempt = node.begin_attempt()
    if attempt.started:
        _irregular(node, record, "out of order")
        return attempt
    if attempt.rendezvous_completed is not None and not another_round:
        _irregular(node, record, "twice")
    attempt.rendezvous_completed = record.t
    return attempt


def _start_started(node: NodeHistory, record: EventRecord) -> Attempt:
    attempt = _upcoming_attempt(node)
    if attempt.start_started is not None:
        _irregular(node, record, "twice")
    elif attempt.start_completed is not None:
        _irregular(node, record, "out of order")
    else:
        attempt.start_started = record.t
    return attempt


def _start_completed(node: NodeHistory, record: EventRecord) -> Attempt:
    last = node.attempts[-1] if node.attempts else None
    # A worker can fail before the launcher has started the last one.
    still_starting = last and last.start_started is not None and last.start_completed is None
    if last and still_starting and all(stop.terminated is None for stop in last.stops):
        attempt = last
    else:
        attempt = _upcoming_attempt(node)
    if attempt.start_completed is None:
        attempt.start_completed = record.t
    else:
        _irregular(node, record, "twice")
    return attempt


def _failure_detected(node: NodeHistory, record: records.FailureDetected) -> Attempt:
    attempt = running_attempt(node)
    if not attempt.stops or attempt.stops[-1].terminated is not None:
        attempt.stops += (Stop(record.t, None, record.nodes_waiting),)
    return attempt


def _worker_terminated(node: NodeHistory, record: EventRecord) -> Attempt:
    attempt = running_attempt(node)
    if not attempt.stops:
        attempt.stops = (Stop(None, record.t),)
    elif attempt.stops[-1].terminated is None:
        attempt.stops[-1].terminated = record.t
    else:
        _irregular(node, record, "twice")
    return attempt


def describe_round(attempt: Attempt, record: EventRecord) -> None:
    if record.group_rank is not UNSET:
        attempt.group_rank = record.group_rank
    if isinstance(record, (records.FailureDetected, records.WorkerTerminated)):
        return
    if record.round is not UNSET:
        attempt.round = record.round
    if record.world_size is not UNSET:
        attempt.world_size = record.world_size
    if record.node_count is not UNSET:
        attempt.node_count = record.node_count


LIFECYCLE: dict[type, Callable[[NodeHistory, Any], Attempt]] = {
    records.FailureDetected: _failure_detected,
    records.WorkerTerminated: _worker_terminated,
    records.RendezvousStarted: _rendezvous_started,
    records.RendezvousCompleted: _rendezvous_completed,
    records.WorkerStartStarted: _start_started,
    records.WorkerStartCompleted: _start_completed,
}
