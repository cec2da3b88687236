"""The ranks that keep the others waiting, step after step."""

import math
from collections.abc import Sequence
from statistics import pvariance
from typing import NamedTuple

from ft_profiling.analysis.slow.periods import Period, mean_share, reason_of
from ft_profiling.analysis.slow.stretches import Stretch, lasting

LEAST_SHARE = 0.04  # of a step
_LEAST_LATE_S = 0.001
_DEVIATIONS = 3.0  # beyond what the luckiest of so many ranks would show


class Straggler(NamedTuple):
    place: int  # in each period's lists
    stretch: Stretch
    reason: str
    starved: bool  # it was late because it waited for a CPU


def find_stragglers(periods: Sequence[Period]) -> list[Straggler]:
    if len(periods[0].ranks) < 2:
        return []
    suspects = {
        index
        for period in periods
        for bar in [period.typical("busy") + LEAST_SHARE * period.step]
        for index, busy in enumerate(period.column("busy"))
        if busy >= bar
    }
    totals = [sum(period.column("busy")) for period in periods]
    return [it for index in sorted(suspects) if (it := _judge(periods, totals, index))]


def _judge(periods: Sequence[Period], totals: Sequence[float], index: int) -> Straggler | None:
    """It is held against the others' mean, which a delay that wanders leaves level with it."""
    others = len(periods[0].ranks) - 1
    own = [period.column("busy")[index] for period in periods]
    behind = [busy - (total - busy) / others for busy, total in zip(own, totals, strict=True)]
    stretch = lasting(periods, behind, LEAST_SHARE / 2)
    if stretch is None:
        return None
    inside = periods[stretch.span]
    late = mean_share(inside, (it.lateness(index) for it in inside))
    step = sum(it.step for it in inside) / len(inside)
    if late < LEAST_SHARE or late * step < _LEAST_LATE_S:
        return None
    settled = slice(stretch.first + 2 * bool(stretch.started_at), stretch.last)
    if not _beyond_chance(
        periods[settled] or inside, behind[settled] or behind[stretch.span], index
    ):
        return None
    data, gc, starved = (
        mean_share(inside, (it.excess(part, index) for it in inside))
        for part in ("data", "gc", "starved")
    )
    reason = reason_of(late, data, gc)
    return Straggler(index, stretch, reason, reason == "compute" and starved >= late / 2)


def _beyond_chance(periods: Sequence[Period], behind: Sequence[float], index: int) -> bool:
    """Steps differ inside a window, and a window from the next."""
    steps = sum(it.steps for it in periods)
    mean = sum(it.steps * late for it, late in zip(periods, behind, strict=True)) / steps
    within = sum(
        it.steps * (it.column("spread")[index] + it.typical("spread")) ** 2 for it in periods
    )
    error = math.sqrt(max(within / steps**2, pvariance(behind) / max(1, len(behind) - 1)))
    return mean > error * (_DEVIATIONS + math.sqrt(2 * math.log(len(periods[0].ranks))))
