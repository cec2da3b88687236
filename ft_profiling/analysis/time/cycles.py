"""A job's cycles: where each begins and ends, and what fills it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise, zip_longest

from ft_profiling.analysis.blame.diagnosis import Diagnosis, diagnose, end_cause
from ft_profiling.analysis.timeline.initialization import CriticalPath
from ft_profiling.analysis.timeline.intervals import clamp
from ft_profiling.analysis.timeline.jobs import Launch
from ft_profiling.analysis.timeline.phases import Phase, PhaseLayout
from ft_profiling.analysis.timeline.replicas import match_replicas
from ft_profiling.analysis.timeline.transitions import Transition, match_attempts
from ft_profiling.model.history import Attempt, NodeHistory
from ft_profiling.model.report import Cause
from ft_profiling.model.vocabulary import CycleEnd, CycleKind, Outcome, PhaseName

_NOTICED_WITHIN_S = 24 * 3600.0  # a job that waits longer for a launch by hand was put aside


@dataclass(eq=False)
class Downtime:
    """A stretch in which the job does not train: a report's cycle, with the facts behind it.

    In that of a replica the others do train, and it may last beyond the start of the next.
    """

    kind: CycleKind
    start: float
    end: float
    transition: Transition
    diagnosis: Diagnosis | None
    ended_by: CycleEnd | None = None
    phases: list[Phase] = field(default_factory=list)
    missing: set[str] = field(default_factory=set)  # events that should have been recorded
    following: "Downtime | None" = field(default=None, repr=False)
    until: float = 0.0  # the start of that one, or the job's end
    launch: int = 0  # in which it ends, as an index
    parked_s: float = 0.0  # of its rescheduling

    @property
    def cause(self) -> Cause | None:
        return self.diagnosis.cause if self.diagnosis else None

    @property
    def trains_from(self) -> float:
        return self.start if self.transition.replica else self.end

    @cached_property
    def critical_path(self) -> CriticalPath | None:
        phase = next((phase for phase in self.phases if phase.name == "initialization"), None)
        if phase is None:
            return None
        begun = self.transition.begun
        unfinished = [way for attempt in begun for way in attempt.unfinished]
        finished = [attempt.slowest for attempt in begun if attempt.slowest]
        if self.ended_by != "step" and unfinished:
            culprit = self.following.cause.rank if self.following and self.following.cause else None
            slowest = max(unfinished, key=lambda way: (way.rank == culprit, bool(way.path)))
            return CriticalPath(slowest, unfinished, phase)
        last = max(finished, key=lambda way: way.first_step or 0.0, default=None)
        return CriticalPath(last, finished, phase) if last else None

    def time_in(self, phase: PhaseName) -> float:
        return sum(end - start for name, start, end in self.phases if name == phase)


@dataclass
class JobTimeline:
    """A job's downtimes in order, and how the job ended."""

    downtimes: list[Downtime]
    outcome: Outcome
    end: float


def build_timeline(
    launches: Sequence[Launch], job_steps: bool, running: Collection[str] = (), since: float = 0.0
) -> JobTimeline:
    """Find the job's downtimes. `job_steps` says whether any training step was seen in the job.

    Those that are summed up are left out. The last of them ended at `since`, and `running` has the
    sources of the nodes that then trained.
    """
    begun = (n for n, own in enumerate(launches) if any(x.source in running for x in own.nodes))
    first = next(begun, 0)
    timeline = JobTimeline([], "unknown", since if running else launches[0].started_at)
    for index, launch in enumerate(launches[first:], first):
        # The time up to a failure is no wait for the scheduler, however little is known of it.
        start = max(launch.started_at, timeline.end) if launch.start_seen else timeline.end
        before = [node for own in launches[max(0, index - 3) : index] for node in own.nodes]
        if launch.of_replicas:
            transitions = match_replicas(launch.nodes)
        else:
            transitions = match_attempts(launch.nodes, running)
        for transition in transitions:
            transition.predecessors = before
        later = _launch_timeline(launch, transitions, start, job_steps, launch is not launches[-1])
        for downtime in later.downtimes:
            downtime.launch, downtime.until = index, later.end
        if earlier := timeline.downtimes:
            later.downtimes[:1] = [*earlier[:-1], _requeue(earlier[-1], later.downtimes[0], launch)]
        timeline = later
    for downtime, following in pairwise(timeline.downtimes):
        downtime.following, downtime.until = following, following.start
    return timeline


