"""Finds the stretch of a run through which something lasted."""

from collections.abc import Sequence
from typing import NamedTuple

from ft_profiling.analysis.slow.periods import Period, mean_share

_FEWEST_STEPS, _ENOUGH_STEPS = 8, 30
_LASTING_SHARE, _LASTING_S = 0.25, 600.0
_MOST_OF_THE_RUN = 0.8
_QUIET_BEFORE = 1 / 3


class Stretch(NamedTuple):
    first: int
    last: int  # the index after its last period
    started_at: float | None  # None if it was there from the beginning

    @property
    def span(self) -> slice:
        return slice(self.first, self.last)


def lasting(periods: Sequence[Period], costs: Sequence[float], floor: float) -> Stretch | None:
    """Return where `costs`, in seconds a step, lay furthest above `floor`, a share of the step."""
    first, last = _best_sum(
        [it.seconds * (cost / it.step - floor) for it, cost in zip(periods, costs, strict=True)]
    )
    if first == last:
        return None
    # Against half of its own height, noise before and after it is left out.
    height = mean_share(periods[first:last], costs[first:last])
    if _is_steady(periods[first:last], costs[first:last], height):
        first, last = _best_sum(
            [
                it.seconds * (cost / it.step - max(floor, height / 2))
                for it, cost in zip(periods, costs, strict=True)
            ]
        )
    if not _is_long(periods[first:last], periods):
        return None
    height = mean_share(periods[first:last], costs[first:last])
    before = periods[:first]
    if (
        _steps_in(before) < _FEWEST_STEPS
        or mean_share(before, costs[:first]) > _QUIET_BEFORE * height
    ):
        return Stretch(0, last, None)
    return _dated(periods, costs, Stretch(first, last, None))


def _best_sum(gains: Sequence[float]) -> tuple[int, int]:
    best, found, total, first = 0.0, (0, 0), 0.0, 0
    for index, gain in enumerate(gains):
        if total <= 0:
            total, first = 0.0, index
        total += gain
        if total > best:
            best, found = total, (first, index + 1)
    return found


def _is_steady(periods: Sequence[Period], costs: Sequence[float], height: float) -> bool:
    high = [it for it, cost in zip(periods, costs, strict=True) if cost / it.step > height / 2]
    return _steps_in(high) >= _MOST_OF_THE_RUN * _steps_in(periods)


def _is_long(inside: Sequence[Period], run: Sequence[Period]) -> bool:
    steps, seconds = _steps_in(inside), sum(it.seconds for it in inside)
    enough = min(_ENOUGH_STEPS, _MOST_OF_THE_RUN * _steps_in(run))
    long = min(_LASTING_S, _LASTING_SHARE * sum(it.seconds for it in run))
    return steps >= max(_FEWEST_STEPS, enough) and seconds >= long


def _steps_in(periods: Sequence[Period]) -> int:
    return sum(it.steps for it in periods)


def _dated(periods: Sequence[Period], costs: Sequence[float], stretch: Stretch) -> Stretch:
    """It began as far from the end of its first period as that period has of its full height."""
    first, last, _ = stretch
    full = slice(min(first + 1, last - 1), last)
    height = mean_share(periods[full], costs[full])
    parts = (
        it.seconds * min(1.0, max(0.0, cost / it.step / height)) if height > 0 else it.seconds
        for it, cost in zip(
            periods[first - 1 : first + 1], costs[first - 1 : first + 1], strict=True
        )
    )
    return Stretch(first - 1, last, round(periods[first].end - sum(parts), 3))
