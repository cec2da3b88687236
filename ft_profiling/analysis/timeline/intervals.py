"""Arithmetic on stretches of time."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate

Interval = tuple[float, float]


def seconds(value: float) -> float:
    """A duration as reports give it: to the microsecond, and never negative."""
    return max(0.0, round(float(value), 6))


def clamp(value: float, low: float, high: float) -> float:
    return max(low, min(value, high))


def union(intervals: Iterable[Interval]) -> list[Interval]:
    merged: list[Interval] = []
    for start, end in sorted(intervals):
        if end < start:
            continue
        if not merged or start > merged[-1][1]:
            merged.append((start, end))
        elif end > merged[-1][1]:
            merged[-1] = (merged[-1][0], end)
    return merged


def first_part(intervals: Iterable[Interval], length: float) -> list[Interval]:
    """Return as many of the intervals as make up this length, the last one cut."""
    part = []
    for start, end in intervals:
        if length > 0:
            part.append((start, min(end, start + length)))
            length -= end - start
    return part


class Coverage:
    """How much of any stretch a set of intervals covers."""

    def __init__(self, intervals: Iterable[Interval]) -> None:
        self.intervals = union(intervals)
        self._starts = [start for start, _ in self.intervals]
        self._totals = list(accumulate(end - start for start, end in self.intervals))

    def within(self, start: float, end: float) -> float:
        return self._up_to(end) - self._up_to(start) if end > start else 0.0

    def gaps(self, start: float, end: float) -> list[Interval]:
        """Return the parts of a stretch that it does not cover."""
        found = []
        first, last = bisect_right(self._starts, start), bisect_right(self._starts, end)
        for since, until in [*self.intervals[max(0, first - 1) : last], (end, end)]:
            if since > start:
                found.append((start, since))
            start = max(start, until)
        return found

    def _up_to(self, moment: float) -> float:
        index = bisect_right(self._starts, moment) - 1
        if index < 0:
            return 0.0
        return self._totals[index] - max(0.0, self.intervals[index][1] - moment)
