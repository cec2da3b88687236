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


class Coverage:
    """How much of any stretch a set of intervals covers."""

    def __init__(self, intervals: Iterable[Interval]) -> None:
        self.intervals = union(intervals)
        self._starts = [start for start, _ in self.intervals]
        self._totals = list(accumulate(end - start for start, end in self.intervals))

    def within(self, start: float, end: float) -> float:
        return self._up_to(end) - self._up_to(start) if end > start else 0.0

    def _up_to(self, moment: float) -> float:
        index = bisect_right(self._starts, moment) - 1
        if index < 0:
            return 0.0
        return self._totals[index] - max(0.0, self.intervals[index][1] - moment)
