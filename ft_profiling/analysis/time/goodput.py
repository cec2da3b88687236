"""Where the job's wall time went, by the definitions in docs/goodput.md."""

from dataclasses import dataclass, field

from ft_profiling.analysis.slow.lags import find_lags
from ft_profiling.analysis.slow.periods import periods_of
from ft_profiling.analysis.time.cycles import Downtime, JobTimeline
from ft_profiling.analysis.time.pauses import find_pauses
from ft_profiling.analysis.time.runs import TrainingRun, runs_after
from ft_profiling.analysis.timeline.intervals import clamp, seconds
from ft_profiling.analysis.timeline.progress import median_step
from ft_profiling.analysis.timeline.transitions import world_size
from ft_profiling.model.report import Goodput
from ft_profiling.model.vocabulary import SHARES, Share

# A worker that never imported torch and ran for longer was probably training, unseen.
_LONGEST_INITIALIZATION_S = 3600.0


@dataclass
class TimeBreakdown:
    """The job's goodput and losses, with the figures behind them."""

    lost: dict[Downtime, float]  # with the steps that each cycle's cause undid
    run_after: dict[Downtime, TrainingRun]
    goodput: Goodput | None = None
    median_step: float | None = None
    stalled: dict[Downtime, float] = field(default_factory=dict)  # in the training after each
    first_steps: dict[Downtime, float] = field(default_factory=dict)  # taken off each cycle
    never_trained: bool = False  # it has no steps because it made none, not because we saw none

    @property
    def runs(self) -> list[TrainingRun]:
        return list(dict.fromkeys(self.run_after.values()))

    @property
    def lost_s(self) -> float:
        return seconds(sum(self.lost.values()) + sum(self.stalled.values()))

    def device_seconds(self, usual_size: int) -> float:
        """A job in the queue holds no devices."""
        lost = sum(
            (spent - it.time_in("rescheduling")) * (world_size(it.transition.ended) or usual_size)
            for it, spent in self.lost.items()
        )
        sizes = {it: world_size(it.transition.running) or usual_size for it in self.stalled}
        return lost + sum(spent * sizes[it] for it, spent in self.stalled.items())


def break_down_time(timeline: JobTimeline) -> TimeBreakdown:
    lost = {downtime: downtime.lost for downtime in timeline.downtimes}
    breakdown = TimeBreakdown(lost, runs_after(timeline.downtimes))
    if breakdown.run_after:
        _book_all(breakdown, timeline)
    elif _failed(timeline) and _never_trained(timeline):
        breakdown.never_trained = True
        breakdown.lost = {it: _next_start(it, timeline) - it.start for it in timeline.downtimes}
    return breakdown


def _failed(timeline: JobTimeline) -> bool:
    last = timeline.downtimes[-1]
    ended_by_failure = last.kind == "final" and last.cause is not None and last.cause.is_failure
    return timeline.outcome == "failed" or ended_by_failure


def _never_trained(timeline: JobTimeline) -> bool:
    """Say whether the probe watched every attempt, and saw neither a step nor a save."""
    for downtime in timeline.downtimes:
        started = [attempt for attempt in downtime.transition.begun if attempt.started]
        watched = [init for attempt in started for init in attempt.unfinished]
        long = _next_start(downtime, timeline) - downtime.end > _LONGEST_INITIALIZATION_S
        uses_torch = any("import_torch" in init.names for init in watched)
        worked = any(attempt.saves or attempt.finished_at for attempt in started)
        if worked or (started and not watched) or (long and not uses_torch):
            return False
    return all("steps" not in a.node.unobserved for a in timeline.downtimes[-1].transition.ended)


def _next_start(downtime: Downtime, timeline: JobTimeline) -> float:
    return downtime.following.start if downtime.following else timeline.end


