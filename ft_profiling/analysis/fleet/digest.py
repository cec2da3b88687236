"""One job's analysis, cut down to what a list of jobs needs."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest

from ft_profiling.analysis.blame.stall_suspects import suspects_of
from ft_profiling.analysis.decisive import decisive_cycle
from ft_profiling.analysis.health import health_of, logged_stalls, missing_nodes
from ft_profiling.analysis.job import JobAnalysis
from ft_profiling.analysis.machines import machine_at_fault, machine_of
from ft_profiling.analysis.recurrence import failures_in_a_row, machines_faults
from ft_profiling.analysis.thresholds import LOOP_FAILURES
from ft_profiling.analysis.timeline.intervals import Interval, seconds, union
from ft_profiling.model.fleet import Cost, Health, Incident, JobDigest, Stay
from ft_profiling.model.quantities import duration
from ft_profiling.model.ranks import ranks_in_words
from ft_profiling.model.report import Cause, Report, Slowdown

_MOST_NODES_NAMED = 3


def digest_of(analysis: JobAnalysis, path: str) -> JobDigest:
    report, health = analysis.overview, health_of(analysis)
    incidents = [*_failures(analysis), *_stragglers(analysis)]
    return JobDigest(
        job=report.job,
        path=path,
        source=analysis.job.nodes[0].source_kind,
        health=health,
        problem=_problem(analysis, health),
        goodput=report.goodput,
        costs=_costs(analysis),
        stays=_stays(analysis),
        incidents=incidents,
        node_ids=[node.id for node in report.nodes if node.id != node.host],
        cause=_chief_cause(report),
    )


def _chief_cause(report: Report) -> Cause | None:
    last, caused = report.cycles[-1], [cycle for cycle in report.cycles if cycle.cause]
    stands = last.cause and (last.kind == "final" or last.ended_by is None)
    costliest = max(caused, key=lambda cycle: cycle.lost_s, default=last)
    cycle = decisive_cycle(report) if stands else costliest
    return cycle.cause and replace(cycle.cause, traceback=None, evidence=[])


def _problem(analysis: JobAnalysis, health: Health) -> str | None:
    """Say what is wrong with a job that should be running."""
    if analysis.overview.job.outcome != "running":
        return "all its agents fell silent, with no end record" if health == "lost" else None
    if health == "lost":
        names = sorted(node.id for node in missing_nodes(analysis))
        more = len(names) - _MOST_NODES_NAMED
        named = ", ".join(names[:_MOST_NODES_NAMED]) + f" and {more:,} more" * (more > 0)
        return f"{named} fell silent"
    cause = analysis.downtimes[-1].cause
    if health == "stalled":
        return stall_in_words(analysis)
    count = failures_in_a_row(analysis.rounds, analysis.breakdown.run_after)
    if count >= LOOP_FAILURES:
        latest = f"; the latest: {cause.kind.replace('_', ' ')}" if cause else ""
        return f"restarts in a loop: {count} failures in a row, and no progress{latest}"
    return None


def stall_in_words(analysis: JobAnalysis) -> str:
    job, stalls = analysis.overview.job, logged_stalls(analysis)
    if not stalls:
        return "its steps have stopped"
    idle_s = job.started_at + job.wall_s - min(stall.since for _, stall in stalls)
    idle = f"no step for {duration(idle_s)}"
    suspects = suspects_of(stalls)
    if not suspects.ranks:
        return idle
    where = f" on {suspects.node}" if suspects.node else ""
    doubt = "" if suspects.certain else " (not certain)"
    return f"{idle}; suspect: {ranks_in_words(suspects.ranks)}{where}{doubt}"


def _costs(analysis: JobAnalysis) -> list[Cost]:
    """Divide the job's lost time among its causes, with nothing left over."""
    report, job = analysis.overview, analysis.overview.job
    times: dict[str, int] = defaultdict(int)
    lost: dict[str, float] = defaultdict(float)
    device_s: dict[str, float] = defaultdict(float)
    for cycle, following in zip_longest(report.cycles, report.cycles[1:]):
        # A startup is lost only through the failure that cut it short.
        cause, summary = (
            cycle.cause or (following and following.cause),
            analysis.rounds[cycle.index],
        )
        if cycle.cause or cycle.lost_s:
            kind = cause.kind if cause else "unknown"
            times[kind] += cycle.cause is not None
            lost[kind] += cycle.lost_s
            device_s[kind] += analysis.breakdown.device_seconds_of(summary, job.world_size or 0)
    if report.goodput and (stalled := report.goodput.seconds["stalled"]):
        device_s["stall"] = 3600 * (job.device_hours_lost or 0.0) - sum(device_s.values())
        lost["stall"] = stalled
        times["stall"] = sum(it.count or 0 for it in report.slowdowns if it.kind == "stall")
    known = job.device_hours_lost is not None
    return [
        Cost(kind, times[kind], seconds(spent), seconds(device_s[kind] / 3600) if known else None)
        for kind, spent in lost.items()
    ]


def _stays(analysis: JobAnalysis) -> list[Stay]:
    held: dict[str, list[Interval]] = defaultdict(list)
    for node in analysis.job.nodes:
        if host := machine_of(node):
            held[host].append((float(node.started_at), float(node.until)))
    return [
        Stay(host, *stretch) for host, stretches in held.items() for stretch in union(stretches)
    ]


def _failures(analysis: JobAnalysis) -> Iterator[Incident]:
    live = analysis.overview.job.outcome == "running"
    for summary, fault in machines_faults(analysis.rounds, analysis.overview.cycles).items():
        if (cause := summary.cause) and cause.certain:
            may_yet_pass = live and cause.type == "hang" and not summary.teardown.noticed
            host = machine_at_fault(summary, analysis.job.nodes)
            if host and not may_yet_pass:
                yield Incident(host, float(summary.start), cause.kind, fault)


def _only_host(node_id: str | None, analysis: JobAnalysis) -> str | None:
    hosts = {machine_of(node) for node in analysis.job.nodes if node.id == node_id}
    return hosts.pop() if len(hosts) == 1 else None


def _stragglers(analysis: JobAnalysis) -> Iterator[Incident]:
    """Yield one for each host that straggled."""
    certain = (it for it in analysis.overview.slowdowns if it.kind == "straggler" and it.certain)
    named = {it.node for it in certain if not _is_the_programs(it)}
    for host in sorted(filter(None, {_only_host(node_id, analysis) for node_id in named})):
        at = max(node.until for node in analysis.job.nodes if node.host == host)
        yield Incident(host, float(at), "straggler", "possibly")


def _is_the_programs(straggler: Slowdown) -> bool:
    """Rank 0 has chores of its own, and a scheduler tends to put it on the same few hosts."""
    has_chores = straggler.ranks == [0] and straggler.started_at is None
    return has_chores or straggler.origin == "stage" or straggler.reason == "gc"
