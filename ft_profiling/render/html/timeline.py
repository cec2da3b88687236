"""The timeline's data; timeline.js draws it.

Of a large job it holds only the nodes that stand out: over the whole job, and in each cycle.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from ft_profiling.analysis.job import JobAnalysis
from ft_profiling.model.history import Attempt
from ft_profiling.model.quantities import counted, duration
from ft_profiling.model.report import Cycle, Job, Report
from ft_profiling.model.vocabulary import PHASES
from ft_profiling.render.figures import at_least
from ft_profiling.render.html.cycles import Entry
from ft_profiling.render.html.labels import label
from ft_profiling.render.html.nodes import FailingNode
from ft_profiling.render.html.shares import only_hangs
from ft_profiling.render.lanes import Bar, Lanes, with_pauses
from ft_profiling.render.words import plain

_MOST_LANES = 12
_PAINTS = ("training", "running", *PHASES, "launcher_start", "hang", "stalled", "side_work")
_WITH_IMPORTS = ", with its imports"  # only their length is known, not when they were
_CLOCKS_CHANGE_EVERY_S = 1800
_Moment = Callable[[Attempt], float | None]
_LAST_TO_END: dict[str, _Moment] = {
    "last to notice": lambda attempt: attempt.stops[0].detected if attempt.stops else None,
    "last to stop": lambda attempt: attempt.stops[-1].terminated if attempt.stops else None,
}
_LAST_TO_BEGIN: dict[str, _Moment] = {
    "last to arrive": lambda attempt: attempt.rendezvous_started,
    "last to start": lambda attempt: attempt.running_since,
    "last to step": lambda attempt: attempt.first_step,
}


def timeline_data(
    analysis: JobAnalysis, entries: list[Entry], failing: list[FailingNode]
) -> dict[str, Any]:
    report = analysis.report
    origin = report.job.started_at
    job = _lane("Job", "critical path")
    lanes = {node: _lane(node, why) for node, why in _lasting_nodes(report, failing).items()}
    _mark_where_records_stop(analysis, job, lanes)
    cycles = []
    before: Lanes | None = None
    for cycle, entry in zip(report.cycles, entries, strict=True):
        now = Lanes(analysis, cycle.index)
        run = with_pauses(now.job_run(), now.pauses())
        job["bars"] += _bars([*_filled(now, _filler(cycle)), *run], origin, cycle.index)
        for node, lane in lanes.items():
            lane["bars"] += _bars(now.phases(node) + now.run(node), origin, cycle.index)
        own = []
        for node, why in _notable_nodes(cycle, now).items():
            around = [*(before.run(node) if before else ()), *now.phases(node), *now.run(node)]
            own.append(_lane(node, why, _bars(around, origin, cycle.index)))
        cycles.append({**_about(entry, origin), "lanes": own})
        before = now
    return {
        "wall": report.job.wall_s,
        "length": str(at_least(report.job.wall_s, report.job.wall_is_lower_bound)),
        "clock": _clock(report.job),
        "nodes": len(report.nodes),
        "paints": [
            [name, label(name) + _WITH_IMPORTS * (name == "launcher_start")] for name in _PAINTS
        ],
        "job": job,
        "lanes": list(lanes.values()),
        "cycles": cycles,
    }


def _clock(job: Job) -> list[tuple[float, float]]:
    """From so far into the job on, this is added to have the time of day, as if it were UTC."""
    start, step = job.started_at, _CLOCKS_CHANGE_EVERY_S
    found: list[tuple[float, float]] = []
    for at in range(int(start // step * step), int(start + job.wall_s) + 1, step):
        ahead = start + time.localtime(at).tm_gmtoff
        if not found or found[-1][1] != ahead:
            found.append((at - start, ahead))
    return found


def _mark_where_records_stop(
    analysis: JobAnalysis, job: dict[str, Any], lanes: dict[str, dict[str, Any]]
) -> None:
    totals = analysis.report.job
    if totals.outcome == "unknown":
        job["stops"] = totals.wall_s
    # A node that came back has a second journal, and only that one can have stopped for good.
    in_order = sorted(analysis.job.launches[-1].nodes, key=lambda node: node.started_at)
    for node in {node.id: node for node in in_order}.values():
        silent = node.ended_at is None and not node.alive and "liveness" not in node.unobserved
        if silent and node.id in lanes:
            lanes[node.id]["stops"] = round(node.last_seen - totals.started_at, 4)


def _lane(name: str, why: str, bars: Iterable[list[float]] = ()) -> dict[str, Any]:
    return {"name": plain(name), "why": why, "bars": list(bars)}


def _bars(phases: Iterable[Bar], origin: float, cycle: int) -> list[list[float]]:
    return [
        [_PAINTS.index(name), round(start - origin, 4), round(end - origin, 4), cycle]
        for name, start, end in phases
    ]


def _filler(cycle: Cycle) -> str:
    """What the time between a cycle's phases was, or nearly all of it."""
    if sum(cycle.launcher_s.values()) > 0.95 * (cycle.phases_s["other"] or 0.0):
        return "launcher_start"
    return "hang" if only_hangs(cycle) else "other"


