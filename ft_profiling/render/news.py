"""A job's news, put into words."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate

from ft_profiling.analysis.fleet.digest import stall_in_words
from ft_profiling.analysis.health import logged_stalls
from ft_profiling.analysis.job import JobAnalysis
from ft_profiling.model.history import NodeHistory
from ft_profiling.model.news import News, Setback, StallNews
from ft_profiling.render.answer import cost_in_words, next_step
from ft_profiling.render.causes import with_message
from ft_profiling.render.words import plain

_MOST_LIVE_SETBACKS = 100


def news_of(analysis: JobAnalysis, leader: NodeHistory | None = None) -> News:
    """A `leader` tells as the job goes, so it needs only the latest setbacks."""
    report, job = analysis.overview, analysis.overview.job
    stalls = logged_stalls(analysis) if job.outcome == "running" else []
    since = min((stall.since for _, stall in stalls), default=None)
    # After its last failure a job still runs for a moment, as if it were to restart.
    made = sum(summary.is_a_restart and summary.restarted for summary in analysis.rounds)
    so_far = (
        replace(report, job=replace(job, restarts=made)) if job.outcome == "running" else report
    )
    return News(
        job=job,
        goodput=report.goodput.ratio if report.goodput else None,
        setbacks=list(_setbacks(analysis, _MOST_LIVE_SETBACKS if leader else 0)),
        stall=None if since is None else StallNews(since, plain(stall_in_words(analysis))),
        end_cause=with_message(job.end_cause) if job.end_cause else None,
        lost=cost_in_words(so_far),
        next_step=f"Next: {next_step(job.verdict)}",
        led_since=_led_since(analysis, leader) if leader else 0.0,
    )


def _setbacks(analysis: JobAnalysis, most: int) -> Iterator[Setback]:
    """All of them if `most` is 0."""
    cycles, over = analysis.overview.cycles, analysis.overview.job.outcome != "running"
    restarts = accumulate(summary.is_a_restart for summary in analysis.rounds)
    for cycle, count in list(zip(cycles, restarts, strict=True))[-most:]:
        if (cause := cycle.cause) and (cycle.ended_by or over):
            start, end = cycle.started_at, cycle.started_at + cycle.length_s
            words = with_message(cause)
            yield Setback(start, end, cause.step, words, cause.is_failure, int(count))


def _led_since(analysis: JobAnalysis, leader: NodeHistory) -> float:
    ends = (node.ended_at for node in analysis.job.nodes if not node.group_rank)
    return max((at for at in ends if at is not None and at <= leader.started_at), default=0.0)
