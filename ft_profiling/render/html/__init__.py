"""The report as one page that needs no network."""

from collections.abc import Iterator

from ft_profiling.analysis.health import health_of
from ft_profiling.analysis.job import JobAnalysis
from ft_profiling.render import figures
from ft_profiling.render.answer import hangs_now
from ft_profiling.render.html import shares, steps, sums
from ft_profiling.render.html.cycles import entries_of
from ft_profiling.render.html.labels import MEANINGS, zones
from ft_profiling.render.html.lead import lead_of
from ft_profiling.render.html.nodes import most_failing
from ft_profiling.render.html.pages import page
from ft_profiling.render.html.timeline import timeline_data

_STYLES = ("page.css", "answer.css", "report.css", "charts.css")
_SCRIPTS = ("page.js", "times.js", "timeline.js", "zoom.js", "cycles.js", "address.js")
_STATES = {"unknown": "outcome unknown", "lost": "node lost"}


def stream(analysis: JobAnalysis) -> Iterator[str]:
    report, job = analysis.report, analysis.report.job
    entries = entries_of(analysis)
    failing = most_failing(report, entries)
    yield page(
        "report.html",
        _STYLES,
        _SCRIPTS,
        **lead_of(report),
        state=_state(analysis),
        zones=zones(job.started_at, job.started_at + job.wall_s),
        figures=figures,
        meanings=MEANINGS,
        entries=entries,
        timeline=timeline_data(analysis, entries, failing),
        breakdowns=shares.breakdowns(report),
        sum_of_the_loss=sums.of_the_job(report),
        step_times=steps.step_times(analysis),
        late_ranks=steps.late_ranks(analysis),
        failing=failing,
    )


def _state(analysis: JobAnalysis) -> str:
    if hangs_now(analysis.report):
        return "hanging"
    outcome = analysis.report.job.outcome
    state = health_of(analysis) if outcome == "running" else outcome
    return _STATES.get(state, state)
