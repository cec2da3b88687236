"""Where the time went, in parts that add up."""

from collections.abc import Sequence
from typing import NamedTuple

from ft_profiling.model.report import Cycle, Report
from ft_profiling.model.vocabulary import LAUNCHER_SPANS, PHASES
from ft_profiling.render import figures
from ft_profiling.render.figures import Figure
from ft_profiling.render.html.labels import label
from ft_profiling.render.losses import share_in_words


class Part(NamedTuple):
    paint: str
    name: str
    time: Figure
    share: float  # of what was seen


class Breakdown(NamedTuple):
    title: str
    total: Figure
    parts: list[Part]


def breakdowns(report: Report) -> list[Breakdown]:
    """Records without times have none."""
    if not figures.is_timed(report.job):
        return []
    title = share_in_words("restart", report) if report.cycles[1:] else "startup"
    cycles = report.cycles[1:] or report.cycles
    found = [
        Breakdown("the whole job", figures.wall_time(report), _of_the_job(report)),
        Breakdown(f"{title}, by phase", _length(cycles, report), by_phase(cycles)),
    ]
    return [breakdown for breakdown in found if breakdown.parts]


def _length(cycles: Sequence[Cycle], report: Report) -> Figure:
    """Without steps, nothing shows when training began or stopped."""
    length = figures.total(map(figures.length_of, cycles))
    unseen = report.goodput is None and report.job.lost_is_lower_bound
    return figures.at_least(length.value, unseen or length.bound is not None)


def by_phase(cycles: Sequence[Cycle]) -> list[Part]:
    """The phases that were observed. A hang with no end is at least as long as was seen."""
    order = (*LAUNCHER_SPANS, *PHASES, "hang")
    times: dict[str, list[Figure]] = {name: [] for name in order}
    for cycle in cycles:
        seen = {**cycle.launcher_s, **{str(name): own for name, own in cycle.phases_s.items()}}
        if rest := round((seen.pop("other") or 0.0) - sum(cycle.launcher_s.values()), 3):
            seen["hang" if only_hangs(cycle) else "other"] = rest
        for name, spent in seen.items():
            if spent is not None:
                times[name].append(figures.at_least(spent, name == "hang"))
    return _parts([(name, label(name), figures.total(own)) for name, own in times.items() if own])


def only_hangs(cycle: Cycle) -> bool:
    phased = any(spent for name, spent in cycle.phases_s.items() if name != "other")
    return cycle.cause is not None and cycle.cause.type == "hang" and not phased


def _of_the_job(report: Report) -> list[Part]:
    if (goodput := report.goodput) is None:
        return _without_steps(report)
    bounds = {share: figures.time_in(share, goodput, report.job).bound for share in goodput.seconds}
    if goodput.estimated:
        bounds["productive"] = "about"
    if goodput.redone_steps is None:
        bounds |= {"productive": "at most", "redone": "at least"}
    if report.job.lost_is_lower_bound:
        bounds["startup"] = _length(report.cycles[:1], report).bound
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
        Part(paint, name, time, (time.value or 0.0) / whole) for paint, name, time in times if whole
    ]