def _requeue(final: Downtime, startup: Downtime, launch: Launch) -> Downtime:
    return replace(
        startup,
        kind="restart",
        start=final.start,
        transition=replace(startup.transition, ended=final.transition.ended),
        diagnosis=final.diagnosis,
        phases=[*final.phases, Phase("rescheduling", final.end, startup.start), *startup.phases],
        missing=final.missing | startup.missing,
        parked_s=_parked(final, startup.start - final.end) if launch.by_hand else 0.0,
    )


def _parked(final: Downtime, wait: float) -> float:
    ending = end_cause(final.diagnosis, "interrupted")
    by_ctrl_c = ending is not None and (ending.type, ending.signal) == ("interrupted", "SIGINT")
    return max(0.0, wait - (0.0 if by_ctrl_c else _NOTICED_WITHIN_S))


def _launch_timeline(
    launch: Launch, transitions: list[Transition], start: float, job_steps: bool, relaunched: bool
) -> JobTimeline:
    """Find one launch's downtimes. If it was relaunched, the last is final, for `_requeue`."""
    *restarts, last = transitions
    # Only the nodes of the last round count: the job went on without the others.
    nodes = [attempt.node for attempt in last.ended] or launch.nodes
    end = max(start, *(node.until for node in nodes))
    downtimes = []
    if not any(node.folded for node in launch.nodes):
        started = end if launch.start_seen else start
        downtimes.append(Downtime("startup", start, started, restarts.pop(0), None))
    downtimes += [
        Downtime("restart", start, end, it, diagnose(it) or _unnoticed(it)) for it in restarts
    ]
    ending = diagnose(last)
    outcome = _outcome(nodes, last, ending)
    all_ended = outcome != "unknown" or all(node.ended_at is not None for node in nodes)
    over = relaunched or (outcome != "running" and all_ended)
    if ending := ending or _silent_ending(launch, outcome, end, relaunched):
        records_stop = ending.unnoticed and outcome == "unknown"
        told_to_end = outcome != "succeeded" and _all_were_interrupted(last)
        final = records_stop or told_to_end or (over and (relaunched or outcome != "succeeded"))
        downtimes.append(Downtime("final" if final else "restart", start, end, last, ending))
    for downtime, following in zip_longest(downtimes, downtimes[1:]):
        if downtime.diagnosis:
            downtime.start = clamp(downtime.diagnosis.at, start, end)
        _find_end(downtime, following.diagnosis if following else None, job_steps, over)
        _lay_out(downtime, job_steps)
        start = downtime.end
    timeline = JobTimeline([], outcome, end)
    for downtime, following in zip_longest(downtimes, downtimes[1:]):
        ended_by: CycleEnd | None = "failure" if following else "job_end" if over else None
        within = _of_replicas(downtime, following.start if following else end, ended_by)
        timeline.downtimes += [downtime, *within]
    return timeline


def _of_replicas(whole: Downtime, until: float, ended_by: CycleEnd | None) -> list[Downtime]:
    """The restarts of single replicas in the training after a downtime, which lasted `until`."""
    found = []
    for transition in whole.transition.within:
        diagnosis = diagnose(transition) or _vanished(transition.ended)
        start = clamp(diagnosis.at, whole.end, until)
        found.append(Downtime("restart", start, until, transition, diagnosis, ended_by))
    failed_at = {it.transition.ended[0]: it.start for it in found}
    for downtime in found:
        begun = downtime.transition.begun
        if (back_at := _resumed_at(downtime.transition, True, failed=False)) is not None:
            downtime.end, downtime.ended_by = clamp(back_at, downtime.start, until), "step"
        elif begun and begun[0] in failed_at:
            downtime.end, downtime.ended_by = max(downtime.start, failed_at[begun[0]]), "failure"
        _lay_out(downtime, job_steps=True)
    return sorted(found, key=lambda downtime: downtime.start)


