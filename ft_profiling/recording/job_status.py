"""What a running agent needs to know of its job: small enough to come back from the sidecar."""

from dataclasses import replace
from typing import NamedTuple

from ft_profiling.analysis.job import JobAnalysis
from ft_profiling.analysis.node_cycles import Requeue
from ft_profiling.analysis.recurrence import failures_in_a_row
from ft_profiling.analysis.thresholds import CLOCKS_DIFFER_S
from ft_profiling.analysis.time.rounds import Round
from ft_profiling.model.history import NodeHistory
from ft_profiling.model.news import News
from ft_profiling.model.report import Report, Slowdown
from ft_profiling.render import log_lines, text
from ft_profiling.render.news import news_of

_PARTIAL = (
    "This is only what this node saw of this launch: the job's other journals could not be read "
    "in time. `ft-profile report` on the profile folder has the whole job."
)


class JobStatus(NamedTuple):
    report: Report  # without its nodes and cycles
    failures_in_a_row: int
    requeue: Requeue | None  # that led to this launch
    came_later: bool  # the job had trained before this node came
    slow_now: list[Slowdown]  # the stragglers of the present attempt, and a drop in pace
    summary: str  # once the node has ended
    verdict: str | None  # one line, for below the launcher's own account of a failure
    news: News | None  # None of a node that never got into a launch that others train in


def _led_to(summary: Round, own: NodeHistory) -> bool:
    ends = (end for name, _, end in summary.phases if name == "rescheduling")
    return any(abs(end - own.started_at) < CLOCKS_DIFFER_S for end in ends)


def status_of(
    analysis: JobAnalysis, own: NodeHistory, first_round: int | None, partial: bool = False
) -> JobStatus:
    """It is `partial` if the job may have nodes or earlier launches that were not read."""
    report, rounds, ended = analysis.overview, analysis.rounds, own.ended_at is not None
    own_rounds = (r for r in reversed(rounds) if not r.of_a_replica or _led_to(r, own))
    requeues = (Requeue.among(r.start, r.phases, r.cause) for r in own_rounds)
    requeue = next(filter(None, requeues), None)
    run = analysis.breakdown.run_after.get(rounds[-1])
    late = [lag.slowdown.ranks for lag in run.training.lags] if run else []
    slow_now = [
        found
        for found in report.slowdowns
        if (found.kind == "straggler" and found.ranks in late)
        or (found.kind == "pace" and (found.started_at or 0.0) >= own.started_at)
    ]
    nodes = analysis.job.launches[-1].nodes
    told = replace(report, warnings=[_PARTIAL] * partial + report.warnings)
    ranked = {node.source for node in nodes if node.group_rank is not None}
    return JobStatus(
        replace(report, nodes=[], cycles=[]),
        failures_in_a_row(rounds, analysis.breakdown.run_after),
        requeue,
        len(analysis.job.launches) > 1
        or bool(requeue)
        or (first_round or 0) > (rounds[0].cycle.round or 0),
        slow_now,
        text.render(told) if ended else "",
        log_lines.verdict(report) if ended else None,
        None if ranked and own.source not in ranked else news_of(analysis, own),
    )
