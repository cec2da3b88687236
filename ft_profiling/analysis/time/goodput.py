"""Where the job's wall time went, by the definitions in docs/report.md."""

from dataclasses import dataclass, field

from ft_profiling.analysis.time.cycles import Downtime, JobTimeline
from ft_profiling.analysis.timeline.intervals import clamp, seconds, union
from ft_profiling.analysis.timeline.progress import StepProgress, lead_attempt, median_step
from ft_profiling.model.history import Attempt
from ft_profiling.model.report import Goodput
from ft_profiling.model.vocabulary import SHARES, Share

_Numbers = tuple[int, int]  # the first and the last of a range of steps


@dataclass(eq=False)
class TrainingRun:
    """The steps of one attempt, and the downtime that put an end to them."""

    progress: StepProgress
    ended_by: Downtime | None = None
    redone: list[_Numbers] = field(default_factory=list)
    estimated: bool = False


@dataclass
class TimeBreakdown:
    """The job's goodput, with the figures behind it that advice needs."""

    goodput: Goodput | None
    lost: dict[Downtime, float]  # with the steps that each cycle's cause undid
    runs: list[TrainingRun]
    median_step: float | None


def break_down_time(timeline: JobTimeline) -> TimeBreakdown:
    runs = _runs_after(timeline.downtimes)
    distinct = list(dict.fromkeys(runs.values()))
    lost = {downtime: downtime.lost for downtime in timeline.downtimes}
    if not distinct:
        return TimeBreakdown(None, lost, [], None)
    _mark_redone(distinct)
    step = median_step(run.progress for run in distinct)
    shares = dict.fromkeys(SHARES, 0.0)
    for downtime in timeline.downtimes:
        run = runs.get(downtime)
        first_step = step if run and downtime.ended_by == "step" else None
        credit = _book_cycle(shares, downtime, first_step)
        lost[downtime] -= credit if downtime.kind != "startup" else 0.0
        if run:
            end = downtime.following.start if downtime.following else timeline.end
            lost[run.ended_by or downtime] += _book_training(shares, run, downtime.end, end, credit)
    wall = seconds(timeline.end - timeline.start)
    rounded = {name: seconds(value) for name, value in shares.items()}
    goodput = Goodput(
        ratio=round(min(1.0, rounded["productive"] / wall), 6) if wall else 0.0,
        redone_steps=sum(last - first + 1 for run in distinct for first, last in run.redone),
        estimated=any(run.estimated for run in distinct),
        seconds={**rounded, "other": seconds(wall - sum(rounded.values()))},
    )
    return TimeBreakdown(goodput, lost, distinct, step)


def _runs_after(downtimes: list[Downtime]) -> dict[Downtime, TrainingRun]:
    """Return the run that followed each cycle. A run outlasts cycles of other nodes only."""
    by_lead: dict[Attempt, TrainingRun] = {}
    runs = {}
    for downtime in downtimes:
        running = downtime.transition.running
        if (lead := lead_attempt(running)) and lead.steps:
            if lead not in by_lead:
                by_lead[lead] = TrainingRun(StepProgress(lead, lead.steps, running))
            runs[downtime] = by_lead[lead]
            runs[downtime].ended_by = downtime.following
    return runs


def _cut_short(run: TrainingRun) -> bool:
    downtime = run.ended_by
    if downtime is None or downtime.cause is None or downtime.cause.type == "relaunch":
        return False
    return downtime.cause.is_failure or downtime.kind == "restart"


def _mark_redone(runs: list[TrainingRun]) -> None:
    last = runs[-1]
    repeated: list[_Numbers] = []
    if _cut_short(last) and last.progress.numbered:
        last.estimated = True
        saved = [run.progress.checkpointed for run in runs if run.progress.numbered]
        known = [number for number in saved if number is not None]
        # An attempt that resumed at a step proves a checkpoint before it.
        safe = max([*known[-1:], last.progress.first - 1])
        repeated = [(safe + 1, max(run.progress.last for run in runs))]
    resumed_with_numbers = True
    for run in reversed(runs):
        progress = run.progress
        if progress.numbered and resumed_with_numbers:
            run.redone = _within(repeated, progress.first, progress.last)
        elif _cut_short(run):
            first = progress.first if progress.checkpointed is None else progress.checkpointed + 1
            run.redone = [(first, progress.last)] if first <= progress.last else []
            run.estimated = True
        if progress.numbered:
            repeated = _joined([*repeated, (progress.first, progress.last)])
        resumed_with_numbers = progress.numbered


def _within(ranges: list[_Numbers], low: int, high: int) -> list[_Numbers]:
    clipped = ((max(first, low), min(last, high)) for first, last in ranges)
    return [(first, last) for first, last in clipped if first <= last]


def _joined(ranges: list[_Numbers]) -> list[_Numbers]:
    merged = union((first, last + 1) for first, last in ranges if first <= last)
    return [(int(first), int(end) - 1) for first, end in merged]


def _book_cycle(shares: dict[Share, float], downtime: Downtime, first_step: float | None) -> float:
    """Returns the time taken off the cycle for its first step."""
    rescheduling = downtime.time_in("rescheduling")
    own = downtime.end - downtime.start - rescheduling
    credit = min(first_step or 0.0, own)
    shares["rescheduling"] += rescheduling
    shares["startup" if downtime.kind == "startup" else "restart"] += own - credit
    return credit


def _book_training(
    shares: dict[Share, float], run: TrainingRun, start: float, end: float, first_step: float
) -> float:
    """Returns the part that was redone."""
    progress = run.progress

    def working(since: float, until: float) -> float:
        return progress.working(clamp(since, start, end), clamp(until, start, end))

    redone = sum(working(progress.time_of(a - 1), progress.time_of(b)) for a, b in run.redone)
    if run.redone and run.redone[0][0] == progress.first:
        redone += first_step
    shares["productive"] += first_step + working(progress.first_at, progress.last_at) - redone
    if _cut_short(run):
        redone += working(progress.last_at, end)
    shares["redone"] += redone
    shares["checkpoint"] += progress.saving.within(start, end)
    return redone