def _vanished(attempts: list[Attempt]) -> Diagnosis:
    node = min((attempt.node for attempt in attempts), key=lambda node: node.until)
    if node.alive or node.ended_at is not None:
        return Diagnosis(Cause(type="unknown"), attempts[0].last_step or node.until, timed=False)
    message = "Its replica group fell silent and left no end record."
    return Diagnosis(Cause(type="node_lost", node=node.id, message=message), node.until, False)


def _unnoticed(transition: Transition) -> Diagnosis:
    """Diagnose a restart with no record of a failure: it begins with its first event."""
    begun = transition.begun
    at = min(a.begun_at if a.rendezvous_started is None else a.rendezvous_started for a in begun)
    if all(attempt.in_process for attempt in begun):
        return Diagnosis(Cause(type="rollback", certain=True), at, timed=False)
    return Diagnosis(Cause(type="unknown"), at, timed=False)


def _outcome(nodes: list[NodeHistory], last: Transition, ending: Diagnosis | None) -> Outcome:
    if any(node.alive for node in nodes):
        return "running"
    outcomes = {_node_outcome(attempt) for attempt in last.ended} or {n.outcome for n in nodes}
    if "interrupted" in outcomes and ending and (ending.end or ending.cause).type == "interrupted":
        return "interrupted"
    for outcome in ("failed", "interrupted"):
        if outcome in outcomes:
            return outcome
    ended = any(node.outcome == "succeeded" for node in nodes)
    return "succeeded" if outcomes == {"succeeded"} and ended else "unknown"


def _node_outcome(attempt: Attempt) -> Outcome | None:
    """A scheduler's SIGKILL, after its SIGTERM, leaves no time for an end record."""
    if attempt.node.outcome is None and _was_interrupted(attempt):
        return "interrupted"
    return attempt.node.outcome or (None if attempt.finished_at is None else "succeeded")


def _was_interrupted(attempt: Attempt) -> bool:
    return any(failure.type == "interrupted" for failure in attempt.failures)


def _all_were_interrupted(last: Transition) -> bool:
    """No restart is then to be expected, even while the workers are still leaving."""
    return bool(last.ended) and not last.begun and all(map(_was_interrupted, last.ended))


def _silent_ending(
    launch: Launch, outcome: Outcome, end: float, relaunched: bool
) -> Diagnosis | None:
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
        downtime.end = max(downtime.start, resumed)
        downtime.ended_by = "step" if job_steps else "worker_start"
    elif upcoming:
        downtime.end = limit
        downtime.ended_by = "job_end" if upcoming.cause.type == "relaunch" else "failure"
    elif over:
        downtime.ended_by = "job_end"


def _resumed_at(transition: Transition, job_steps: bool, failed: bool) -> float | None:
    begun = transition.begun if transition.restarted else []
    if job_steps and failed and any(init.expected_to_step for a in begun for init in a.unfinished):
        return None
    moments = (attempt.first_step if job_steps else attempt.running_since for attempt in begun)
    return max((at for at in moments if at is not None), default=None)


def _lay_out(downtime: Downtime, job_steps: bool) -> None:
    layout = PhaseLayout(downtime.start, downtime.end)
    if downtime.diagnosis:
        layout.add_teardown(downtime.transition, downtime.diagnosis.timed)
    if downtime.transition.replica:
        layout.add_relaunch(downtime.transition)
    layout.add_start(downtime.transition.begun)
    if job_steps:
        layout.add_initialization(downtime.transition.begun)
    downtime.phases, downtime.missing = layout.phases, layout.missing
