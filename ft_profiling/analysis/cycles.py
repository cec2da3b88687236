"""A job's cycles: where each begins and ends, and what fills it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ft_profiling.analysis.cause import diagnose
from ft_profiling.analysis.diagnosis import Diagnosis
from ft_profiling.analysis.evidence import went_on_unrecorded
from ft_profiling.analysis.intervals import clamp
from ft_profiling.analysis.jobs import Launch
from ft_profiling.analysis.phases import Phase, PhaseLayout
from ft_profiling.analysis.transitions import Transition, match_attempts
from ft_profiling.history import Attempt, NodeHistory
from ft_profiling.report import Cause


@dataclass(eq=False)
class Downtime:
    """A cycle with the facts behind it. `transition` holds each node's part."""

    kind: str
    start: float
    end: float
    ended_by: str | None
    transition: Transition
    diagnosis: Diagnosis | None
    phases: list[Phase] = field(default_factory=list)
    missing: set[str] = field(default_factory=set)

    @property
    def cause(self) -> Cause | None:
        return self.diagnosis.cause if self.diagnosis else None


@dataclass
class JobTimeline:
    downtimes: list[Downtime]
    outcome: str
    end: float

    @property
    def start(self) -> float:
        return self.downtimes[0].start

    @cached_property
    def unrecorded(self) -> set[NodeHistory]:
        """The nodes that went on after their records stop."""
        return {
            attempt.node
            for downtime in self.downtimes
            for attempt in went_on_unrecorded(downtime.transition)
        }


def build_timeline(launches: Sequence[Launch], job_steps: bool) -> JobTimeline:
    timeline = _launch_timeline(
        launches[0], launches[0].started_at, job_steps, relaunched=len(launches) > 1
    )
    for launch in launches[1:]:
        start = max(launch.started_at, timeline.end)
        later = _launch_timeline(launch, start, job_steps, relaunched=launch is not launches[-1])
        downtimes = [
            *timeline.downtimes[:-1],
            _requeue(timeline.downtimes[-1], later.downtimes[0]),
            *later.downtimes[1:],
        ]
        timeline = JobTimeline(downtimes, later.outcome, later.end)
    return timeline


def _requeue(final: Downtime, startup: Downtime) -> Downtime:
    return replace(
        startup,
        kind="restart",
        start=final.start,
        transition=replace(startup.transition, ended=final.transition.ended),
        diagnosis=final.diagnosis,
        phases=[*final.phases, Phase("rescheduling", final.end, startup.start), *startup.phases],
        missing=final.missing | startup.missing,
    )


def _launch_timeline(
    launch: Launch, start: float, job_steps: bool, relaunched: bool
) -> JobTimeline:
    """A launch that another followed always ends with a final cycle, for `_requeue` to extend."""
    *transitions, last = match_attempts(launch.nodes)
    # A spare node may outlive the job.
    end = max(start, *([attempt.node.until for attempt in last.ended] or [launch.until]))
    diagnoses: list[Diagnosis | None] = [None]
    diagnoses += [diagnose(transition) or _unnoticed(transition) for transition in transitions[1:]]
    ending = diagnose(last)
    outcome = _outcome(launch, last, ending)
    ending = ending or _silent_ending(launch, outcome, end, relaunched)
    if ending:
        transitions.append(last)
        diagnoses.append(ending)
    over = relaunched or (outcome != "running" and _all_ended(launch, last, outcome))
    downtimes: list[Downtime] = []
    for transition, diagnosis, upcoming in zip(
        transitions, diagnoses, [*diagnoses[1:], None], strict=True
    ):
        began = clamp(diagnosis.at, downtimes[-1].end, end) if diagnosis else start
        downtime = Downtime(
            "restart" if diagnosis else "startup", began, end, None, transition, diagnosis
        )
        if transition is last and over and (relaunched or outcome != "succeeded"):
            downtime.kind = "final"
        _find_end(downtime, upcoming, job_steps, over)
        _lay_out(downtime, job_steps)
        downtimes.append(downtime)
    return JobTimeline(downtimes, outcome, end)


def _all_ended(launch: Launch, last: Transition, outcome: str) -> bool:
    nodes = [attempt.node for attempt in last.ended] or launch.nodes
    return outcome != "unknown" or all(node.ended_at is not None for node in nodes)


def _unnoticed(transition: Transition) -> Diagnosis:
    """A restart with no record of a failure begins with the first event that shows it."""
    at = min(
        a.begun_at if a.rendezvous_started is None else a.rendezvous_started
        for a in transition.begun
    )
    return Diagnosis(Cause(type="unknown"), at, timed=False)


def _outcome(launch: Launch, last: Transition, ending: Diagnosis | None) -> str:
    """Only the nodes of the last round count: the job went on without the others."""
    nodes = [attempt.node for attempt in last.ended] or launch.nodes
    if any(node.alive for node in nodes):
        return "running"
    outcomes = {_node_outcome(attempt) for attempt in last.ended} or {n.outcome for n in nodes}
    if "interrupted" in outcomes and ending and ending.cause.type == "interrupted":
        return "interrupted"
    for outcome in ("failed", "interrupted"):
        if outcome in outcomes:
            return outcome
    ended = any(node.outcome == "succeeded" for node in nodes)
    return "succeeded" if outcomes == {"succeeded"} and ended else "unknown"


def _node_outcome(attempt: Attempt) -> str | None:
    return attempt.node.outcome or (None if attempt.finished_at is None else "succeeded")


def _silent_ending(launch: Launch, outcome: str, end: float, relaunched: bool) -> Diagnosis | None:
    if outcome == "failed":
        cause = Cause(type="unknown")
    elif outcome == "interrupted":
        cause = Cause(type="interrupted", certain=True)
    elif not relaunched:
        return None
    elif any(node.ended_at is not None or node.alive for node in launch.nodes):
        cause = Cause(type="relaunch", certain=True)
    else:
        node = launch.nodes[0].id if len(launch.nodes) == 1 else None
        message = "The whole launch fell silent and left no end record."
        cause = Cause(type="node_lost", node=node, message=message)
    return Diagnosis(cause, end, timed=False)


def _find_end(downtime: Downtime, upcoming: Diagnosis | None, job_steps: bool, over: bool) -> None:
    limit = clamp(upcoming.at, downtime.start, downtime.end) if upcoming else downtime.end
    resumed = _resumed_at(downtime.transition, job_steps, failed=upcoming is not None)
    if resumed is not None and resumed <= limit:
        downtime.end, downtime.ended_by = (
            max(downtime.start, resumed),
            "step" if job_steps else "worker_start",
        )
    elif upcoming:
        downtime.end = limit
        downtime.ended_by = "job_end" if upcoming.cause.type == "relaunch" else "failure"
    elif over:
        downtime.ended_by = "job_end"


def _resumed_at(transition: Transition, job_steps: bool, failed: bool) -> float | None:
    if not transition.restarted:
        return None
    if not job_steps:
        return max(
            (a.start_completed for a in transition.begun if a.start_completed is not None),
            default=None,
        )
    if failed and any(init.expected_to_step for a in transition.begun for init in a.unfinished):
        return None
    return max((step for a in transition.begun if (step := a.first_step) is not None), default=None)


def _lay_out(downtime: Downtime, job_steps: bool) -> None:
    layout = PhaseLayout(downtime.start, downtime.end)
    if downtime.diagnosis:
        layout.add_teardown(downtime.transition, downtime.diagnosis.timed)
    layout.add_start(downtime.transition.begun)
    if job_steps:
        layout.add_initialization(downtime.transition.begun)
    downtime.phases, downtime.missing = layout.phases, layout.missing
