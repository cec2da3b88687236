"""The job's steps in one attempt, as a function of time."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, pairwise
from typing import NamedTuple

from ft_profiling.analysis.timeline import pace
from ft_profiling.analysis.timeline.host_clock import HostClock
from ft_profiling.analysis.timeline.intervals import Coverage, Interval, first_part, union
from ft_profiling.analysis.timeline.run_ahead import Step, without_run_ahead
from ft_profiling.model.history import Attempt, Steps

# Joined records are costly to place, and the nodes of a job have much the same ones.
MOST_NODES_PLACED = 8


class StepInterval(NamedTuple):
    """From one recorded step to the next, which may be many steps later."""

    start: float
    end: float
    steps: int


def lead_attempt(attempts: Iterable[Attempt]) -> Attempt | None:
    """The attempt that holds the lowest rank that reports steps."""
    stepping = {a: (a.steps.rank or 0, a.group_rank or 0, a.node.id) for a in attempts if a.steps}
    return min(stepping, key=stepping.__getitem__, default=None)


def _in_order(steps: Steps) -> list[Step]:
    found = [(steps.numbers[0], steps.times[0])]
    for number, moment in zip(steps.numbers, steps.times, strict=True):
        if number > found[-1][0]:
            found.append((number, max(moment, found[-1][1])))
    return found


def _level_with_the_device(lead: Attempt, steps: Steps) -> tuple[list[Step], set[float]]:
    """Return the steps that count, and the ends of the long ones that only waited for a device."""
    if not steps.on_accelerator or any(window.on_device for window in lead.splits):
        return without_run_ahead(_in_order(steps), lead.splits), set()
    occupied = [(it.start, it.end) for it in lead.saves if not it.since]
    occupied += [(it.start, it.end) for it in lead.side_work if not it.since]
    clock = HostClock(_in_order(steps), Coverage(occupied))
    return clock.kept, clock.waits_end_at


@dataclass
class StepProgress:
    numbers: list[int]
    times: list[float]
    saves: list[Interval]  # when they held up the lead rank
    waits_end_at: set[float] = field(default_factory=set)  # long steps that waited for a device

    @classmethod
    def of(cls, lead: Attempt, steps: Steps, attempts: Sequence[Attempt]) -> "StepProgress":
        kept, waits_end_at = _level_with_the_device(lead, steps)
        numbers, times = [number for number, _ in kept], [at for _, at in kept]
        exact = cls(numbers, times, union(_blocked(times, lead, attempts)))
        joining = [a for a in dict.fromkeys([lead, *attempts]) if any(s.since for s in a.saves)]
        joined = (save for a in joining[:MOST_NODES_PLACED] for save in a.saves if save.since)
        placed = (
            exact.place(save.since or 0.0, save.end, save.end - save.start) for save in joined
        )
        return cls(numbers, times, union(chain(exact.saves, *placed)), waits_end_at)

    def then(self, later: "StepProgress") -> "StepProgress":
        """The later part begins with the last step of this one."""
        numbers, times = self.numbers + later.numbers[1:], self.times + later.times[1:]
        return StepProgress(numbers, times, self.saves + later.saves)

    @property
    def first(self) -> int:
        return self.numbers[0]

    @property
    def last(self) -> int:
        return self.numbers[-1]

    @cached_property
    def saving(self) -> Coverage:
        return Coverage(self.saves)

    def place(self, since: float, until: float, seconds: float) -> list[Interval]:
        """Say where saves or side work lay of which only the sum is known: in the longer steps."""
        spans = [self.interval(index, until) for index in self.intervals_in(since, until)]
        times = [(self.working(start, end) / steps, steps) for start, end, steps in spans]
        usual = pace.quantile(times, 0.25)
        excess = [max(0.0, time - usual) * steps for time, steps in times]
        explained = min(1.0, seconds / (sum(excess) or 1.0))
        rest = (seconds - explained * sum(excess)) / (sum(steps for _, steps in times) or 1)
        return [
            part
            for (start, end, steps), more in zip(spans, excess, strict=True)
            for part in first_part(self.saving.gaps(start, end), more * explained + rest * steps)
        ]

    def intervals_in(self, since: float, until: float) -> range:
        """Return the indexes of the intervals that overlap a stretch."""
        return range(max(0, bisect_right(self.times, since) - 1), bisect_left(self.times, until))

    def interval(self, index: int, end: float) -> StepInterval:
        """The last one runs from the last step to `end`, and counts as one step."""
        known = self.intervals
        return known[index] if index < len(known) else StepInterval(self.times[-1], end, 1)

    @cached_property
    def intervals(self) -> list[StepInterval]:
        pairs = pairwise(zip(self.numbers, self.times, strict=True))
        return [StepInterval(since, until, b - a) for (a, since), (b, until) in pairs]

    def step_at(self, moment: float) -> int:
        """The last that was completed by then, or the number before the first."""
        index = bisect_right(self.times, moment)
        return self.numbers[index - 1] if index else self.first - 1

    def time_of(self, number: int) -> float:
        """When a step completed, clamped to the first and the last."""
        index = bisect_left(self.numbers, number)
        if index == 0 or index == len(self.numbers):
            return self.times[-1 if index else 0]
        before, after = self.numbers[index - 1 : index + 1]
        since, until = self.times[index - 1 : index + 1]
        return until - (after - number) / (after - before) * (until - since)

    def working(self, start: float, end: float) -> float:
        return max(0.0, end - start - self.saving.within(start, end))

    @cached_property
    def step_times(self) -> list[pace.StepTime]:
        """For each interval, without its saves."""
        return [(self.working(start, end) / steps, steps) for start, end, steps in self.intervals]


def _blocked(times: Sequence[float], lead: Attempt, attempts: Sequence[Attempt]) -> list[Interval]:
    """Return when saves held up the lead rank: another's did only after its last step in it."""
    found = []
    for attempt in attempts:
        for save in (save for save in attempt.saves if not save.since and save.end > save.start):
            start, after = save.start, bisect_right(times, save.end)
            if after and times[after - 1] > start and not (attempt is lead and save.by_lead):
                start = times[after - 1]
            found.append((start, save.end))
    return found


def median_step(progresses: Iterable[StepProgress]) -> float | None:
    return pace.median_of(entry for progress in progresses for entry in progress.step_times)
