"""How a job is doing now: whether it trains, hangs, has lost a node or restarts in vain."""

from bisect import bisect_right

from ft_profiling.analysis.job import JobAnalysis
from ft_profiling.analysis.time.cycles import Downtime
from ft_profiling.analysis.timeline.progress import lead_attempt
from ft_profiling.model.fleet import Health
from ft_profiling.model.history import NodeHistory, Steps

LOOP_FAILURES = 3
_LASTING_S = 600.0
_STEPS_APART = 1  # a rank that does not fail may get a step further than the one that does


def health_of(analysis: JobAnalysis) -> Health:
    report, last = analysis.report, analysis.downtimes[-1]
    if report.job.outcome != "running":
        return "lost" if _fell_silent(analysis) else "ended"
    if missing_nodes(analysis):
        return "lost"
    states = {node.state for node in report.nodes}
    if "stalled" in states:
        return "stalled"
    if last.ended_by is None and not only_hangs(last):
        return "starting" if last.kind == "startup" else "restarting"
    return "running"


def missing_nodes(analysis: JobAnalysis) -> list[NodeHistory]:
    """Return the silent nodes of the latest round. The job has gone on without earlier ones."""
    transition = analysis.downtimes[-1].transition
    attempts = transition.running if transition.restarted else transition.ended
    lost = {node.id for node in analysis.report.nodes if node.state == "lost"}
    return [it.node for it in attempts if it.node.id in lost and it.finished_at is None]


def _fell_silent(analysis: JobAnalysis) -> bool:
    """Say whether all its records stop, and neither an agent nor the scheduler tells of an end."""
    nodes, job = analysis.job.launches[-1].nodes, analysis.report.job
    states = {node.state for node in analysis.report.nodes}
    told = any(node.verdict or "liveness" in node.unobserved for node in nodes)
    last = max(nodes, key=lambda node: node.until)
    return job.outcome == "unknown" and "lost" in states and last.ended_at is None and not told


def failures_in_a_row(analysis: JobAnalysis) -> int:
    """Count the latest failures between and after which the job got no further."""
    job = analysis.report.job
    count, furthest, longest = 0, None, 0.0
    for downtime in analysis.downtimes:
        if downtime.cause and downtime.cause.is_failure and not only_hangs(downtime):
            count += 1
        following = downtime.following
        ran_s = (following.start if following else job.started_at + job.wall_s) - downtime.end
        advanced, furthest = _progress(downtime, furthest, ran_s)
        # After a long rollback it takes long to get further, but it outlasts the failed attempts.
        if advanced or (following is None and ran_s > max(_LASTING_S, 2 * longest)):
            count, longest = 0, 0.0
        else:
            longest = max(longest, ran_s)
    return count


def only_hangs(downtime: Downtime) -> bool:
    """Say whether it is a pause to which no launcher has reacted, and which may yet pass."""
    unnoticed = downtime.diagnosis is not None and downtime.diagnosis.unnoticed
    return unnoticed and not downtime.transition.restarted


def _progress(downtime: Downtime, furthest: int | None, ran_s: float) -> tuple[bool, int | None]:
    """Return whether the training after a cycle broke new ground, and the furthest step so far."""
    attempts = downtime.transition.running
    lead = lead_attempt(attempts)
    if lead is None or lead.steps is None:
        return furthest is None and ran_s > _LASTING_S, furthest
    # Steps without numbers count from the attempt's start, and so from its latest checkpoint.
    saves = [save.end for attempt in attempts for save in attempt.saves if save.completed]
    if saves and not lead.steps.numbered:
        return True, _steps_since(max(saves), lead.steps)
    step = lead.steps.numbers[-1]
    if furthest is None or step > furthest + _STEPS_APART:
        return True, step
    return False, furthest


def _steps_since(moment: float, steps: Steps) -> int:
    before = bisect_right(steps.times, moment)
    return steps.numbers[-1] - (steps.numbers[before - 1] if before else 0)
