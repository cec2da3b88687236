"""The entry to the analysis: from one job's history to its report."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ft_profiling.analysis.advice import advise
from ft_profiling.analysis.advice.facts import JobFacts
from ft_profiling.analysis.caveats import caveats
from ft_profiling.analysis.describe import describe_cycle, describe_nodes
from ft_profiling.analysis.time.cycles import Downtime, JobTimeline, build_timeline
from ft_profiling.analysis.time.goodput import TimeBreakdown, break_down_time
from ft_profiling.analysis.time.pauses import Pause
from ft_profiling.analysis.time.runs import TrainingRun
from ft_profiling.analysis.time.slowdowns import slowdowns_of
from ft_profiling.analysis.timeline.intervals import seconds
from ft_profiling.analysis.timeline.jobs import JobHistory, Launch
from ft_profiling.model.report import Capture, Cycle, Job, Report


@dataclass
class JobAnalysis:
    """A report with the facts behind it: `downtimes[i]` belongs to `report.cycles[i]`."""

    report: Report
    job: JobHistory
    downtimes: list[Downtime]
    all_jobs: list[Report] = field(default_factory=list)  # of a log with several, if one failed
    pauses: dict[Downtime, list[Pause]] = field(default_factory=dict)  # in the run after each
    runs: list[TrainingRun] = field(default_factory=list)
    first_steps: dict[Downtime, float] = field(default_factory=dict)  # taken off each one's loss


def analyse_job(
    job: JobHistory, warnings: Sequence[str] = (), captures: Sequence[Capture] = ()
) -> JobAnalysis:
    """Analyse a job. `warnings` are those that came up while its files were read."""
    nodes = job.nodes
    timeline = build_timeline(job.launches, any(a.steps for node in nodes for a in node.attempts))
    breakdown = break_down_time(timeline)
    with_spans, unobserved = [node for node in nodes if node.spans], job.unobserved
    cycles = [
        describe_cycle(downtime, index, breakdown.lost[downtime], with_spans, unobserved)
        for index, downtime in enumerate(timeline.downtimes)
    ]
    report = Report(
        job=_totals(job, timeline, breakdown, cycles),
        nodes=describe_nodes(nodes, timeline),
        cycles=cycles,
        goodput=breakdown.goodput,
        warnings=[*caveats(job, timeline, breakdown), *warnings],
        captures=list(captures),
        slowdowns=slowdowns_of(breakdown.runs),
    )
    advice = advise(JobFacts(report, job, timeline.downtimes, breakdown))
    pauses = {downtime: run.pauses for downtime, run in breakdown.run_after.items()}
    return JobAnalysis(
        replace(report, advice=advice),
        job,
        timeline.downtimes,
        pauses=pauses,
        runs=breakdown.runs,
        first_steps=breakdown.first_steps,
    )


def _totals(
    job: JobHistory, timeline: JobTimeline, breakdown: TimeBreakdown, cycles: list[Cycle]
) -> Job:
    wall = seconds(timeline.end - timeline.start)
    failures = [cycle.cause for cycle in cycles if cycle.cause and cycle.cause.is_failure]
    size = next((cycle.world_size for cycle in reversed(cycles) if cycle.world_size), None)
    at_work = seconds(wall - sum(it.time_in("rescheduling") for it in timeline.downtimes))
    steps_unseen = breakdown.goodput is None and not breakdown.never_trained
    timed = bool(wall) or any(cycle.total_s is not None for cycle in cycles)
    whole = timed and job.launches[0].start_seen
    categories = Counter(cause.category or "unknown" for cause in failures)
    return Job(
        id=job.id,
        outcome=timeline.outcome,
        started_at=round(float(timeline.start), 6),
        wall_s=wall,
        world_size=size,
        restarts=timeline.restarts,
        end_cause=timeline.end_cause,
        lost_s=breakdown.lost_s,
        lost_is_lower_bound=steps_unseen or timeline.outcome == "unknown",
        mean_time_between_failures_s=seconds(at_work / len(failures))
        if failures and whole
        else None,
        device_hours_lost=seconds(breakdown.device_seconds(size) / 3600)
        if size and timed
        else None,
        step_s=None if breakdown.median_step is None else seconds(breakdown.median_step),
        failures_by_category=dict(categories.most_common()),
        launcher=_launcher(job.launches[-1]),
        name=next((node.job_name for node in reversed(job.nodes) if node.job_name), None),
        user=next((node.user for node in reversed(job.nodes) if node.user), None),
        scheduler_ids=list(
            dict.fromkeys(filter(None, (node.slurm_array or node.slurm_job for node in job.nodes)))
        ),
    )


def _launcher(launch: Launch) -> str | None:
    """Only torchelastic has a back end, and journals of the first release name no launcher."""
    settings = [node.settings for node in launch.nodes]
    named = (it.get("launcher") or (it.get("backend") and "torchrun") for it in settings)
    return next(filter(None, named), None)