def _filled(lanes: Lanes, filler: str) -> Iterable[Bar]:
    """The job's phases, with the filler in the spaces between them."""
    cursor = lanes.downtime.start
    for name, start, end in lanes.job_phases():
        if start > cursor:
            yield filler, cursor, start
        yield name, start, end
        cursor = end
    if lanes.downtime.end > cursor:
        yield filler, cursor, lanes.downtime.end


def _about(entry: Entry, origin: float) -> dict[str, Any]:
    """Figures that the list shows too are given in its words."""
    cause, start = entry.cycle.cause, entry.cycle.started_at - origin
    divided = ("other", "launcher_start") if entry.cycle.launcher_s else ()  # only in the list
    return {
        "name": entry.name,
        "start": round(start, 4),
        "end": round(start + entry.cycle.length_s, 4),
        "at": entry.at,
        "took": str(entry.took) if entry.took.known else None,
        "phases": {
            phase.paint: str(phase.time) for phase in entry.phases if phase.paint not in divided
        },
        "cause": entry.headline,
        "node": cause and cause.node and plain(cause.node),
    }


def _lasting_nodes(report: Report, failing: list[FailingNode]) -> dict[str, str]:
    """Return the nodes that have a lane through the whole job, each with the reason."""
    failures = {own.node.id: own.node.failures_caused for own in failing}
    waits: dict[str, float] = defaultdict(float)
    for cycle in report.cycles:
        if cycle.waited_for and cycle.waited_for.seconds >= 1:
            waits[cycle.waited_for.node] += cycle.waited_for.seconds
    chosen = [node.id for node in report.nodes]
    if len(chosen) > _MOST_LANES:
        by_waits = sorted(waits, key=lambda node: -waits[node])
        ranked = [*list(failures)[: _MOST_LANES * 2 // 3], *by_waits, *failures, *chosen]
        chosen = list(dict.fromkeys(ranked))[:_MOST_LANES]
    reasons = {node: f"held up rendezvous {duration(spent)}" for node, spent in waits.items()}
    reasons |= {node: counted(count, "failure") for node, count in failures.items()}
    return {node: reasons.get(node, "") for node in chosen}


def _notable_nodes(cycle: Cycle, lanes: Lanes) -> dict[str, str]:
    """The cause, the node that each phase waited for, and a typical one to hold them against."""
    found: dict[str, list[str]] = defaultdict(list)
    if cycle.cause and cycle.cause.node:
        found[cycle.cause.node].append("cause" if cycle.cause.certain else "likely cause")
    for attempts, moments in ((lanes.ended, _LAST_TO_END), (lanes.begun, _LAST_TO_BEGIN)):
        for why, moment in moments.items():
            if len(order := _in_order(attempts, moment)) > 1:
                found[order[-1]].append(why)
    arrivals = _in_order(lanes.begun, _LAST_TO_BEGIN["last to arrive"])
    order = arrivals or _in_order(lanes.ended, _LAST_TO_END["last to stop"])
    if len(order) > _MOST_LANES:
        found[order[len(order) // 2]].append("median to arrive" if arrivals else "median to stop")
    return {node: _listed(reasons) for node, reasons in found.items()}


def _in_order(attempts: dict[str, Attempt], moment: _Moment) -> list[str]:
    """Return the nodes in order of that moment, or none if they all tie."""
    times = {node: at for node, attempt in attempts.items() if (at := moment(attempt)) is not None}
    return sorted(times, key=times.__getitem__) if len(set(times.values())) > 1 else []


def _listed(reasons: list[str]) -> str:
    first, last_to, rest = ", ".join(reasons).partition("last to ")
    return first + last_to + rest.replace(last_to, "")
