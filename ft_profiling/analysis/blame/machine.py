"""What the kernel log and NVML add to a cause. Both speak of a whole host, not of our job."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from ft_profiling.analysis import thresholds
from ft_profiling.analysis.timeline.transitions import Transition
from ft_profiling.model.history import Attempt, Failure
from ft_profiling.model.machine import MachineEvent
from ft_profiling.model.report import Cause, EvidenceItem

_MOST_EVENTS = 5
# What a broken device or link makes a rank say or do.
_SYMPTOMS = (None, "crash", "collective_timeout", "peer_lost", "network")

_OF_A_GPU = re.compile(r"(?i)cuda|cublas|cudnn|nccl|\bgpu\b")

_Found = tuple[MachineEvent, Attempt]


def with_machine_evidence(
    cause: Cause, failure: Failure | None, transition: Transition, began: float
) -> Cause:
    troubled = (attempt for attempt in transition.ended if attempt.node.machine_events)
    found = [it for attempt in troubled for it in _events_of(attempt, began)]
    if not found or not cause.is_failure:
        return cause
    found.sort(key=lambda it: (it[0].category is None, it[1].node.name != cause.node))
    items = [_as_evidence(event, attempt) for event, attempt in found[:_MOST_EVENTS]]
    cause = replace(cause, evidence=[*cause.evidence, *items])
    here = [event for event, a in found if event.placed and a.node.name == cause.node]
    if failure and any(_killed_it(event, failure) for event in here):
        return replace(cause, category="out_of_memory", message=failure.message)
    for category in ("hardware", "network"):
        faults = [it for it in found if it[0].category == category]
        own = [it for it in faults if not _names_another_process(*it)]
        if own and cause.category in _SYMPTOMS:
            return _with_fault(cause, own)
        # Inside a container pids differ from the kernel's, so it may be ours all the same.
        if faults and cause.category in _SYMPTOMS and (use := _use_of_a_gpu(transition)):
            found_cause = _with_fault(cause, faults)
            return replace(found_cause, certain=found_cause.certain and use == "failed")
    return cause


def _names_another_process(event: MachineEvent, attempt: Attempt) -> bool:
    return event.pid is not None and all(it.pid != event.pid for it in attempt.failures)


def _use_of_a_gpu(transition: Transition) -> Literal["failed", "stepped"] | None:
    failures = (failure for attempt in transition.ended for failure in attempt.failures)
    if any(_OF_A_GPU.search(f"{it.message} {it.traceback}") for it in failures):
        return "failed"
    steps = (attempt.steps for attempt in transition.ended)
    return "stepped" if any(it and it.on_accelerator for it in steps) else None


def _events_of(attempt: Attempt, began: float) -> Iterator[_Found]:
    """One without a time is held against the launch's last failure."""
    ends = (stop.terminated or stop.detected for stop in attempt.stops)
    over = attempt.following.begun_at if attempt.following else attempt.node.until
    until = max(filter(None, ends), default=over) + thresholds.FAULT_AFTER_S
    for event in attempt.node.machine_events:
        if event.at is None:
            if not any(later.failures for later in attempt.node.attempts[attempt.ordinal + 1 :]):
                yield event, attempt
        elif max(began - thresholds.FAULT_BEFORE_S, attempt.begun_at - 1) <= event.at <= until:
            yield event, attempt


def _as_evidence(event: MachineEvent, attempt: Attempt) -> EvidenceItem:
    where = f"on {attempt.node.name}: " if event.placed and attempt.node.name else ""
    when = " (undated, so it may be older)" if event.at is None else ""
    return EvidenceItem(source=event.source, text=f"{where}{event.text}{when}")


def _killed_it(event: MachineEvent, failure: Failure) -> bool:
    """Inside a container pids differ from the kernel's, so a kill at the right time counts too."""
    of_a_child = "killed by signal: Killed" in f"{failure.message}{failure.traceback}"
    killed = failure.signal == "SIGKILL" or failure.exit_code == 137 or of_a_child
    if event.category != "out_of_memory" or not killed:
        return False
    named = event.pid == failure.pid or f"(pid {event.pid})" in (failure.message or "")
    if event.pid is not None and named:
        return True
    denied = any(seen.source == "cgroup" and not seen.category for seen in failure.observations)
    return (
        event.at is not None
        and abs(failure.at - event.at) <= thresholds.OOM_KILL_WITHIN_S
        and not denied
    )


def _with_fault(cause: Cause, faults: list[_Found]) -> Cause:
    category = faults[0][0].category
    nodes = {attempt.node.name if event.placed else None for event, attempt in faults}
    if cause.node in nodes and cause.node is not None:
        dated = any(event.at is not None for event, _ in faults)
        return replace(cause, category=category, certain=cause.certain and dated)
    if cause.certain:  # of a rank elsewhere, which that fault may have brought down
        return replace(cause, certain=nodes == {None})
    if len(nodes) > 1 or None in nodes:
        return cause if cause.node else replace(cause, category=category)
    if cause.node is None and cause.ranks:
        return replace(cause, category=category)
    blamed = replace(cause, rank=None, ranks=[], where=None, traceback=None)
    return replace(blamed, node=nodes.pop(), category=category)
