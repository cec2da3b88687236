"""The time of a step over the job, and who keeps whom waiting."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from ft_profiling.analysis.job import JobAnalysis
from ft_profiling.analysis.slow.periods import Period, mean_share, periods_of
from ft_profiling.analysis.timeline import pace
from ft_profiling.analysis.timeline.replicas import of_one_group
from ft_profiling.model.report import Job
from ft_profiling.render.figures import time_of_day

_COLUMNS = 120
_MOST_RANKS = 16


class Cell(NamedTuple):
    left: float  # of the chart's width
    width: float
    at: str
    value: float


class LateRank(NamedTuple):
    rank: int
    seconds: float
    cells: list[Cell] | None  # with the share of a step by which it was late; None if not shown


def step_times(analysis: JobAnalysis) -> list[Cell]:
    job, columns = analysis.report.job, defaultdict(list)
    for progress in (run.progress for run in analysis.breakdown.runs):
        for (start, end, _), time in zip(progress.intervals, progress.step_times, strict=True):
            for column in range(_column(job, start), _column(job, end) + 1):
                columns[column].append(time)
    if len(columns) < 2 or not job.step_s:
        return []
    return [_cell(job, at, 1, pace.quantile(own, 0.5)) for at, own in sorted(columns.items())]


def late_ranks(analysis: JobAnalysis) -> list[LateRank]:
    both = zip(analysis.downtimes, analysis.rounds, strict=True)
    runs = [
        periods_of(of_one_group(downtime.transition.running))
        for downtime, summary in both
        if summary.training
    ]
    runs = [periods for periods in runs if periods and len(periods[0].ranks) > 1]
    runs = [periods for periods in runs if not any(period.peers_unseen for period in periods)]
    late_s: dict[int, float] = defaultdict(float)
    for periods in runs:
        seconds = sum(period.seconds for period in periods)
        for index, rank in enumerate(periods[0].ranks):
            lateness = (max(0, period.lateness(index)) for period in periods)
            late_s[rank] += seconds * mean_share(periods, lateness)
    job, shown = analysis.report.job, sorted(late_s, key=lambda rank: -late_s[rank])[:_MOST_RANKS]
    return [
        LateRank(rank, seconds, list(_late_cells(job, runs, rank)) if rank in shown else None)
        for rank, seconds in sorted(late_s.items())
    ]


def _late_cells(job: Job, runs: Sequence[Sequence[Period]], rank: int) -> Iterator[Cell]:
    for periods in (run for run in runs if rank in run[0].ranks):
        index = periods[0].ranks.index(rank)
        for column, group in groupby(periods, key=lambda period: _column(job, period.start)):
            joined = list(group)
            share = max(0.0, mean_share(joined, (period.lateness(index) for period in joined)))
            yield _cell(job, column, max(1, _column(job, joined[-1].end) - column), share)


def _column(job: Job, moment: float) -> int:
    return max(0, min(_COLUMNS - 1, int(_COLUMNS * (moment - job.started_at) / (job.wall_s or 1))))


def _cell(job: Job, column: int, width: int, value: float) -> Cell:
    at = time_of_day(job.started_at + job.wall_s * column / _COLUMNS, job)
    return Cell(column / _COLUMNS, width / _COLUMNS, at, value)
