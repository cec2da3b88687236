"""A downtime, put into the report's terms."""

from collections import defaultdict
from collections.abc import Sequence

from ft_profiling.analysis.cycles import Downtime
from ft_profiling.analysis.intervals import Coverage, Interval, seconds
from ft_profiling.analysis.phases import initialization_seconds, phase_seconds
from ft_profiling.history import Initialization, NodeHistory
from ft_profiling.report import Cause, Cycle, Resources, WaitedFor


def describe(
    downtime: Downtime,
    index: int,
    lost: float,
    next_cause: Cause | None,
    with_spans: Sequence[NodeHistory],
) -> Cycle:
    total = seconds(downtime.end - downtime.start)
    slowest = _slowest(downtime, next_cause)
    initialization = next((p for p in downtime.phases if p.name == "initialization"), None)
    parts = initialization_seconds(slowest, initialization) if slowest and initialization else None
    return Cycle(
        index=index,
        kind=downtime.kind,
        round=downtime.transition.round,
        world_size=downtime.transition.world_size,
        started_at=round(float(downtime.start), 6),
        total_s=total,
        lost_s=seconds(lost),
        ended_by=downtime.ended_by,
        phases_s=phase_seconds(downtime.phases, total),
        initialization_s=parts,
        slowest_rank=slowest.rank if slowest and initialization else None,
        spans_s=_span_seconds(downtime, with_spans),
        waited_for=_waited_for(downtime),
        cause=downtime.cause,
        victims=downtime.diagnosis.victims if downtime.diagnosis else [],
        force_killed=sorted(
            rank for attempt in downtime.transition.ended for rank in attempt.force_killed
        ),
        resources=_resources(downtime),
    )


def _resources(downtime: Downtime) -> list[Resources]:
    transition = downtime.transition
    if transition.restarted:
        found = (attempt.node.resources.get(attempt.ordinal) for attempt in transition.begun)
    else:
        found = (attempt.node.resources.get(attempt.ordinal + 1) for attempt in transition.ended)
    return [used for used in found if used is not None]


def _slowest(downtime: Downtime, next_cause: Cause | None) -> Initialization | None:
    unfinished = [init for attempt in downtime.transition.begun for init in attempt.unfinished]
    if downtime.ended_by != "step" and unfinished:
        culprit = next_cause.rank if next_cause else None
        return next((init for init in unfinished if init.rank == culprit), unfinished[0])
    finished = (attempt.slowest for attempt in downtime.transition.begun if attempt.slowest)
    return max(finished, key=lambda init: init.first_step or 0.0, default=None)


def _span_seconds(downtime: Downtime, nodes: Sequence[NodeHistory]) -> dict[str, float]:
    """Of each name, the node that spent longest in it."""
    longest: dict[str, float] = {}
    for node in nodes:
        by_name: dict[str, list[Interval]] = defaultdict(list)
        for span in node.spans:
            end = node.until if span.end is None else span.end
            if (
                span.start < downtime.end and end > downtime.start
            ) or downtime.start <= span.start == end <= downtime.end:
                by_name[span.name].append((span.start, end))
        for name, intervals in by_name.items():
            spent = seconds(Coverage(intervals).within(downtime.start, downtime.end))
            longest[name] = max(spent, longest.get(name, 0.0))
    return longest


def _waited_for(downtime: Downtime) -> WaitedFor | None:
    """The node that alone kept the others in the rendezvous."""
    cause, transition = downtime.cause, downtime.transition
    arrivals = sorted(
        (max(attempt.rendezvous_started, downtime.start), attempt.node.id)
        for attempt in transition.begun
        if attempt.rendezvous_started is not None
    )
    requeued = any(phase.name == "rescheduling" for phase in downtime.phases)
    if cause and cause.type == "node_lost" and cause.node and arrivals and not requeued:
        waits = [end - start for name, start, end in downtime.phases if name == "rendezvous"]
        return WaitedFor(node=cause.node, seconds=seconds(sum(waits)))
    if len(arrivals) < 2:
        return None
    (next_to_last, _), (last, node) = arrivals[-2:]
    wait = seconds(min(last, downtime.end) - next_to_last)
    return WaitedFor(node=node, seconds=wait) if wait else None
