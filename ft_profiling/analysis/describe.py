"""Downtimes and nodes, put into the report's terms."""

from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from ft_profiling.analysis.blame.hang_detection import open_stall
from ft_profiling.analysis.thresholds import LONGEST_INITIALIZATION_S
from ft_profiling.analysis.time.cycles import Downtime
from ft_profiling.analysis.time.runs import TrainingRun
from ft_profiling.analysis.timeline.intervals import Coverage, Interval, seconds
from ft_profiling.analysis.timeline.phases import launcher_seconds, phase_seconds
from ft_profiling.model.history import Attempt, NodeHistory
from ft_profiling.model.report import Cause, Cycle, LastToExit, Node, Resources, WaitedFor
from ft_profiling.model.vocabulary import BlindSpot, NodeState, Recovery


def describe_cycle(
    downtime: Downtime,
    index: int,
    with_spans: Sequence[NodeHistory],
    unobserved: Container[BlindSpot],
) -> Cycle:
    transition, total = downtime.transition, seconds(downtime.end - downtime.start)
    phases = phase_seconds(downtime.phases, total)
    # Where one line can stand for both ends of a stretch, no length means that it was not timed.
    coarse = "event_times" in unobserved
    if coarse:
        exact = {"other"} if phases["rendezvous"] else ()
        phases = {name: spent if name in exact else spent or None for name, spent in phases.items()}
    path = downtime.critical_path
    launcher = launcher_seconds(transition.begun, downtime.phases, downtime.start, downtime.end)
    return Cycle(
        index=index,
        kind=downtime.kind,
        round=transition.round,
        world_size=transition.world_size,
        started_at=round(float(downtime.start), 6),
        total_s=None if coarse and not total else total,
        total_is_lower_bound=coarse and not _is_timed(downtime),
        lost_s=0.0 if downtime.kind == "startup" else total,
        ended_by=downtime.ended_by,
        phases_s=phases,
        initialization_s=path.parts if path else None,
        initialization_places=path.places if path else [],
        last_to_exit=_last_to_exit(downtime),
        slowest_rank=path.rank if path else None,
        spans_s=launcher | _span_seconds(downtime, with_spans),
        waited_for=_waited_for(downtime),
        cause=downtime.cause,
        victims=downtime.diagnosis.victims if downtime.diagnosis else [],
        force_killed=sorted(rank for attempt in transition.ended for rank in attempt.force_killed),
        resources=_resources(downtime),
        recovery=_recovery(downtime) if downtime.kind == "restart" else None,
    )


def _is_timed(downtime: Downtime) -> bool:
    """Say whether a log has the times of the cycle's start, and of the step that ended it."""
    attempts = (*downtime.transition.ended, *downtime.transition.begun)
    unseen = {spot for attempt in attempts for spot in attempt.node.unobserved}
    no_start = downtime.kind == "startup" and "launcher_start" in unseen
    return downtime.ended_by == "step" and not no_start and "clock" not in unseen


def _recovery(downtime: Downtime) -> Recovery:
    begun = downtime.transition.begun
    if downtime.transition.replica:
        return "replica"
    return "in_process" if begun and all(a.in_process for a in begun) else "new_workers"


def _resources(downtime: Downtime) -> list[Resources]:
    transition = downtime.transition
    attempts, later = (transition.begun, 0) if transition.restarted else (transition.ended, 1)
    found = ((a.node.id, a.node.resources.get(a.ordinal + later)) for a in attempts)
    return [used if used.node == name else replace(used, node=name) for name, used in found if used]


def _last_to_exit(downtime: Downtime) -> LastToExit | None:
    slow = (
        attempt for attempt in downtime.transition.ended if attempt.last_to_exit and attempt.stops
    )
    last = max(slow, key=lambda attempt: attempt.stops[-1].terminated or 0.0, default=None)
    return last.last_to_exit if last else None


