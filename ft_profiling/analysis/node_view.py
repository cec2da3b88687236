"""Cycles as one node saw them, for its log lines and its telemetry."""

from dataclasses import dataclass, replace

from ft_profiling.analysis.describe import describe_cycle
from ft_profiling.analysis.time.cycles import Downtime, build_timeline
from ft_profiling.analysis.timeline.jobs import Launch
from ft_profiling.analysis.timeline.phases import Phase
from ft_profiling.model.events import ProfilingEvent
from ft_profiling.model.history import Attempt, NodeHistory
from ft_profiling.model.report import Cycle


@dataclass(frozen=True)
class NodeCycle:
    """A cycle as one node saw it. It refers to no history, so another thread may keep it."""

    job_id: str
    launch: str
    node_id: str
    group_rank: int | None
    round: int  # the one it led to, or would have; without rounds, the node's count of attempts
    cycle: Cycle
    phases: tuple[Phase, ...]
    events: tuple[tuple[ProfilingEvent, float], ...]


def node_cycles(node: NodeHistory, first: int = 0) -> list[NodeCycle]:
    """Return the node's cycles from `first` on. Cycle n leads to attempt n."""
    return list(views_by_downtime(node, first).values())


def views_by_downtime(node: NodeHistory, first: int = 0) -> dict[Downtime, NodeCycle]:
    skipped = max(0, first - 1)  # this keeps the cost flat in a long job
    recent = replace(node, attempts=node.attempts[skipped:])
    node_steps = any(attempt.steps for attempt in reversed(node.attempts))
    downtimes = enumerate(build_timeline([Launch([recent])], node_steps).downtimes, skipped)
    return {it: _view(node, it, index) for index, it in downtimes if index >= first}


def _view(node: NodeHistory, downtime: Downtime, index: int) -> NodeCycle:
    ended = downtime.transition.ended[0] if downtime.transition.ended else None
    begun = downtime.transition.begun[0] if downtime.transition.begun else None
    ranks = [a.group_rank for a in (begun, ended) if a and a.group_rank is not None]
    return NodeCycle(
        job_id=node.job_id or node.launch,
        launch=node.launch,
        node_id=node.id,
        group_rank=ranks[0] if ranks else None,
        round=_round(ended, begun),
        cycle=describe_cycle(downtime, index, downtime.lost, [node], node.unobserved),
        phases=tuple(downtime.phases),
        events=_events(ended, begun),
    )


def _round(ended: Attempt | None, begun: Attempt | None) -> int:
    if begun and begun.round is not None:
        return begun.round
    if ended:
        return 1 + (ended.ordinal if ended.round is None else ended.round)
    return 0


def _events(
    ended: Attempt | None, begun: Attempt | None
) -> tuple[tuple[ProfilingEvent, float], ...]:
    moments = []
    for stop in ended.stops if ended else ():
        moments.append((ProfilingEvent.FAILURE_DETECTED, stop.detected))
        moments.append((ProfilingEvent.WORKER_TERMINATED, stop.terminated))
    if begun:
        moments.append((ProfilingEvent.RENDEZVOUS_STARTED, begun.rendezvous_started))
        moments.append((ProfilingEvent.RENDEZVOUS_COMPLETED, begun.rendezvous_completed))
        moments.append((ProfilingEvent.WORKER_START_STARTED, begun.start_started))
        moments.append((ProfilingEvent.WORKER_START_COMPLETED, begun.start_completed))
    return tuple((event, at) for event, at in moments if at is not None)
