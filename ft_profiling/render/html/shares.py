"""Where the time went, in parts that add up."""

from collections.abc import Sequence
from typing import NamedTuple

from ft_profiling.model.report import Cycle, Report
from ft_profiling.model.vocabulary import PHASES, Share
from ft_profiling.render import figures
from ft_profiling.render.figures import Bound, Figure
from ft_profiling.render.html.labels import label
from ft_profiling.render.losses import share_in_words


class Part(NamedTuple):
    paint: str
    name: str
    time: Figure
    share: Figure


class Breakdown(NamedTuple):
    title: str
    total: Figure
    parts: list[Part]


def breakdowns(report: Report) -> list[Breakdown]:
    """Records without times have none."""
    whole = "all that the records span" if _partly_seen(report) else "the whole job"
    title = share_in_words("restart", report) if report.cycles[1:] else "startup"
    cycles = report.cycles[1:] or report.cycles
    found = [
        Breakdown(whole, Figure(report.unparked_s), _of_the_job(report)),
        Breakdown(f"{title}, by phase", _length(cycles, report), by_phase(cycles)),
    ]
    return [breakdown for breakdown in found if breakdown.parts]


def _partly_seen(report: Report) -> bool:
    """Without steps, nothing shows when training began or stopped."""
    return report.goodput is None and report.job.lost_is_lower_bound


def _length(cycles: Sequence[Cycle], report: Report) -> Figure:
    length = figures.total(map(figures.length_of, cycles))
    return figures.at_least(length.value, bool(length.bound) or _partly_seen(report))


def by_phase(cycles: Sequence[Cycle]) -> list[Part]:
    """The phases that were observed. A hang with no end is at least as long as was seen."""
    times: dict[str, list[Figure]] = {name: [] for name in (*PHASES, "hang")}
    for cycle in cycles:
        for name, spent in cycle.phases_s.items():
            paint = unexplained(cycle) if name == "other" else name
            if spent or (spent == 0 and name != "other"):
                times[paint].append(figures.at_least(spent, paint == "hang"))
    return _parts([(name, label(name), figures.total(own)) for name, own in times.items() if own])


def unexplained(cycle: Cycle) -> str:
    """What a cycle's time outside its phases is."""
    phased = any(spent for name, spent in cycle.phases_s.items() if name != "other")
    return "hang" if cycle.cause and cycle.cause.type == "hang" and not phased else "other"


def _of_the_job(report: Report) -> list[Part]:
    if (goodput := report.goodput) is None:
        return _without_steps(report)
    bounds: dict[Share, Bound | None] = {"productive": figures.goodput_of(report).bound}
    bounds["redone"] = "at least" if goodput.redone_steps is None else None
    if report.job.lost_is_lower_bound:
        bounds["restart"] = _length(report.cycles[1:], report).bound
    return _parts(
        [
            (share, share_in_words(share, report), Figure(spent, bounds.get(share)))
            for share, spent in sorted(goodput.seconds.items(), key=lambda share: -share[1])
            if share != "parked" and (spent or bounds.get(share))
        ]
    )


def _without_steps(report: Report) -> list[Part]:
    job, startup, later = report.job, report.cycles[0], report.cycles[1:]
    later_s = sum(cycle.length_s for cycle in later)
    between = job.wall_s - startup.length_s - later_s
    paint = "initialization" if job.lost_s > later_s + 1e-3 else "running"
    times = [("startup", "startup", _length([startup], report))]
    times += [(paint, label(paint), Figure(between))] * (between > 1e-3)
    times += [("restart", share_in_words("restart", report), _length(later, report))] * bool(later)
    return _parts(times)


def _parts(times: Sequence[tuple[str, str, Figure]]) -> list[Part]:
    whole = sum(time.value or 0.0 for _, _, time in times)
    return [
        Part(paint, name, time, Figure((time.value or 0.0) / whole, time.bound, figures.percent))
        for paint, name, time in times
        if whole
    ]
