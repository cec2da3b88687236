"""The list of cycles. Each opens into its phases, its error and its traceback."""

from collections.abc import Iterator, Mapping

from markupsafe import Markup

from ft_profiling.analysis.job import JobAnalysis
from ft_profiling.model.quantities import duration
from ft_profiling.model.report import Cause, Cycle
from ft_profiling.render.causes import reasons
from ft_profiling.render.html import hangs, initialization, resources, shares, sums
from ft_profiling.render.html.labels import cycle_name, sentence
from ft_profiling.render.html.listings import culprit
from ft_profiling.render.html.markup import Content, aside, preformatted, section, tag
from ft_profiling.render.words import into_the_job, remarks

_MOST_PARTS = 10
_COLUMNS = ("Cycle", "At", "Took", "Lost", "Phases", "Cause")
_ENDINGS = {
    None: "not over when its records end",
    "failure": "cut short by the next failure",
    "worker_start": "measured up to the worker start, since no step was seen",
}
_MEANING = "A cycle is a stretch without training."
_TOOK_AND_LOST = (
    " Took runs to the end of its first step. Lost leaves that step out, and adds the steps that "
    "had to be redone."
)
_OF_A_REPLICA = " The others train on through that of a replica, so it loses less than it takes."
_ORDERS = Markup(
    '<div class="buttons scripted"><button data-order="index" aria-pressed="true">In order</button>'
    '<button data-order="lost" aria-pressed="false">Costliest first</button></div>'
)


def cycle_list(analysis: JobAnalysis) -> Markup:
    report = analysis.report
    of_a_replica = _OF_A_REPLICA * any(cycle.recovery == "replica" for cycle in report.cycles)
    meaning = aside(_MEANING, _TOOK_AND_LOST + of_a_replica if report.goodput else None)
    toolbar = tag("div", meaning, _ORDERS if len(report.cycles) > 3 else None, class_="toolbar")
    listing = [
        tag("p", id="of-one-node", tabindex=-1, hidden=""),
        tag("div", (tag("span", name) for name in _COLUMNS), class_="row heading"),
        tag("div", (_entry(analysis, cycle) for cycle in report.cycles), id="cycle-list"),
        tag("button", f"Show all {len(report.cycles):,}", id="all-cycles", hidden=""),
    ]
    return section("cycles", "Cycles", toolbar, tag("div", listing, class_="card flush"))


def _entry(analysis: JobAnalysis, cycle: Cycle) -> Markup:
    summary = tag(
        "summary",
        tag("span", cycle_name(cycle), class_="name"),
        tag("span", into_the_job(cycle.started_at - analysis.report.job.started_at)),
        tag("span", duration(cycle.total_s), data_label="took"),
        tag("span", _lost(cycle), data_label="lost"),
        tag("span", shares.bar(cycle.phases_s)),
        tag("span", sentence(hangs.headline(analysis, cycle)), resources.flags(cycle)),
        class_="row",
    )
    return tag(
        "details",
        summary,
        tag("div", _story(analysis, cycle), class_="story"),
        id=f"cycle-{cycle.index}",
        data_index=cycle.index,
        data_lost=cycle.lost_s,
        data_node=culprit(cycle),
    )


def _lost(cycle: Cycle) -> str | None:
    if cycle.cause is None and not cycle.lost_s:
        return None
    if cycle.total_s is None:
        return duration(None)
    return "\N{GREATER-THAN OR EQUAL TO} " * (cycle.ended_by is None) + duration(cycle.lost_s)


def _story(analysis: JobAnalysis, cycle: Cycle) -> Iterator[Content]:
    if cycle.cause:
        yield _error(cycle.cause)
    if found := list(filter(None, _remarks(analysis, cycle))):
        yield tag("ul", (tag("li", sentence(remark)) for remark in found))
    tables = [
        tag("div", tag("h4", "Phases"), shares.figures(cycle.phases_s)),
        initialization.picture(cycle, analysis.report.cycles[0]),
        _spans(cycle.spans_s),
    ]
    yield tag("div", tables, class_="columns")
    yield resources.outlier_table(cycle)
    yield tag("button", "Show in the timeline", class_="scripted", data_zoom=cycle.index)


def _remarks(analysis: JobAnalysis, cycle: Cycle) -> Iterator[str | None]:
    before = analysis.report.cycles[cycle.index - 1].world_size if cycle.index else None
    yield from hangs.account(analysis, cycle)
    yield from remarks(cycle, before)
    wait, phase = cycle.waited_for, cycle.phases_s["rendezvous"]
    if wait and phase is not None and wait.seconds >= max(1, phase + 0.01):
        yield "that wait is longer than the rendezvous phase, since it began in an earlier phase"
    yield _ENDINGS.get(cycle.ended_by)
    yield sums.of_a_cycle(analysis, cycle)


def _error(cause: Cause) -> Iterator[Markup]:
    if cause.message:
        yield tag("p", cause.message, class_="message")
    yield from map(aside, reasons(cause))
    if cause.traceback:
        title = "Stack of the stuck rank" if cause.type == "hang" else "Traceback"
        yield tag("details", tag("summary", title), preformatted(cause.traceback), class_="trace")


def _spans(spans: Mapping[str, float]) -> Markup | None:
    """List the launcher's spans. They may overlap, so they get no percentages."""
    rows = [
        tag("tr", tag("th", name, scope="row"), tag("td", duration(spent)))
        for name, spent in _longest_first(spans)[:_MOST_PARTS]
    ]
    listed = tag("table", tag("tbody", rows), class_="shares")
    return tag("div", tag("h4", "The launcher's longest spans"), listed) if rows else None


def _longest_first(parts: Mapping[str, float | None]) -> list[tuple[str, float]]:
    known = [(name, spent) for name, spent in parts.items() if spent is not None]
    return sorted(known, key=lambda part: -part[1])
