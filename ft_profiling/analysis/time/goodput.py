"""Where the job's wall time went, by the definitions in docs/report.md."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ft_profiling.analysis.time.guesses import evaluations_are_told
from ft_profiling.analysis.time.missing_ranks import missing_ranks
from ft_profiling.analysis.time.replicas import held_up, steps_held_up
from ft_profiling.analysis.time.rounds import Round
from ft_profiling.analysis.time.runs import TrainingRun, runs_after
from ft_profiling.analysis.timeline.intervals import Coverage, clamp, seconds
from ft_profiling.analysis.timeline.progress import median_step
from ft_profiling.model.report import Goodput
from ft_profiling.model.vocabulary import SHARES, Outcome, Share

_SAVED_AT_ONCE_S = 0.01


@dataclass
class TimeBreakdown:
    """The job's goodput and losses, with the figures behind them."""

    lost: dict[Round, float]  # with the steps that each cycle's cause undid
    run_after: dict[Round, TrainingRun]
    goodput: Goodput | None = None
    median_step: float | None = None
    stalled: dict[Round, float] = field(default_factory=dict)  # in the training after each
    first_steps: dict[Round, float] = field(default_factory=dict)  # taken off each cycle
    degraded: dict[Round, float] = field(default_factory=dict)  # by the cycle that took the ranks
    idle_device_s: dict[Round, float] = field(default_factory=dict)  # the same, of those ranks
    never_trained: bool = False  # it has no steps because it made none, not because we saw none

    @property
    def runs(self) -> list[TrainingRun]:
        return list(dict.fromkeys(self.run_after.values()))

    @property
    def lost_s(self) -> float:
        return seconds(sum(self.lost.values()) + sum(self.stalled.values()))

    def device_seconds(self, usual_size: int) -> float:
        lost = sum(self.device_seconds_of(summary, usual_size) for summary in self.lost)
        stalled = self.stalled.items()
        return lost + sum(spent * (summary.world_size or usual_size) for summary, spent in stalled)

    def device_seconds_of(self, summary: Round, usual_size: int) -> float:
        """A job in the queue holds no devices."""
        queued = summary.rescheduling_s - summary.parked_s
        held = self.lost[summary] - queued - self.degraded.get(summary, 0.0)
        size = summary.teardown.world_size or usual_size
        return held * size + self.idle_device_s.get(summary, 0.0)


def break_down_time(rounds: Sequence[Round], outcome: Outcome) -> TimeBreakdown:
    lost = {r: 0.0 if r.cycle.kind == "startup" else r.end - r.start - r.parked_s for r in rounds}
    breakdown = TimeBreakdown(lost, runs_after(rounds))
    failed = outcome == "failed" or (rounds[-1].cycle.kind == "final" and rounds[-1].failed)
    if breakdown.run_after:
        _book_all(breakdown, rounds, failed)
    elif failed and not any(summary.may_have_trained for summary in rounds):
        breakdown.never_trained = True
        breakdown.lost = {r: r.until - r.start - r.parked_s for r in rounds}
    return breakdown


