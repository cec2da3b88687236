"""The time between an attempt's steps that went into neither steps nor saves."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ft_profiling.analysis.blame.hang_detection import worked_until
from ft_profiling.analysis.timeline import pace
from ft_profiling.analysis.timeline.intervals import Coverage, Interval, first_part, union
from ft_profiling.analysis.timeline.progress import (
    MOST_NODES_PLACED,
    StepInterval,
    StepProgress,
    lead_attempt,
)
from ft_profiling.model.history import Attempt, LongSteps, RankActivity
from ft_profiling.model.vocabulary import SlowdownKind
from ft_profiling.worker.slot import EVAL_MODE, EVALUATION

COMPUTING = "computing"

_VAGUENESS: dict[str | None, int] = {EVALUATION: 1, EVAL_MODE: 2}  # beside the script's own names
_NEIGHBOURS = 11
_ENOUGH_NEIGHBOURS = 3
# Side work that leaves less of a step than this has the step's own work inside it.
_LEAST_OWN_SHARE = 0.1
# Ranks end a step a little apart, so so much of their side work may reach into the next.
_SLIVER = 0.05


@dataclass
class Pause:
    """Its intervals have the right length, and lie in the right interval between steps."""

    kind: SlowdownKind
    between: StepInterval
    intervals: list[Interval] = field(default_factory=list)
    count: int = 1  # where the journal has only the sum of several
    busy_s: float = 0.0  # for which every rank computed, beyond the usual steps
    occupied_s: float = 0.0  # by saves and side work, which may be what they computed
    name: str | None = None  # this and the rest only of side work
    ranks: set[int] = field(default_factory=set)
    nodes: set[str] = field(default_factory=set)
    joined: bool = False  # it is a part of a sum, which does not say of how many

    @property
    def seconds(self) -> float:
        return sum(end - start for start, end in self.intervals)


def find_pauses(progress: StepProgress, attempts: Sequence[Attempt], end: float) -> list[Pause]:
    """Only what makes a step longer than its neighbours is a pause."""
    side_work = _side_work_by_interval(progress, attempts, end)
    pauses = side_work.pop(len(progress.intervals), [])
    pauses += _work_after_the_last_step(progress, attempts, pauses, end)
    for index, waits in _joined_waits(progress, attempts):
        side_work[index] = _apart([*side_work.get(index, []), waits], progress.saving)
    paces = _Paces(progress, side_work, bool(_long_steps(lead_attempt(attempts))))
    for index in sorted({*side_work, *paces.suspicious}):
        pauses += _pauses_in(progress, index, side_work.get(index, []), paces, attempts)
    return sorted((it for it in pauses if it.intervals), key=lambda it: it.intervals[0])


def _pauses_in(
    progress: StepProgress,
    index: int,
    side_work: list[Pause],
    paces: "_Paces",
    attempts: Sequence[Attempt],
) -> Iterator[Pause]:
    between, usual = progress.intervals[index], paces.around(index)
    excess = progress.working(between.start, between.end) - usual * between.steps
    for pause in side_work:
        pause.intervals = first_part(pause.intervals, excess)
        excess -= pause.seconds
        yield pause
    long = excess + usual * between.steps >= pace.long_after(usual, paces.spread, between.steps)
    if long and between.end not in progress.waits_end_at:
        taken = Coverage(it for pause in side_work for it in pause.intervals)
        gaps = progress.saving.gaps(between.start, between.end)
        rest = first_part((it for gap in gaps for it in taken.gaps(*gap)), excess)
        busy_s = max(0.0, _least_busy(progress, index, attempts) - usual * between.steps)
        occupied_s = between.end - between.start - usual * between.steps - excess
        yield Pause("stall", between, rest, busy_s=busy_s, occupied_s=occupied_s)


def _long_steps(attempt: Attempt | None) -> dict[int, LongSteps]:
    return (attempt and attempt.steps and attempt.steps.long) or {}


def _least_busy(progress: StepProgress, index: int, attempts: Sequence[Attempt]) -> float:
    """Other nodes keep fewer steps, so theirs can be compared only where this is a single one."""
    number, single = progress.numbers[index + 1], progress.intervals[index].steps == 1
    nodes = map(_long_steps, attempts if single else [lead_attempt(attempts)])
    return min((long[number].busy_s for long in nodes if number in long), default=0.0)


def _joined_waits(
    progress: StepProgress, attempts: Sequence[Attempt]
) -> Iterator[tuple[int, Pause]]:
    """Among many steps that were not all kept, only the agent could see them."""
    lead = lead_attempt(attempts)
    if lead is None or lead.steps is None or lead.steps.on_accelerator:
        return
    for number, long in _long_steps(lead).items():
        index = bisect_left(progress.numbers, number) - 1
        if long.waits and 0 <= index < len(progress.intervals):
            between = progress.intervals[index]
            if between.steps > 1:
                last = [(max(between.start, between.end - long.waited_s), between.end)]
                yield index, Pause("stall", between, last, count=long.waits)


def _work_after_the_last_step(
    progress: StepProgress, attempts: Sequence[Attempt], known: list[Pause], end: float
) -> Iterator[Pause]:
    """It may have held steps that we could not see."""
    last = progress.interval(len(progress.intervals), end)
    latest = (attempt.stalls[-1] for attempt in attempts if attempt.stalls)
    until = worked_until([stall for stall in latest if stall.seen_at > last.start])
    if until and until - last.start > max([0.0, *(b - a for a, b, _ in progress.intervals)]):
        taken = Coverage([*progress.saves, *(it for pause in known for it in pause.intervals)])
        ranks = {state.rank for a in attempts for stall in a.stalls[-1:] for state in stall.ranks}
        gaps = taken.gaps(last.start, min(until, end))
        yield Pause("side_work", last, gaps, name=COMPUTING, ranks=ranks)


class _Paces:
    """How long the steps of an attempt take without their saves and side work."""

    def __init__(
        self, progress: StepProgress, side_work: dict[int, list[Pause]], measured: bool
    ) -> None:
        self._indexes: list[int] = []
        self._times: list[pace.StepTime] = []
        for index, (time, steps) in enumerate(progress.step_times):
            own = time
            if index in side_work:
                own -= sum(pause.seconds for pause in side_work[index]) / steps
            waited = any(pause.kind == "stall" for pause in side_work.get(index, ()))
            if own >= _LEAST_OWN_SHARE * time or (waited and own > 0):
                self._indexes.append(index)
                self._times.append((own, steps))
        recurring = self._set_aside_recurring_pauses(measured)
        rough = pace.rough_paces(self._times)
        self.spread = pace.spread_of(self._times, rough)
        self.suspicious = recurring + [
            index
            for index, (time, steps), usual in zip(self._indexes, self._times, rough, strict=True)
            if (time - usual) * steps >= pace.LEAST_PAUSE_S / 2
            and time * steps >= (pace.long_after(usual, self.spread, steps) + usual * steps) / 2
        ]

    def _set_aside_recurring_pauses(self, measured: bool) -> list[int]:
        """Those with short steps on both sides: a pace that changes for good holds no pause."""
        long: list[bool] = []
        for block in pace.in_blocks(self._times):
            longest = max(pace.below_any_gap(block, measured))
            long += (time > longest for time in block)
        if not any(long):
            return []
        apart = {
            n
            for n in range(len(long))
            if long[n]
            and not all(long[max(0, n - _NEIGHBOURS) : n] or [False])
            and not all(long[n + 1 : n + 1 + _NEIGHBOURS] or [False])
        }
        found = [self._indexes[n] for n in sorted(apart)]
        self._indexes = [index for n, index in enumerate(self._indexes) if n not in apart]
        self._times = [time for n, time in enumerate(self._times) if n not in apart]
        return found

    def around(self, index: int) -> float:
        """The slower of the paces before and after, so that a lasting change is no pause."""
        first, last = bisect_left(self._indexes, index), bisect_left(self._indexes, index + 1)
        before = self._times[max(0, first - _NEIGHBOURS) : first]
        after = self._times[last : last + _NEIGHBOURS]
        if _steps_in(after) < _ENOUGH_NEIGHBOURS:
            after = [*before[len(after) - _ENOUGH_NEIGHBOURS - 1 :], *after] or self._times
        sides = [before, after] if _steps_in(before) >= _ENOUGH_NEIGHBOURS else [[*before, *after]]
        return max(pace.quantile(side, 0.5) for side in sides)


def _steps_in(times: list[pace.StepTime]) -> int:
    return sum(steps for _, steps in times)


def _side_work_by_interval(
    progress: StepProgress, attempts: Sequence[Attempt], end: float
) -> dict[int, list[Pause]]:
    found: dict[int, dict[str, Pause]] = defaultdict(dict)
    joining = [a for a in attempts if any(work.since for work in a.side_work)][:MOST_NODES_PLACED]
    for attempt in attempts:
        for work in attempt.side_work:
            for index, part in _parts_of(work, progress, end, attempt in joining):
                if work.name not in found[index]:
                    between = progress.interval(index, end)
                    found[index][work.name] = Pause("side_work", between, name=work.name)
                pause = found[index][work.name]
                pause.intervals.append(part)
                pause.ranks.update(work.ranks)
                pause.nodes.add(attempt.node.id)
                pause.joined |= bool(work.since)
    return {index: _apart(list(named.values()), progress.saving) for index, named in found.items()}


def _parts_of(
    work: RankActivity, progress: StepProgress, end: float, placed: bool
) -> Iterator[tuple[int, Interval]]:
    """Yield each with the index of its interval between steps."""
    whole = [(work.start, work.end)]
    if work.since:
        whole = progress.place(work.since, work.end, work.end - work.start) if placed else []
    for since, until in whole:
        for index in progress.intervals_in(since, until):
            between = progress.interval(index, end)
            part = max(since, between.start), min(until, between.end)
            if part[1] - part[0] >= _SLIVER * (until - since):
                yield index, part


def _apart(pauses: list[Pause], saving: Coverage) -> list[Pause]:
    """A save inside side work is a save. Of two that overlap, the better known gets the time."""
    for pause in pauses:
        pause.intervals = [gap for it in union(pause.intervals) for gap in saving.gaps(*it)]
    pauses.sort(key=lambda it: (it.kind == "stall", _VAGUENESS.get(it.name, 0), -it.seconds))
    taken: list[Interval] = []
    for pause in pauses:
        earlier = Coverage(taken)
        pause.intervals = [gap for it in pause.intervals for gap in earlier.gaps(*it)]
        taken += pause.intervals
    return pauses
