"""The time of a step over the job, and who keeps whom waiting."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

from markupsafe import Markup

from ft_profiling.analysis.job import JobAnalysis
from ft_profiling.analysis.slow.periods import Period, mean_share, periods_of
from ft_profiling.analysis.timeline import pace
from ft_profiling.analysis.timeline.replicas import of_one_group
from ft_profiling.model.quantities import counted, duration
from ft_profiling.model.report import Job
from ft_profiling.render.html.markup import Content, aside, section, tag
from ft_profiling.render.words import into_the_job

_COLUMNS = 120
_MOST_RANKS = 16
_FULL_COLOUR = 0.3  # of a step


def steps(analysis: JobAnalysis) -> Markup | None:
    charts = [it for it in (_step_times(analysis), _lateness(analysis)) if it]
    return section("steps", "Steps", tag("div", charts, class_="card")) if charts else None


def _step_times(analysis: JobAnalysis) -> Content:
    job, columns = analysis.report.job, defaultdict(list)
    for progress in (run.progress for run in analysis.breakdown.runs):
        for (start, end, _), time in zip(progress.intervals, progress.step_times, strict=True):
            for column in range(_column(job, start), _column(job, end) + 1):
                columns[column].append(time)
    medians = {column: pace.quantile(times, 0.5) for column, times in sorted(columns.items())}
    if len(medians) < 2 or not job.step_s:
        return None
    top = min(max(medians.values()), 4 * job.step_s)  # or one stall would flatten all else
    bars = [
        _cell(
            column,
            1,
            f"height:{min(1.0, step / (top or 1.0)):.1%}",
            f"{into_the_job(column * job.wall_s / _COLUMNS)}: {_step_in_words(step)}",
        )
        for column, step in medians.items()
    ]
    said = f"The median step takes {_step_in_words(job.step_s)}."
    return [
        tag("h3", "Time of a step"),
        _row(f"0 to {_step_in_words(top)}", bars, "step-times", said),
        _axis(job),
        aside(said, " Saves are left out, and a longer step is cut off at the top."),
    ]


def _lateness(analysis: JobAnalysis) -> Content:
    both = zip(analysis.downtimes, analysis.rounds, strict=True)
    runs = [
        periods_of(of_one_group(downtime.transition.running))
        for downtime, summary in both
        if summary.training
    ]
    runs = [periods for periods in runs if periods and len(periods[0].ranks) > 1]
    runs = [periods for periods in runs if not any(it.peers_unseen for it in periods)]
    late_s: dict[int, float] = defaultdict(float)
    for periods in runs:
        seconds = sum(it.seconds for it in periods)
        for index, rank in enumerate(periods[0].ranks):
            late_s[rank] += seconds * mean_share(
                periods, (max(0, it.lateness(index)) for it in periods)
            )
    if not late_s:
        return None
    shown = sorted(sorted(late_s, key=lambda rank: -late_s[rank])[:_MOST_RANKS])
    job, others = analysis.report.job, len(late_s) - len(shown)
    rows = (
        _row(
            f"rank {rank}",
            _late_cells(job, runs, rank),
            "lateness",
            f"Late by {duration(late_s[rank])} in all.",
        )
        for rank in shown
    )
    return [
        tag("h3", "Who keeps the others waiting"),
        rows,
        _axis(job),
        aside(
            "The stronger the colour, the later a rank comes after the median one, up to "
            f"{_FULL_COLOUR:.0%} of a step. Pale ranks wait for it.",
            f" {counted(others, 'rank')} that are less late are not shown." if others else None,
        ),
    ]


def _late_cells(job: Job, runs: Sequence[Sequence[Period]], rank: int) -> list[Markup]:
    cells = []
    for periods in (it for it in runs if rank in it[0].ranks):
        index = periods[0].ranks.index(rank)
        for column, group in groupby(periods, key=lambda it: _column(job, it.start)):
            joined = list(group)
            share = max(0.0, mean_share(joined, (it.lateness(index) for it in joined)))
            title = (
                f"{into_the_job(joined[0].start - job.started_at)}: late by {share:.0%} of a step"
            )
            width = max(1, _column(job, joined[-1].end) - column)
            cells.append(
                _cell(column, width, f"--late:{min(1.0, share / _FULL_COLOUR):.0%}", title)
            )
    return cells


def _column(job: Job, moment: float) -> int:
    return max(0, min(_COLUMNS - 1, int(_COLUMNS * (moment - job.started_at) / (job.wall_s or 1))))


def _cell(column: int, width: int, style: str, title: str) -> Markup:
    place = f"left:{column / _COLUMNS:.3%};width:calc({width / _COLUMNS:.3%} + 0.5px)"
    return tag("span", style=f"{place};{style}", title=title)


def _row(name: str, cells: Content, kind: str, said: str) -> Markup:
    chart = tag("div", cells, class_=kind, role="img", aria_label=said)
    return tag("div", tag("span", name), chart, class_="steps-row")


def _axis(job: Job) -> Markup:
    ends = (tag("span", into_the_job(at)) for at in (0, job.wall_s / 2, job.wall_s))
    return tag("div", tag("span"), tag("div", ends, class_="ends"), class_="steps-row")


def _step_in_words(seconds: float) -> str:
    return f"{1000 * seconds:.3g} ms" if seconds < 0.9995 else duration(seconds)
