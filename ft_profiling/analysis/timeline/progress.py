"""The job's steps in one attempt, as a function of time."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from ft_profiling.analysis.timeline import pace
from ft_profiling.analysis.timeline.host_clock import HostClock
from ft_profiling.analysis.timeline.intervals import Coverage, Interval, first_part
from ft_profiling.analysis.timeline.run_ahead import Step, without_run_ahead
from ft_profiling.model.history import Attempt, Save, Steps

# Joined records are costly to place, and the nodes of a job have much the same ones.
MOST_NODES_PLACED = 8


class Stride(NamedTuple):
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


class StepProgress:
    def __init__(self, lead: Attempt, steps: Steps, attempts: Sequence[Attempt]) -> None:
        self.numbered, self.on_accelerator = steps.numbered, steps.on_accelerator
        kept, self.waits_end_at = _level_with_the_device(lead, steps)
        self._numbers, self._times = [number for number, _ in kept], [at for _, at in kept]
        self.first, self.last = self._numbers[0], self._numbers[-1]
        self.first_at, self.last_at = self._times[0], self._times[-1]
        self.attempts, self._source = attempts, steps.source
        self.saving = Coverage(self._blocked(lead))
        joining = [it for it in dict.fromkeys([lead, *attempts]) if any(s.since for s in it.saves)]
        joined = [save for it in joining[:MOST_NODES_PLACED] for save in it.saves if save.since]
        if joined:
            placed = (self.place(it.since or 0.0, it.end, it.end - it.start) for it in joined)
            self.saving = Coverage(
                [*self.saving.intervals, *(it for some in placed for it in some)]
            )

    @classmethod
    def of(cls, attempts: Sequence[Attempt]) -> "StepProgress | None":
        lead = lead_attempt(attempts)
        return cls(lead, lead.steps, attempts) if lead and lead.steps else None

    def _blocked(self, lead: Attempt) -> list[Interval]:
        """Return when saves held up the lead rank: another's did only after its last step in it."""
        times, found = self._times, []
        latest: dict[int, Interval] = {}  # by the step after it
        for attempt in self.attempts:
            for save in attempt.saves:
                start, end = save.start, save.end
                if save.since or end <= start:
                    continue
                after = bisect_right(times, end)
                if after and times[after - 1] > start and not (attempt is lead and save.by_lead):
                    start = times[after - 1]
                # Thousands of ranks save at once, and most add nothing to what is known.
                known = latest.get(after)
                if known is None or start < known[0] or end > known[1]:
                    latest[after] = (start, end)
                    found.append((start, end))
        return found

    def place(self, since: float, until: float, seconds: float) -> list[Interval]:
        """Say where saves or side work lay of which only the sum is known: in the longer steps."""
        strides = [self.stride(index, until) for index in self.strides_in(since, until)]
        spent = [self.working(it.start, it.end) for it in strides]
        times = [(time / it.steps, it.steps) for time, it in zip(spent, strides, strict=True)]
        usual = pace.quantile(times, 0.25)
        excess = [max(0.0, time - usual) * steps for time, steps in times]
        explained = min(1.0, seconds / (sum(excess) or 1.0))
        rest = (seconds - explained * sum(excess)) / (sum(steps for _, steps in times) or 1)
        return [
            part
            for it, more in zip(strides, excess, strict=True)
            for part in first_part(self.saving.gaps(*it[:2]), more * explained + rest * it.steps)
        ]

    def strides_in(self, since: float, until: float) -> range:
        """Return the indexes of the strides that overlap a stretch."""
        return range(max(0, bisect_right(self._times, since) - 1), bisect_left(self._times, until))

    def stride(self, index: int, end: float) -> Stride:
        """The last one runs from the last step to `end`, and counts as one step."""
        return self.strides[index] if index < len(self.strides) else Stride(self.last_at, end, 1)

    @cached_property
    def strides(self) -> list[Stride]:
        pairs = pairwise(zip(self._numbers, self._times, strict=True))
        return [Stride(since, until, b - a) for (a, since), (b, until) in pairs]

    @cached_property
    def saves(self) -> list[tuple[int, Save]]:
        """Each save with the step that it holds. One made before any has the number before.

        Thousands of ranks save at once. Of saves that differ only in time, the last is kept.
        """
        found: dict[tuple[object, ...], tuple[int, Save]] = {}
        for attempt in reversed(self.attempts):
            counts_alike = attempt.steps is not None and attempt.steps.source == self._source
            for it in reversed(attempt.saves):
                if it.step is not None and counts_alike:
                    step = min(it.step, self.last)
                elif it.end > self.first_at:
                    step = self._numbers[bisect_right(self._times, it.end) - 1]
                else:
                    step = self.first - 1
                key = step, it.step, it.completed, it.keys, it.size, it.for_torch, not it.since
                if key not in found:
                    found[key] = step, it
        return list(reversed(found.values()))

    @cached_property
    def checkpoints(self) -> dict[int, int]:
        """The steps whose save all ranks finished, with the size of the largest file, or 0."""
        whole: dict[int, int] = {}
        cut = set()
        for step, save in self.saves:
            if save.completed:
                whole[step] = max(save.size, whole.get(step, 0))
            elif save.step is not None and not save.keys:
                cut.add(step)
        return {
            step: size for step, size in whole.items() if step >= self.first and step not in cut
        }

    @property
    def checkpointed(self) -> int | None:
        return max(self.checkpoints, default=None)

    def time_of(self, number: int) -> float:
        """When a step completed, clamped to the first and the last."""
        index = bisect_left(self._numbers, number)
        if index == 0 or index == len(self._numbers):
            return self.last_at if index else self.first_at
        before, after = self._numbers[index - 1 : index + 1]
        since, until = self._times[index - 1 : index + 1]
        return until - (after - number) / (after - before) * (until - since)

    def working(self, start: float, end: float) -> float:
        return max(0.0, end - start - self.saving.within(start, end))

    @cached_property
    def step_times(self) -> list[pace.StepTime]:
        """For each stride, without its saves."""
        return [(self.working(start, end) / steps, steps) for start, end, steps in self.strides]


def median_step(progresses: Iterable[StepProgress]) -> float | None:
    return pace.median_of(entry for progress in progresses for entry in progress.step_times)