def _book_all(breakdown: TimeBreakdown, timeline: JobTimeline) -> None:
    breakdown.median_step = step = median_step(run.progress for run in breakdown.runs)
    for it in breakdown.runs:
        it.pauses = find_pauses(it.progress, it.ended_by.start if it.ended_by else timeline.end)
        attempts = it.progress.attempts
        it.periods = periods_of(attempts)
        it.lags = attempts[0].lags or find_lags(attempts, it.periods)
    shares = dict.fromkeys(SHARES, 0.0)
    for downtime in timeline.downtimes:
        run, stepped = breakdown.run_after.get(downtime), downtime.ended_by == "step"
        credit = _book_cycle(shares, downtime, step if run and stepped else None)
        breakdown.first_steps[downtime] = credit
        if downtime.kind != "startup":
            breakdown.lost[downtime] -= credit
        elif not stepped and _failed(timeline):
            breakdown.lost[downtime] = downtime.end - downtime.start
        if run:
            booked = _training(run, downtime.end, _next_start(downtime, timeline), credit)
            shares.update({name: shares[name] + spent for name, spent in booked.items()})
            run.redone_s += booked["redone"]
            breakdown.lost[run.ended_by or downtime] += booked["redone"]
            breakdown.stalled[downtime] = booked["stalled"]
    wall = seconds(timeline.end - timeline.start)
    rounded = {name: seconds(value) for name, value in shares.items()}
    breakdown.goodput = Goodput(
        ratio=round(min(1.0, rounded["productive"] / wall), 6) if wall else 0.0,
        redone_steps=sum(run.redone_steps for run in breakdown.runs),
        estimated=any(run.estimated for run in breakdown.runs),
        seconds={**rounded, "other": seconds(wall - sum(rounded.values()))},
    )


def _book_cycle(shares: dict[Share, float], downtime: Downtime, first_step: float | None) -> float:
    """Returns the time taken off the cycle for its first step."""
    rescheduling = downtime.time_in("rescheduling")
    own = downtime.end - downtime.start - rescheduling
    credit = min(first_step or 0.0, own)
    shares["rescheduling"] += rescheduling
    shares["startup" if downtime.kind == "startup" else "restart"] += own - credit
    return credit


def _training(run: TrainingRun, start: float, end: float, first_step: float) -> dict[Share, float]:
    """Divide the time between two cycles. Each pause notes how much of it counted."""
    progress, first_redone = run.progress, run.first_redone
    # Side work is done again with the steps around it, but not if it came before them all.
    kept_until = progress.last_at if first_redone is None else progress.time_of(first_redone - 1)
    side_work_until = end if first_redone is None else min(end, progress.time_of(first_redone))
    until = {"stall": end, "side_work": side_work_until}

    def in_steps(since: float, to: float) -> float:
        since, to = clamp(since, start, end), clamp(to, start, end)
        paused = sum(it.within(since, min(to, until[it.kind])) for it in run.pauses)
        return progress.working(since, to) - paused

    def at_its_own_pace(since: float, to: float) -> tuple[float, float]:
        """Return that time, and what lags added to it."""
        slow = 0.0
        for index, lag in enumerate(run.lags):
            overlapping = (it for it in lag.tolls if it.start < to and it.end > since)
            spent = sum(share * in_steps(max(since, a), min(to, b)) for a, b, share in overlapping)
            spent = min(spent, in_steps(since, to) - slow)
            run.slow_s[index] = run.slow_s.get(index, 0.0) + spent
            slow += 0.0 if lag.slowdown.at_most else spent
        return in_steps(since, to) - slow, slow

    kept, slow_in_kept = at_its_own_pace(progress.first_at, kept_until)
    redone, slow_in_redone = at_its_own_pace(kept_until, end if run.cut_short else progress.last_at)
    paused = dict.fromkeys(until, 0.0)
    for pause in run.pauses:
        spent = pause.within(start, until[pause.kind])
        paused[pause.kind] += spent
        pause.seconds += spent
    first_is_kept = first_redone != progress.first
    return {
        "productive": kept + first_step * first_is_kept,
        "redone": redone + first_step * (not first_is_kept),
        "slow": slow_in_kept + slow_in_redone,
        "checkpoint": progress.saving.within(start, end),
        "stalled": paused["stall"],
        "side_work": paused["side_work"],
    }
