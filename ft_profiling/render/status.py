"""The live job at a glance."""

from collections import Counter
from collections.abc import Iterator

from ft_profiling.analysis.blame.hang_detection import open_stalls
from ft_profiling.analysis.blame.stall_suspects import suspects_of
from ft_profiling.analysis.job import JobAnalysis
from ft_profiling.model.quantities import duration
from ft_profiling.model.report import Node
from ft_profiling.render.answer import cost_in_words, hangs_now
from ft_profiling.render.figures import goodput_of
from ft_profiling.render.losses import with_its_cost
from ft_profiling.render.ranks import rank_table
from ft_profiling.render.stalls import rank_states_in_words, suspect_in_words
from ft_profiling.render.words import cause_in_words, plain

_MOST_NODES = 30
_MOST_SLOWDOWNS = 3


def render(analysis: JobAnalysis, now: float) -> str:
    report, job = analysis.overview, analysis.overview.job
    if job.outcome == "running":
        now = job.started_at + job.wall_s  # the job's own clock, which no step of ours moves
    states = Counter(node.state for node in report.nodes)
    starts = job.outcome == "running" and set(states) <= {"starting", "standby"}
    outcome = "hanging" if hangs_now(report) else "starting" if starts else job.outcome
    lines = [
        f"Job {plain(job.id)}: {outcome}; {cost_in_words(report)}"
        + (f", goodput {goodput_of(report)}" if report.goodput else ""),
        "Nodes: " + ", ".join(f"{count:,} {state}" for state, count in states.most_common()),
    ]
    if cause := report.cycles[-1].cause:
        lines.append(f"Latest cause: {cause_in_words(cause)}")
    if job.outcome == "running":
        lines += _stall(analysis, now)
    lines += [with_its_cost(slowdown, job) for slowdown in report.slowdowns[:_MOST_SLOWDOWNS]]
    nodes = sorted(report.nodes, key=lambda node: (states[node.state], node.step or 0, node.id))
    width = max(4, *(len(plain(node.id)) for node in nodes[:_MOST_NODES]))
    lines += ["", f"{'node':<{width}}  {'state':<10}  {'step':>9}  since last step"]
    lines += [_row(node, width, now) for node in nodes[:_MOST_NODES]]
    if len(nodes) > _MOST_NODES:
        lines.append(f"... and {len(nodes) - _MOST_NODES:,} more, no further behind")
    return "\n".join([*lines, *rank_table(analysis)])


def _stall(analysis: JobAnalysis, now: float) -> Iterator[str]:
    """Yield the suspect and where each group of ranks stands, while a stall lasts."""
    last = analysis.downtimes[-1]
    hung = last.diagnosis is not None and last.diagnosis.unnoticed
    attempts = last.transition.ended if hung else last.transition.running
    stalls = open_stalls([attempt for attempt in attempts if not attempt.stops])
    if not stalls or not (hung or any(stall.reported for _, stall in stalls)):
        return
    suspects, since = suspects_of(stalls), min(stall.since for _, stall in stalls)
    yield f"No step for {duration(now - since)}. {suspect_in_words(suspects)}"
    yield from rank_states_in_words(
        [state for _, stall in stalls for state in stall.ranks], suspects, 0
    )


def _row(node: Node, width: int, now: float) -> str:
    idle = None if node.last_step_at is None else max(0.0, now - node.last_step_at)
    step = "-" if node.step is None else node.step
    return f"{plain(node.id):<{width}}  {node.state:<10}  {step:>9}  {duration(idle)}"