def _book_all(breakdown: TimeBreakdown, rounds: Sequence[Round], failed: bool) -> None:
    breakdown.median_step = step = median_step(run.progress for run in breakdown.runs)
    shares = dict.fromkeys(SHARES, 0.0)
    _book_holdups(breakdown, [summary for summary in rounds if summary.of_a_replica], step or 0.0)
    for summary, missing in missing_ranks(rounds):
        run, stepped = breakdown.run_after.get(summary), summary.cycle.ended_by == "step"
        first_step = step if run and stepped else None
        credit = 0.0 if summary.of_a_replica else _book_cycle(shares, summary, first_step)
        breakdown.first_steps[summary] = credit
        if summary.cycle.kind != "startup":
            breakdown.lost[summary] -= credit
        elif not stepped and failed:
            breakdown.lost[summary] = summary.end - summary.start
        if run:
            booked = _training(run, summary.trains_from, summary.until, credit)
            full_size = (summary.world_size or 0) + sum(missing.values())
            booked["degraded"] = _book_missing(breakdown, missing, full_size, booked["productive"])
            booked["degraded"] += _book_absent(breakdown, summary, run)
            booked["productive"] -= booked["degraded"]
            shares.update({name: shares[name] + spent for name, spent in booked.items()})
            run.redone_s += booked["redone"]
            run.kept_s += booked["productive"]
            run.to_redo_s += booked["productive"] + booked["slow"] + booked["side_work"]
            breakdown.lost[run.ended_by or summary] += booked["redone"]
            breakdown.stalled[summary] = booked["stalled"]
    wall = seconds(rounds[-1].until - rounds[0].start)
    rounded = {name: seconds(value) for name, value in shares.items()}
    runs = breakdown.runs
    unknown = [run for run in runs if run.unknown and run.redone_steps < run.redone_steps_at_most]
    base = wall - rounded["parked"]
    unsaved_steps, unsaved_s = _unsaved(runs[-1])
    breakdown.goodput = Goodput(
        ratio=round(min(1.0, rounded["productive"] / base), 6) if base > 0 else 0.0,
        redone_steps=None if unknown else sum(run.redone_steps for run in runs),
        redone_steps_at_most=sum(run.redone_steps_at_most for run in runs) + unsaved_steps,
        maybe_redone_s=seconds(sum(run.to_redo_s for run in unknown) + unsaved_s),
        guessed_s=seconds(_guessed_s(runs)),
        estimated=any(run.estimated for run in runs),
        seconds={**rounded, "other": seconds(wall - sum(rounded.values()))},
    )


def _guessed_s(runs: Sequence[TrainingRun]) -> float:
    paused = ((run.training.pauses[n].slowdown, s) for run in runs for n, s in run.paused_s.items())
    by_signs = sum(spent for why, spent in paused if why.kind == "side_work" and not why.certain)
    if any(evaluations_are_told(run.training.pauses) for run in runs):
        return by_signs
    return by_signs + sum(min(run.training.overlong_s, run.kept_s) for run in runs)


def _unsaved(run: TrainingRun) -> tuple[int, float]:
    """The steps that a job which was stopped will redo if it is resumed, and their time."""
    progress, saved = run.progress, run.unsaved_since
    if saved is None:
        return 0, 0.0
    steps = progress.last - saved
    return steps, run.to_redo_s * steps / (progress.last - run.beginning.step)


def _book_missing(
    breakdown: TimeBreakdown, missing: Mapping[Round, int], full_size: int, kept_s: float
) -> float:
    """Returns the missing ranks' share of the time in steps that were kept."""
    degraded = 0.0
    for taker, ranks in missing.items():
        spent = kept_s * ranks / full_size
        breakdown.lost[taker] += spent
        breakdown.degraded[taker] = breakdown.degraded.get(taker, 0.0) + spent
        breakdown.idle_device_s[taker] = breakdown.idle_device_s.get(taker, 0.0) + kept_s * ranks
        degraded += spent
    return degraded


def _book_holdups(breakdown: TimeBreakdown, of_replicas: list[Round], step: float) -> None:
    """Of a replica's cycle, only the time for which it held up the others is lost in full."""
    taken: set[tuple[TrainingRun, int]] = set()
    for summary in of_replicas:
        run, breakdown.lost[summary] = breakdown.run_after[summary], 0.0
        back_at = summary.end if summary.cycle.ended_by == "step" else None
        for index in steps_held_up(run.progress, summary.start, back_at):
            if summary.start < summary.end and (run, index) not in taken:
                taken.add((run, index))
                run.training, held = held_up(run.training, index, step)
                run.held += held
                breakdown.lost[summary] += sum(end - start for start, end in held)


