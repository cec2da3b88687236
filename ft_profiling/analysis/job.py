"""The entry to the analysis: from one job's history to its report."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ft_profiling.analysis.advice import advise
from ft_profiling.analysis.advice.facts import JobFacts
from ft_profiling.analysis.advice.verdict import verdict_on
from ft_profiling.analysis.blame.diagnosis import end_cause
from ft_profiling.analysis.caveats import caveats
from ft_profiling.analysis.describe import describe_nodes
from ft_profiling.analysis.fold import JobFold
from ft_profiling.analysis.time.cycles import Downtime
from ft_profiling.analysis.time.goodput import TimeBreakdown, break_down_time
from ft_profiling.analysis.time.rounds import Round
from ft_profiling.analysis.time.slowdowns import slowdowns_of
from ft_profiling.analysis.time.step_numbers import (
    cycles_with_steps,
    last_checkpoint,
    last_step,
    last_weights,
    redone_is_a_guess,
)
from ft_profiling.analysis.timeline.intervals import seconds
from ft_profiling.analysis.timeline.jobs import JobHistory
from ft_profiling.model.history import NodeHistory
from ft_profiling.model.report import Capture, Cycle, Job, Report
from ft_profiling.model.vocabulary import Outcome


@dataclass
class JobAnalysis:
    """A report with the facts behind it: `rounds[i]` belongs to `report.cycles[i]`."""

    overview: Report  # without each node's resources in each cycle, which are most of a large one
    job: JobFold
    rounds: list[Round]
    breakdown: TimeBreakdown
    all_jobs: list[Report] = field(default_factory=list)  # of a log with several, if one failed

    @cached_property
    def report(self) -> Report:
        both = zip(self.overview.cycles, self.rounds, strict=True)
        cycles = [replace(cycle, resources=summary.resources) for cycle, summary in both]
        return replace(self.overview, cycles=cycles)

    @property
    def downtimes(self) -> list[Downtime]:
        """Those of the open rounds, which are all of them if the journals were read whole."""
        return self.job.timeline.downtimes


def analyse_job(
    history: JobHistory, warnings: Sequence[str] = (), captures: Sequence[Capture] = ()
) -> JobAnalysis:
    """Analyse a job. `warnings` are those that came up while its files were read."""
    job = history if isinstance(history, JobFold) else JobFold(history.id, history.launches)
    rounds = job.rounds()
    breakdown = break_down_time(rounds, job.timeline.outcome)
    cycles = [
        replace(cycle, lost_s=seconds(breakdown.lost[summary]))
        for summary, cycle in zip(
            rounds, cycles_with_steps(rounds, breakdown.run_after), strict=True
        )
    ]
    unrecorded = {node for summary in rounds for node in summary.unrecorded}
    went_on = {node for node in job.nodes if (node.source, node.id) in unrecorded}
    causes = [cycle.cause for cycle in cycles if cycle.cause]
    report = Report(
        job=_totals(job, rounds, breakdown, cycles),
        nodes=describe_nodes(job.nodes, causes, went_on, breakdown.runs),
        cycles=cycles,
        goodput=breakdown.goodput,
        warnings=[*caveats(job, rounds, breakdown, went_on), *warnings],
        captures=list(captures),
        slowdowns=slowdowns_of(breakdown.runs),
    )
    verdict = verdict_on(JobFacts(report, job, rounds, breakdown))
    report = replace(report, job=replace(report.job, verdict=verdict))
    advice = advise(JobFacts(report, job, rounds, breakdown))
    return JobAnalysis(replace(report, advice=advice), job, rounds, breakdown)


def with_nodes_ended(job: JobFold, outcome: Outcome | None) -> JobFold:
    """The job as it would be if the nodes that still run ended now, and in this way."""
    if not any(node.alive for node in job.nodes):
        return job

    def ended(node: NodeHistory) -> NodeHistory:
        if not node.alive:
            return node
        return node.copy(alive=False, ended_at=node.last_seen, outcome=outcome)

    launches = [replace(own, nodes=list(map(ended, own.nodes))) for own in job.launches]
    return JobFold(job.id, launches, job.state)


def _totals(
    job: JobFold, rounds: list[Round], breakdown: TimeBreakdown, cycles: list[Cycle]
) -> Job:
    outcome, last = job.timeline.outcome, rounds[-1]
    wall = seconds(last.until - rounds[0].start)
    failures = [cycle.cause for cycle in cycles if cycle.cause and cycle.cause.is_failure]
    size = next((cycle.world_size for cycle in reversed(cycles) if cycle.world_size), None)
    at_work = seconds(wall - sum(summary.rescheduling_s for summary in rounds))
    steps_unseen = breakdown.goodput is None and not breakdown.never_trained
    redone_unknown = breakdown.goodput is not None and breakdown.goodput.redone_steps is None
    logged = "event_times" in job.unobserved
    ending = None if last.restarted else end_cause(last.diagnosis, outcome)
    last_cause = cycles[-1].cause
    timed = bool(wall) or any(cycle.total_s is not None for cycle in cycles)
    clocked = "clock" not in job.unobserved
    whole = timed and clocked and job.launches[0].start_seen
    late = all("launcher_start" in node.unobserved for node in job.launches[0].nodes)
    untimed = next((node for node in job.launches[-1].nodes if node.untimed_step), None)
    checkpoint = (untimed and untimed.untimed_save) or last_checkpoint(rounds, breakdown.runs)
    categories = Counter(cause.category or "unknown" for cause in failures)
    loading = next((summary for summary in reversed(rounds) if summary.loaded), rounds[0])
    return Job(
        id=job.id,
        outcome=outcome,
        started_at=round(float(rounds[0].start), 6),
        wall_s=wall,
        world_size=size,
        restarts=sum(summary.is_a_restart for summary in rounds),
        end_cause=ending and replace(ending, step=last_cause.step if last_cause else None),
        lost_s=breakdown.lost_s,
        lost_is_lower_bound=steps_unseen or redone_unknown or logged or outcome == "unknown",
        lost_is_estimate=redone_is_a_guess(breakdown.runs),
        wall_is_lower_bound=late or not clocked,
        mean_time_between_failures_s=seconds(at_work / len(failures))
        if failures and whole
        else None,
        device_hours_lost=seconds(breakdown.device_seconds(size) / 3600)
        if size and timed
        else None,
        step_s=None if breakdown.median_step is None else seconds(breakdown.median_step),
        failures_by_category=dict(categories.most_common()),
        launcher=job.launches[-1].launcher.name,
        entrypoint=job.launches[-1].nodes[0].settings.get("entrypoint"),
        step=untimed.untimed_step if untimed else last_step(breakdown.runs),
        checkpoint=checkpoint,
        weights=None if checkpoint else last_weights(breakdown.runs),
        loaded=loading.loaded,
        before_loaded=loading.before_loaded,
        name=next((node.job_name for node in reversed(job.nodes) if node.job_name), None),
        user=next((node.user for node in reversed(job.nodes) if node.user), None),
        scheduler_ids=list(
            dict.fromkeys(
                filter(None, (node.array_task or node.scheduler_job for node in job.nodes))
            )
        ),
    )
