"""One job's history in, its account out."""

from collections import Counter
from dataclasses import dataclass, replace

from ft_profiling.analysis.advice import advise
from ft_profiling.analysis.caveats import caveats
from ft_profiling.analysis.cycles import Downtime, JobTimeline, build_timeline
from ft_profiling.analysis.describe import describe
from ft_profiling.analysis.goodput import TimeBreakdown, break_down_time
from ft_profiling.analysis.intervals import seconds
from ft_profiling.analysis.jobs import JobHistory
from ft_profiling.analysis.nodes import describe_nodes
from ft_profiling.analysis.transitions import world_size
from ft_profiling.report import Cycle, Job, Report


@dataclass
class Account:
    """A report with the facts behind it: `downtimes[i]` belongs to `report.cycles[i]`."""

    report: Report
    job: JobHistory
    downtimes: list[Downtime]

    def with_warnings(self, warnings: list[str]) -> "Account":
        report = replace(self.report, warnings=[*self.report.warnings, *warnings])
        return replace(self, report=report)


def account_for(job: JobHistory) -> Account:
    nodes = job.nodes
    job_steps = any(attempt.steps for node in nodes for attempt in node.attempts)
    timeline = build_timeline(job.launches, job_steps)
    breakdown = break_down_time(timeline)
    with_spans = [node for node in nodes if node.spans]
    next_causes = [*(downtime.cause for downtime in timeline.downtimes[1:]), None]
    cycles = [
        describe(downtime, index, breakdown.lost[downtime], next_causes[index], with_spans)
        for index, downtime in enumerate(timeline.downtimes)
    ]
    report = Report(
        job=_totals(job.id, timeline, breakdown, cycles),
        nodes=describe_nodes(nodes, cycles, timeline.unrecorded),
        cycles=cycles,
        goodput=breakdown.goodput,
        warnings=caveats(nodes, timeline, breakdown),
    )
    advice = advise(report, timeline.downtimes, breakdown, job.launches[-1].nodes[0].settings)
    return Account(replace(report, advice=advice), job, timeline.downtimes)


def _totals(
    job_id: str, timeline: JobTimeline, breakdown: TimeBreakdown, cycles: list[Cycle]
) -> Job:
    wall = seconds(timeline.end - timeline.start)
    failures = [cycle.cause for cycle in cycles if cycle.cause and cycle.cause.is_failure]
    if breakdown.goodput:
        lost = sum(
            breakdown.goodput.seconds[name] for name in ("restart", "rescheduling", "redone")
        )
    else:
        lost = sum(cycle.length_s for cycle in cycles if cycle.kind != "startup")
    size = next((cycle.world_size for cycle in reversed(cycles) if cycle.world_size), None)
    device_seconds = sum(
        breakdown.lost[downtime] * (world_size(downtime.transition.ended) or size or 0)
        for downtime in timeline.downtimes
    )
    categories = Counter(cause.category or "unknown" for cause in failures)
    return Job(
        id=job_id,
        outcome=timeline.outcome,
        started_at=round(float(timeline.start), 6),
        wall_s=wall,
        world_size=size,
        restarts=sum(cycle.kind == "restart" for cycle in cycles),
        lost_s=seconds(lost),
        mean_time_between_failures_s=seconds(wall / len(failures)) if failures else None,
        device_hours_lost=seconds(device_seconds / 3600) if size else None,
        failures_by_category=dict(categories.most_common()),
    )
