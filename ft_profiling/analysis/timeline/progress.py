"""The job's steps in one attempt, as a function of time."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import pairwise

from ft_profiling.analysis.timeline.intervals import Coverage, Interval
from ft_profiling.model.history import Attempt, Steps


def lead_attempt(attempts: Iterable[Attempt]) -> Attempt | None:
    """The attempt that holds the lowest rank that reports steps."""
    stepping = {a: (a.steps.rank or 0, a.group_rank or 0, a.node.id) for a in attempts if a.steps}
    return min(stepping, key=stepping.__getitem__, default=None)


class StepProgress:
    def __init__(self, lead: Attempt, steps: Steps, attempts: Sequence[Attempt]) -> None:
        self.numbered = steps.numbered
        self._numbers, self._times = [steps.numbers[0]], [steps.times[0]]
        for number, moment in zip(steps.numbers, steps.times, strict=True):
            if number > self._numbers[-1]:
                self._numbers.append(number)
                self._times.append(max(moment, self._times[-1]))
        self.first, self.last = self._numbers[0], self._numbers[-1]
        self.first_at, self.last_at = self._times[0], self._times[-1]
        self.saving = Coverage(self._blocked(lead, attempts))
        ends = [save.end for attempt in attempts for save in attempt.saves if save.completed]
        last_save = max(ends, default=self.first_at)
        self.checkpointed = self.number_at(last_save) if last_save > self.first_at else None

    @classmethod
    def of(cls, attempts: Sequence[Attempt]) -> "StepProgress | None":
        lead = lead_attempt(attempts)
        return cls(lead, lead.steps, attempts) if lead and lead.steps else None

    def _blocked(self, lead: Attempt, attempts: Sequence[Attempt]) -> list[Interval]:
        """Return when saves held up the lead rank: another's did only after its last step in it."""
        times, found = self._times, []
        latest: dict[int, Interval] = {}  # by the step after it
        for attempt in attempts:
            for save in attempt.saves:
                start, end = save.start, save.end
                after = bisect_right(times, end)
                if after and times[after - 1] > start and not (attempt is lead and save.by_lead):
                    start = times[after - 1]
                # Thousands of ranks save at once, and most add nothing to what is known.
                known = latest.get(after)
                if known is None or start < known[0] or end > known[1]:
                    latest[after] = (start, end)
                    found.append((start, end))
        return found

    def time_of(self, number: int) -> float:
        """When a step completed, clamped to the first and the last."""
        index = bisect_left(self._numbers, number)
        if index == 0 or index == len(self._numbers):
            return self.last_at if index else self.first_at
        before, after = self._numbers[index - 1 : index + 1]
        since, until = self._times[index - 1 : index + 1]
        return until - (after - number) / (after - before) * (until - since)

    def number_at(self, moment: float) -> int:
        """The last step known to have completed by then."""
        return self._numbers[max(0, bisect_right(self._times, moment) - 1)]

    def working(self, start: float, end: float) -> float:
        return max(0.0, end - start - self.saving.within(start, end))

    def step_times(self) -> list[tuple[float, int]]:
        """Each step time with the number of steps that took it."""
        pairs = pairwise(zip(self._numbers, self._times, strict=True))
        return [(self.working(since, until) / (b - a), b - a) for (a, since), (b, until) in pairs]


def median_step(progresses: Iterable[StepProgress]) -> float | None:
    times = sorted(entry for progress in progresses for entry in progress.step_times())
    total, seen = sum(count for _, count in times), 0
    for index, (duration, count) in enumerate(times):
        seen += count
        if 2 * seen == total:
            return (duration + times[index + 1][0]) / 2
        if 2 * seen > total:
            return duration
    return None