def _book_absent(breakdown: TimeBreakdown, summary: Round, run: TrainingRun) -> float:
    """As `_book_missing`, for replicas, which stay away for longer than the round may last."""
    degraded, aside = 0.0, replace(run, paused_s={}, slow_s={})
    for until, ranks in summary.absent:
        until = min(until, run.progress.times[-1])
        kept_s = _training(aside, summary.trains_from, until, 0.0)["productive"]
        degraded += _book_missing(breakdown, {summary: ranks}, summary.world_size or 1, kept_s)
    return degraded


def _book_cycle(shares: dict[Share, float], summary: Round, first_step: float | None) -> float:
    """Returns the time taken off the cycle for its first step."""
    own = summary.end - summary.start - summary.rescheduling_s
    credit = min(first_step or 0.0, own)
    shares["rescheduling"] += summary.rescheduling_s - summary.parked_s
    shares["parked"] += summary.parked_s
    shares["startup" if summary.cycle.kind == "startup" else "restart"] += own - credit
    return credit


def _saved_from(run: TrainingRun, step: int) -> float:
    """What came between a step and its save is in the checkpoint too."""
    stepped, following = run.progress.time_of(step), run.progress.time_of(step + 1)
    saves = run.progress.saving.intervals if step in run.checkpoints else ()
    began = next((start for start, _ in saves if stepped <= start < following), stepped)
    return began if began - stepped > _SAVED_AT_ONCE_S else stepped


def _training(run: TrainingRun, start: float, end: float, first_step: float) -> dict[Share, float]:
    """Divide the time between two cycles. The run notes how much of each pause and lag counted."""
    progress, first_redone, pauses = run.progress, run.first_redone, run.training.pauses
    first_at, last_at = progress.times[0], progress.times[-1]
    # Side work is done again with the steps around it, but not if it came before them all.
    kept_until = last_at if first_redone is None else _saved_from(run, first_redone - 1)
    side_work_until = end if first_redone is None else min(end, progress.time_of(first_redone))
    until = {"stall": end, "side_work": side_work_until}
    paused, counted = dict.fromkeys(until, 0.0), []
    for index, (_, intervals, slowdown) in enumerate(pauses):
        own = Coverage((max(a, start), min(b, until[slowdown.kind])) for a, b in intervals)
        paused[slowdown.kind] += own.within(start, end)
        run.paused_s[index] = run.paused_s.get(index, 0.0) + own.within(start, end)
        counted += own.intervals
    pausing = Coverage([*counted, *run.held])

    def in_steps(since: float, to: float) -> float:
        since, to = clamp(since, start, end), clamp(to, start, end)
        return progress.working(since, to) - pausing.within(since, to)

    def at_its_own_pace(since: float, to: float) -> tuple[float, float]:
        """Return that time, and what lags added to it."""
        slow = 0.0
        for index, lag in enumerate(run.training.lags):
            overlapping = (cost for cost in lag.costs if cost.start < to and cost.end > since)
            spent = sum(share * in_steps(max(since, a), min(to, b)) for a, b, share in overlapping)
            spent = min(spent, in_steps(since, to) - slow)
            run.slow_s[index] = run.slow_s.get(index, 0.0) + spent
            slow += 0.0 if lag.slowdown.at_most else spent
        return in_steps(since, to) - slow, slow

    kept, slow_in_kept = at_its_own_pace(first_at, kept_until)
    redone, slow_in_redone = at_its_own_pace(kept_until, end if run.cut_short else last_at)
    first_is_kept = first_redone != progress.first
    return {
        "productive": kept + first_step * first_is_kept,
        "redone": redone + slow_in_redone + first_step * (not first_is_kept),
        "slow": slow_in_kept,
        "checkpoint": progress.saving.within(start, end),
        "restart": Coverage(run.held).within(start, end),
        "stalled": paused["stall"],
        "side_work": paused["side_work"],
    }
