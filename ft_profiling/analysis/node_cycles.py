"""Cycles as one node saw them, for its log lines and its telemetry."""

from copy import copy
from dataclasses import dataclass, replace
from typing import NamedTuple

from ft_profiling.analysis.describe import describe_cycle
from ft_profiling.analysis.time.cycles import Downtime, build_timeline
from ft_profiling.analysis.timeline.intervals import seconds
from ft_profiling.analysis.timeline.jobs import Launch
from ft_profiling.analysis.timeline.phases import Phase, phase_seconds
from ft_profiling.model.events import ProfilingEvent
from ft_profiling.model.history import Attempt, NodeHistory
from ft_profiling.model.report import Cause, Cycle


class Requeue(NamedTuple):
    """The part of a restart that lay before a launch."""

    start: float
    phases: list[Phase]  # the last is the rescheduling
    cause: Cause | None

    @classmethod
    def among(cls, start: float, phases: list[Phase], cause: Cause | None) -> "Requeue | None":
        waits = [index for index, phase in enumerate(phases, 1) if phase.name == "rescheduling"]
        return cls(start, phases[: waits[0]], cause) if waits else None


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

    def after(self, requeue: Requeue) -> "NodeCycle":
        """What was a startup for the node is the end of a restart for the job."""
        total = seconds(self.cycle.started_at + self.cycle.length_s - requeue.start)
        phases = (*requeue.phases, *self.phases)
        cycle = replace(self.cycle, kind="restart", started_at=requeue.start, cause=requeue.cause)
        cycle = replace(cycle, total_s=total, phases_s=phase_seconds(phases, total))
        return replace(self, cycle=cycle, phases=phases)


def node_cycles(node: NodeHistory, first: int) -> list[NodeCycle]:
    """Return the node's cycles from `first` on. Cycle n leads to attempt n."""
    return list(views_by_downtime(node, first).values())


def views_by_downtime(node: NodeHistory, first: int = 0) -> dict[Downtime, NodeCycle]:
    skipped = max(0, first - 1)  # this keeps the cost flat in a long job
    recent = copy(node)
    recent.attempts = node.attempts[skipped:]
    timeline = build_timeline([Launch([recent])], node.latest_step is not None)
    downtimes = enumerate(timeline.downtimes, skipped)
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
        cycle=describe_cycle(downtime, index, [node], node.unobserved),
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