def _span_seconds(downtime: Downtime, nodes: Sequence[NodeHistory]) -> dict[str, float]:
    """Return, for each name of a span, the most time that any one node spent in it."""
    longest: dict[str, float] = {}
    since, until = downtime.start, downtime.end
    for node in nodes:
        by_name: dict[str, list[Interval]] = defaultdict(list)
        for span in node.spans:
            end = node.until if span.end is None else span.end
            if (span.start < until and end > since) or since <= span.start == end <= until:
                by_name[span.name].append((span.start, end))
        for name, intervals in by_name.items():
            spent = seconds(Coverage(intervals).within(since, until))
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
        return WaitedFor(node=cause.node, seconds=seconds(downtime.time_in("rendezvous")))
    if len(arrivals) < 2:
        return None
    (next_to_last, _), (last, node) = arrivals[-2:]
    wait = seconds(min(last, downtime.end) - next_to_last)
    return WaitedFor(node=node, seconds=wait) if wait else None


def describe_nodes(
    histories: Sequence[NodeHistory],
    causes: list[Cause],
    unrecorded: Container[NodeHistory],
    runs: Sequence[TrainingRun],
) -> list[Node]:
    """Return a row for each node. One that was launched several times is shown as it last was."""
    caused = Counter(cause.node for cause in causes if cause.is_failure and cause.certain)
    lost = {cause.node for cause in causes if cause.type == "node_lost"}
    latest = _distinct(histories, {cause.node for cause in causes})
    states: dict[NodeHistory, NodeState] = {
        node: "unknown" if node in unrecorded else _state(node, lost) for node in latest.values()
    }
    states.update(dict.fromkeys(_standing_by(states), "standby"))
    return [_row(node, caused[name], states[node], runs) for name, node in sorted(latest.items())]


def _standing_by(states: Mapping[NodeHistory, NodeState]) -> list[NodeHistory]:
    """Return the nodes that wait in a rendezvous while a round that lacks them is under way."""
    at_work = (n.attempts[-1] for n, state in states.items() if state in ("running", "stalled"))
    met_at = max((a.rendezvous_completed for a in at_work if a.rendezvous_completed), default=None)
    waiting = (node for node, state in states.items() if state in ("starting", "restarting"))
    return [
        attempt.node
        for attempt in (node.attempts[-1] for node in waiting if node.attempts)
        if met_at and attempt.rendezvous_started and not attempt.rendezvous_completed
        if not attempt.started and (not attempt.ordinal or attempt.rendezvous_started < met_at)
    ]


def _distinct(histories: Sequence[NodeHistory], blamed: set[str | None]) -> dict[str, NodeHistory]:
    """Return the nodes by name. Nameless ones only make up the size of the largest launch."""
    latest = {node.id: node for node in sorted(histories, key=lambda node: node.started_at)}
    nameless = [node for node in latest.values() if "host" in node.unobserved]
    nameless.sort(key=lambda node: (node.name is None, node.id not in blamed, -node.started_at))
    size = max(Counter(node.launch for node in histories if node.name).values(), default=1)
    for node in nameless[max(0, size - len(latest) + len(nameless)) :]:
        del latest[node.id]
    return latest


def _row(node: NodeHistory, failures: int, state: NodeState, runs: Sequence[TrainingRun]) -> Node:
    step = node.latest_step
    begun = (run for run in reversed(runs) if step and run.progress.times[0] <= step[1])
    offset = next((run.offset for run in chain(begun, runs[:1])), None) or 0
    return Node(
        id=node.id,
        host=node.host,
        failures_caused=failures,
        state=state,
        step=step[0] + offset if step else None,
        last_step_at=round(step[1], 6) if step else None,
    )


def _state(node: NodeHistory, lost: Container[str | None]) -> NodeState:
    if node.ended_at is not None:
        return "ended"
    if not node.alive:
        return "unknown" if "liveness" in node.unobserved and node.id not in lost else "lost"
    if not node.attempts:
        return "starting"
    attempt = node.attempts[-1]
    if attempt.stops or not attempt.started:
        return "restarting" if attempt.stops or attempt.ordinal else "starting"
    if (stall := open_stall(attempt)) and stall.reported:
        return "stalled"
    if _awaits_its_first_step(attempt):
        return "restarting" if attempt.ordinal else "starting"
    return "running"


def _awaits_its_first_step(attempt: Attempt) -> bool:
    """One that saves, or has run for too long, trains where we see no steps."""
    node, since = attempt.node, attempt.running_since
    if attempt.steps or attempt.saves or since is None or node.launcher.name is None:
        return False
    return "steps" not in node.unobserved and node.last_seen - since < LONGEST_INITIALIZATION_S
