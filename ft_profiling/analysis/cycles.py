"""A job's cycles: where each begins and ends, and what fills it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ft_profiling.analysis.cause import judge
from ft_profiling.analysis.evidence import went_on_unrecorded
from ft_profiling.analysis.intervals import clamp
from ft_profiling.analysis.jobs import Launch
from ft_profiling.analysis.phases import Phase, Timeline
from ft_profiling.analysis.turns import Turn, line_up
from ft_profiling.analysis.verdict import Verdict
from ft_profiling.history import Attempt, NodeHistory
from ft_profiling.report import Cause


@dataclass(eq=False)
class Gap:
    """A cycle with the facts behind it. `turn` holds each node's part."""

    kind: str
    start: float
    end: float
    ended_by: str | None
    turn: Turn
    verdict: Verdict | None
    phases: list[Phase] = field(default_factory=list)
    missing: set[str] = field(default_factory=set)

    @property
    def cause(self) -> Cause | None:
        return self.verdict.cause if self.verdict else None


@dataclass
class Course:
    gaps: list[Gap]
    outcome: str
    end: float

    @property
    def start(self) -> float:
        return self.gaps[0].start

    @cached_property
    def unrecorded(self) -> set[NodeHistory]:
        """The nodes that went on after their records stop."""
        return {attempt.node for gap in self.gaps for attempt in went_on_unrecorded(gap.turn)}


def trace_job(launches: Sequence[Launch], job_steps: bool) -> Course:
    course = _trace_launch(
        launches[0], launches[0].started_at, job_steps, relaunched=len(launches) > 1
    )
    for launch in launches[1:]:
        start = max(launch.started_at, course.end)
        later = _trace_launch(launch, start, job_steps, relaunched=launch is not launches[-1])
        gaps = [*course.gaps[:-1], _requeue(course.gaps[-1], later.gaps[0]), *later.gaps[1:]]
        course = Course(gaps, later.outcome, later.end)
    return course


def _requeue(final: Gap, startup: Gap) -> Gap:
    return replace(
        startup,
        kind="restart",
        start=final.start,
        turn=replace(startup.turn, ended=final.turn.ended),
        verdict=final.verdict,
        phases=[*final.phases, Phase("rescheduling", final.end, startup.start), *startup.phases],
        missing=final.missing | startup.missing,
    )


def _trace_launch(launch: Launch, start: float, job_steps: bool, relaunched: bool) -> Course:
    """A launch that another followed always ends with a final cycle, for `_requeue` to extend."""
    *turns, last = line_up(launch.nodes)
    # A spare node may outlive the job.
    end = max(start, *([attempt.node.until for attempt in last.ended] or [launch.until]))
    verdicts: list[Verdict | None] = [None]
    verdicts += [judge(turn) or _unnoticed(turn) for turn in turns[1:]]
    ending = judge(last)
    outcome = _outcome(launch, last, ending)
    ending = ending or _silent_ending(launch, outcome, end, relaunched)
    if ending:
        turns.append(last)
        verdicts.append(ending)
    over = relaunched or (outcome != "running" and _all_ended(launch, last, outcome))
    gaps: list[Gap] = []
    for turn, verdict, upcoming in zip(turns, verdicts, [*verdicts[1:], None], strict=True):
        began = clamp(verdict.at, gaps[-1].end, end) if verdict else start
        gap = Gap("restart" if verdict else "startup", began, end, None, turn, verdict)
        if turn is last and over and (relaunched or outcome != "succeeded"):
            gap.kind = "final"
        _find_end(gap, upcoming, job_steps, over)
        _lay_out(gap, job_steps)
        gaps.append(gap)
    return Course(gaps, outcome, end)


def _all_ended(launch: Launch, last: Turn, outcome: str) -> bool:
    nodes = [attempt.node for attempt in last.ended] or launch.nodes
    return outcome != "unknown" or all(node.ended_at is not None for node in nodes)


def _unnoticed(turn: Turn) -> Verdict:
    """A restart with no record of a failure begins with the first event that shows it."""
    at = min(
        a.begun_at if a.rendezvous_started is None else a.rendezvous_started for a in turn.begun
    )
    return Verdict(Cause(type="unknown"), at, timed=False)


def _outcome(launch: Launch, last: Turn, ending: Verdict | None) -> str:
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


def _silent_ending(launch: Launch, outcome: str, end: float, relaunched: bool) -> Verdict | None:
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
    return Verdict(cause, end, timed=False)


def _find_end(gap: Gap, upcoming: Verdict | None, job_steps: bool, over: bool) -> None:
    limit = clamp(upcoming.at, gap.start, gap.end) if upcoming else gap.end
    resumed = _resumed_at(gap.turn, job_steps, failed=upcoming is not None)
    if resumed is not None and resumed <= limit:
        gap.end, gap.ended_by = max(gap.start, resumed), "step" if job_steps else "worker_start"
    elif upcoming:
        gap.end = limit
        gap.ended_by = "job_end" if upcoming.cause.type == "relaunch" else "failure"
    elif over:
        gap.ended_by = "job_end"


def _resumed_at(turn: Turn, job_steps: bool, failed: bool) -> float | None:
    if not turn.restarted:
        return None
    if not job_steps:
        return max(
            (a.start_completed for a in turn.begun if a.start_completed is not None), default=None
        )
    if failed and any(way.expected_to_step for a in turn.begun for way in a.unfinished):
        return None
    return max((step for a in turn.begun if (step := a.first_step) is not None), default=None)


def _lay_out(gap: Gap, job_steps: bool) -> None:
    timeline = Timeline(gap.start, gap.end)
    if gap.verdict:
        timeline.add_teardown(gap.turn, gap.verdict.timed)
    timeline.add_start(gap.turn.begun)
    if job_steps:
        timeline.add_initialization(gap.turn.begun)
    gap.phases, gap.missing = timeline.phases, timeline.missing
