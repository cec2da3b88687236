"""The list of cycles. Each opens into its phases, its error and its traceback."""

from collections.abc import Iterator
from typing import NamedTuple

from ft_profiling.analysis.job import JobAnalysis
from ft_profiling.analysis.time.cycles import Downtime
from ft_profiling.model.quantities import duration
from ft_profiling.model.report import Cycle
from ft_profiling.render import figures
from ft_profiling.render.answer import hung_for
from ft_profiling.render.causes import reasons
from ft_profiling.render.figures import LEAST_SHOWN_S, Figure
from ft_profiling.render.html import initialization, resources, shares, sums
from ft_profiling.render.html.labels import began_at, cycle_name
from ft_profiling.render.words import cause_in_words, remarks, sentence

_ENDINGS = {
    None: "not over when its records end",
    "failure": "cut short by the next failure",
    "worker_start": "measured up to the worker start, since no step was seen",
}


class Entry(NamedTuple):
    cycle: Cycle
    name: str
    at: str
    took: Figure
    lost: Figure | None  # of a startup only if it was in vain
    headline: str  # empty for a startup
    culprit: str | None  # the node among whose failures it counts
    reasons: list[str]
    remarks: list[str]
    phases: list[shares.Part]
    initialization: list[initialization.Part]
    grown: list[str]
    shortages: list[str]
    starved: list[list[str]]


def entries_of(analysis: JobAnalysis) -> list[Entry]:
    return [_entry(analysis, cycle) for cycle in analysis.report.cycles]


def _entry(analysis: JobAnalysis, cycle: Cycle) -> Entry:
    report, job, cause = analysis.report, analysis.report.job, cycle.cause
    length = hung_for(cycle, cause, job) if cause and cause.type == "hang" else None
    hang = _hang(cycle, analysis.downtimes[cycle.index]) if length else ()
    return Entry(
        cycle=cycle,
        name=cycle_name(cycle, report),
        at=began_at(cycle, report),
        took=figures.length_of(cycle),
        lost=figures.lost_in(cycle, job) if cause or cycle.lost_s else None,
        headline=sentence(cause_in_words(cause, length)) if cause else "",
        culprit=cause.node if cause and cause.is_failure and cause.certain else None,
        reasons=reasons(cause) if cause else [],
        remarks=[*hang, *filter(None, _remarks(analysis, cycle))],
        phases=shares.by_phase([cycle]) if figures.is_timed(job) else [],
        initialization=initialization.parts_of(cycle),
        grown=initialization.grown(cycle, report.cycles[0]),
        shortages=resources.shortages(cycle),
        starved=resources.starved_nodes(cycle),
    )


def _remarks(analysis: JobAnalysis, cycle: Cycle) -> Iterator[str | None]:
    before = analysis.report.cycles[cycle.index - 1].world_size if cycle.index else None
    yield from remarks(cycle, before)
    wait, phase = cycle.waited_for, cycle.phases_s["rendezvous"]
    if wait and phase is not None and wait.seconds >= max(1, phase + 0.01):
        yield "that wait is longer than the rendezvous phase, since it began in an earlier phase"
    yield _ENDINGS.get(cycle.ended_by)
    yield sums.of_a_cycle(analysis, cycle)


def _hang(cycle: Cycle, downtime: Downtime) -> Iterator[str]:
    """Say until when the hang was timed, and where its time is among the phases."""
    ended = downtime.transition.ended
    if detection := cycle.phases_s["detection"]:
        _, node = min((at, attempt.node.id) for attempt in ended for at in attempt.noticed)
        first = next(end - start for name, start, end in downtime.phases if name == "detection")
        rest = detection - first
        yield (
            f"the hang is the detection phase: {duration(first)} until the workers on {node} began "
            "to stop" + f", and {duration(rest)} more on other nodes" * (rest >= LEAST_SHOWN_S)
        )
    elif not shares.only_hangs(cycle):
        yield "the records show no end to the hang, so its time is under Other"
    if not any(attempt.steps for attempt in ended):
        yield "no step shows when the hang began, so it may have been earlier"
