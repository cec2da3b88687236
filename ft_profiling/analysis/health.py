"""How a job is doing now: whether it trains, hangs, has lost a node or restarts in vain."""

from ft_profiling.analysis import thresholds
from ft_profiling.analysis.job import JobAnalysis
from ft_profiling.analysis.time.runs import TrainingRun
from ft_profiling.model.fleet import Health
from ft_profiling.model.history import NodeHistory


def health_of(analysis: JobAnalysis) -> Health:
    report, last = analysis.overview, analysis.rounds[-1]
    if report.job.outcome != "running":
        return "lost" if _fell_silent(analysis) else "ended"
    if missing_nodes(analysis):
        return "lost"
    states = {node.state for node in report.nodes}
    if "stalled" in states:
        return "stalled"
    if last.cycle.ended_by is None and not last.only_hangs:
        return "starting" if last.cycle.kind == "startup" else "restarting"
    return "running"


def missing_nodes(analysis: JobAnalysis) -> list[NodeHistory]:
    """Return the silent nodes of the latest round. The job has gone on without earlier ones."""
    transition = analysis.downtimes[-1].transition
    attempts = transition.running if transition.restarted else transition.ended
    lost = {node.id for node in analysis.overview.nodes if node.state == "lost"}
    return [it.node for it in attempts if it.node.id in lost and it.finished_at is None]


def _fell_silent(analysis: JobAnalysis) -> bool:
    """Say whether all its records stop, and neither an agent nor the scheduler tells of an end."""
    nodes, job = analysis.job.launches[-1].nodes, analysis.overview.job
    states = {node.state for node in analysis.overview.nodes}
    told = any(node.verdict or "liveness" in node.unobserved for node in nodes)
    last = max(nodes, key=lambda node: node.until)
    return job.outcome == "unknown" and "lost" in states and last.ended_at is None and not told


def failures_in_a_row(analysis: JobAnalysis) -> int:
    """Count the latest failures between and after which the job got no further."""
    count, furthest, longest = 0, None, 0.0
    for summary in analysis.rounds:
        count += summary.failed and not summary.only_hangs
        ran_s = summary.until - summary.end
        advanced, furthest = _progress(analysis.breakdown.run_after.get(summary), furthest, ran_s)
        # After a long rollback it takes long to get further, but it outlasts the failed attempts.
        outlasts = ran_s > max(thresholds.LASTING_ATTEMPT_S, 2 * longest)
        if advanced or (outlasts and summary is analysis.rounds[-1]):
            count, longest = 0, 0.0
        else:
            longest = max(longest, ran_s)
    return count


def _progress(
    run: TrainingRun | None, furthest: int | None, ran_s: float
) -> tuple[bool, int | None]:
    """Return whether the training after a cycle broke new ground, and the furthest step so far."""
    if run is None:
        return furthest is None and ran_s > thresholds.LASTING_ATTEMPT_S, furthest
    step, saved_at = run.progress.last, run.training.checkpoints.last_saved_at
    # Steps without numbers count from the attempt's start, and so from its latest checkpoint.
    if saved_at is not None and not run.training.numbered:
        return True, step - run.progress.step_at(saved_at)
    if furthest is None or step > furthest + thresholds.RANKS_APART_STEPS:
        return True, step
    return False, furthest
