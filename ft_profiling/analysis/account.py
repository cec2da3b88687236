"""One job's history in, its account out."""

from collections import Counter
from dataclasses import dataclass, replace

from ft_profiling.analysis.advice import advise
from ft_profiling.analysis.caveats import caveats
from ft_profiling.analysis.cycles import Course, Gap, trace_job
from ft_profiling.analysis.describe import describe
from ft_profiling.analysis.goodput import Ledger, settle
from ft_profiling.analysis.intervals import seconds
from ft_profiling.analysis.jobs import JobHistory
from ft_profiling.analysis.nodes import describe_nodes
from ft_profiling.analysis.turns import world_size
from ft_profiling.report import Cycle, Job, Report


@dataclass
class Account:
    """A report with the facts behind it: `gaps[i]` belongs to `report.cycles[i]`."""

    report: Report
    job: JobHistory
    gaps: list[Gap]

    def with_warnings(self, warnings: list[str]) -> "Account":
        report = replace(self.report, warnings=[*self.report.warnings, *warnings])
        return replace(self, report=report)


def account_for(job: JobHistory) -> Account:
    nodes = job.nodes
    job_steps = any(attempt.steps for node in nodes for attempt in node.attempts)
    course = trace_job(job.launches, job_steps)
    ledger = settle(course)
    with_spans = [node for node in nodes if node.spans]
    next_causes = [*(gap.cause for gap in course.gaps[1:]), None]
    cycles = [
        describe(gap, index, ledger.lost[gap], next_causes[index], with_spans)
        for index, gap in enumerate(course.gaps)
    ]
    report = Report(
        job=_totals(job.id, course, ledger, cycles),
        nodes=describe_nodes(nodes, cycles, course.unrecorded),
        cycles=cycles,
        goodput=ledger.goodput,
        warnings=caveats(nodes, course, ledger),
    )
    advice = advise(report, course.gaps, ledger, job.launches[-1].nodes[0].settings)
    return Account(replace(report, advice=advice), job, course.gaps)


def _totals(job_id: str, course: Course, ledger: Ledger, cycles: list[Cycle]) -> Job:
    wall = seconds(course.end - course.start)
    failures = [cycle.cause for cycle in cycles if cycle.cause and cycle.cause.is_failure]
    if ledger.goodput:
        lost = sum(ledger.goodput.seconds[name] for name in ("restart", "rescheduling", "redone"))
    else:
        lost = sum(cycle.length_s for cycle in cycles if cycle.kind != "startup")
    size = next((cycle.world_size for cycle in reversed(cycles) if cycle.world_size), None)
    device_seconds = sum(
        ledger.lost[gap] * (world_size(gap.turn.ended) or size or 0) for gap in course.gaps
    )
    categories = Counter(cause.category or "unknown" for cause in failures)
    return Job(
        id=job_id,
        outcome=course.outcome,
        started_at=round(float(course.start), 6),
        wall_s=wall,
        world_size=size,
        restarts=sum(cycle.kind == "restart" for cycle in cycles),
        lost_s=seconds(lost),
        mean_time_between_failures_s=seconds(wall / len(failures)) if failures else None,
        device_hours_lost=seconds(device_seconds / 3600) if size else None,
        failures_by_category=dict(categories.most_common()),
    )
