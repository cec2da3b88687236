"""How a job is doing now: whether it trains, hangs, has lost a node or restarts in vain."""

from collections.abc import Sequence

from ft_profiling.analysis.blame.hang_detection import open_stalls
from ft_profiling.analysis.job import JobAnalysis
from ft_profiling.model.fleet import Health
from ft_profiling.model.history import Attempt, NodeHistory, Stall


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


def logged_stalls(analysis: JobAnalysis) -> Sequence[tuple[Attempt, Stall]]:
    """Return the stalls that go on now, if a node has logged one of them."""
    transition = analysis.downtimes[-1].transition
    attempts = transition.latest
    stalls = open_stalls([attempt for attempt in attempts if not attempt.stops])
    return stalls if any(stall.reported for _, stall in stalls) else []


def missing_nodes(analysis: JobAnalysis) -> list[NodeHistory]:
    """Return the silent nodes of the latest round. The job has gone on without earlier ones."""
    transition = analysis.downtimes[-1].transition
    attempts = transition.latest
    lost = {node.id for node in analysis.overview.nodes if node.state == "lost"}
    return [it.node for it in attempts if it.node.id in lost and it.finished_at is None]


def _fell_silent(analysis: JobAnalysis) -> bool:
    """Say whether all its records stop, and neither an agent nor the scheduler tells of an end."""
    nodes, job = analysis.job.launches[-1].nodes, analysis.overview.job
    states = {node.state for node in analysis.overview.nodes}
    told = any(node.verdict or "liveness" in node.unobserved for node in nodes)
    last = max(nodes, key=lambda node: node.until)
    return job.outcome == "unknown" and "lost" in states and last.ended_at is None and not told
