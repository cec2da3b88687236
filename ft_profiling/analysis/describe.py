"""A gap, put into the report's terms."""

from collections import defaultdict
from collections.abc import Sequence

from ft_profiling.analysis.cycles import Gap
from ft_profiling.analysis.intervals import Coverage, Interval, seconds
from ft_profiling.analysis.phases import initialization_seconds, phase_seconds
from ft_profiling.history import Initialization, NodeHistory
from ft_profiling.report import Cause, Cycle, Resources, WaitedFor


def describe(
    gap: Gap, index: int, lost: float, next_cause: Cause | None, with_spans: Sequence[NodeHistory]
) -> Cycle:
    total = seconds(gap.end - gap.start)
    slowest = _slowest(gap, next_cause)
    initialization = next((p for p in gap.phases if p.name == "initialization"), None)
    parts = initialization_seconds(slowest, initialization) if slowest and initialization else None
    return Cycle(
        index=index,
        kind=gap.kind,
        round=gap.turn.round,
        world_size=gap.turn.world_size,
        started_at=round(float(gap.start), 6),
        total_s=total,
        lost_s=seconds(lost),
        ended_by=gap.ended_by,
        phases_s=phase_seconds(gap.phases, total),
        initialization_s=parts,
        slowest_rank=slowest.rank if slowest and initialization else None,
        spans_s=_span_seconds(gap, with_spans),
        waited_for=_waited_for(gap),
        cause=gap.cause,
        victims=gap.verdict.victims if gap.verdict else [],
        force_killed=sorted(rank for attempt in gap.turn.ended for rank in attempt.force_killed),
        resources=_resources(gap),
    )


def _resources(gap: Gap) -> list[Resources]:
    turn = gap.turn
    if turn.restarted:
        found = (attempt.node.resources.get(attempt.ordinal) for attempt in turn.begun)
    else:
        found = (attempt.node.resources.get(attempt.ordinal + 1) for attempt in turn.ended)
    return [used for used in found if used is not None]


def _slowest(gap: Gap, next_cause: Cause | None) -> Initialization | None:
    unfinished = [way for attempt in gap.turn.begun for way in attempt.unfinished]
    if gap.ended_by != "step" and unfinished:
        culprit = next_cause.rank if next_cause else None
        return next((way for way in unfinished if way.rank == culprit), unfinished[0])
    finished = (attempt.slowest for attempt in gap.turn.begun if attempt.slowest)
    return max(finished, key=lambda way: way.first_step or 0.0, default=None)


def _span_seconds(gap: Gap, nodes: Sequence[NodeHistory]) -> dict[str, float]:
    """Of each name, the node that spent longest in it."""
    longest: dict[str, float] = {}
    for node in nodes:
        by_name: dict[str, list[Interval]] = defaultdict(list)
        for span in node.spans:
            end = node.until if span.end is None else span.end
            if (
                span.start < gap.end and end > gap.start
            ) or gap.start <= span.start == end <= gap.end:
                by_name[span.name].append((span.start, end))
        for name, intervals in by_name.items():
            spent = seconds(Coverage(intervals).within(gap.start, gap.end))
            longest[name] = max(spent, longest.get(name, 0.0))
    return longest


def _waited_for(gap: Gap) -> WaitedFor | None:
    """The node that alone kept the others in the rendezvous."""
    cause, turn = gap.cause, gap.turn
    arrivals = sorted(
        (max(attempt.rendezvous_started, gap.start), attempt.node.id)
        for attempt in turn.begun
        if attempt.rendezvous_started is not None
    )
    requeued = any(phase.name == "rescheduling" for phase in gap.phases)
    if cause and cause.type == "node_lost" and cause.node and arrivals and not requeued:
        waits = [end - start for name, start, end in gap.phases if name == "rendezvous"]
        return WaitedFor(node=cause.node, seconds=seconds(sum(waits)))
    if len(arrivals) < 2:
        return None
    (next_to_last, _), (last, node) = arrivals[-2:]
    wait = seconds(min(last, gap.end) - next_to_last)
    return WaitedFor(node=node, seconds=wait) if wait else None
