"""The ranks that keep the others waiting, step after step."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, median_low
from typing import NamedTuple

from ft_profiling.analysis.slow.periods import Period, mean_share, reason_of
from ft_profiling.analysis.slow.stretches import Stretch, lasting

LEAST_SHARE = 0.04  # of a step
_LEAST_LATE_S = 0.001
_DEVIATIONS = 3.0  # beyond what the luckiest of so many ranks would show


class Straggler(NamedTuple):
    place: int  # in each period's lists
    stretch: Stretch
    share: float  # of a step, by which it is late
    reason: str
    starved: bool  # it was late because it waited for a CPU


def find_stragglers(periods: Sequence[Period]) -> list[Straggler]:
    """Chance may prove only a few of many late ranks, so those as late as they are named too."""
    places = range(len(periods[0].ranks))
    suspects = {
        place
        for period in periods
        for bar in [period.typical("busy") + LEAST_SHARE * period.step]
        for place, busy in enumerate(period.column("busy"))
        if busy >= bar
    }
    stages: dict[int | None, list[int]] = defaultdict(list)
    for place, stage in enumerate(periods[-1].stages):
        stages[stage].append(place)
    groups = [*stages.values(), *([place] for place in sorted(suspects))]
    found: dict[int, Straggler] = {}
    for group in (it for it in groups if len(it) < len(places) and it[0] not in found):
        if stretch := _stretch_behind(periods, group):
            proven = (_describe(periods, place, stretch) for place in group)
            found |= {it.place: it for it in proven if it}
    if worst := max(found.values(), key=lambda it: it.share, default=None):
        alike = (_describe(periods, place, worst.stretch) for place in suspects - set(found))
        found |= {it.place: it for it in alike if it and it.share >= worst.share / 2}
    return sorted(found.values())


def _stretch_behind(periods: Sequence[Period], group: Sequence[int]) -> Stretch | None:
    """A group is held against the others' mean, which a delay that wanders leaves level with it."""
    others, behind = len(periods[0].ranks) - len(group), []
    for period in periods:
        own = sum(period.column("busy")[place] for place in group)
        behind.append(own / len(group) - (period.all_busy - own) / others)
    stretch = lasting(periods, behind, LEAST_SHARE / 2)
    if stretch is None:
        return None
    settling = 2 if stretch.started_at and stretch.last - stretch.first > 2 else 0
    settled = slice(stretch.first + settling, stretch.last)
    # Two neighbours differ by about a standard deviation, and a lasting change is only one pair.
    noise = median_low([abs(a - b) for a, b in pairwise(behind)] or [0.0])
    return stretch if _beyond_chance(periods[settled], behind[settled], group, noise) else None


def _describe(periods: Sequence[Period], place: int, stretch: Stretch) -> Straggler | None:
    inside = periods[stretch.span]
    late = mean_share(inside, (it.lateness(place) for it in inside))
    if late < LEAST_SHARE or late * fmean(it.step for it in inside) < _LEAST_LATE_S:
        return None
    data, gc, starved = (
        mean_share(inside, (it.excess(part, place) for it in inside))
        for part in ("data", "gc", "starved")
    )
    reason = reason_of(late, data, gc)
    return Straggler(place, stretch, late, reason, reason == "compute" and starved >= late / 2)


def _beyond_chance(
    periods: Sequence[Period], behind: Sequence[float], group: Sequence[int], noise: float
) -> bool:
    """Steps differ inside a window, and a window from the next."""
    steps = sum(it.steps for it in periods)
    mean = sum(it.steps * late for it, late in zip(periods, behind, strict=True)) / steps
    spreads = (it.column("spread")[group[0]] + it.typical("spread") for it in periods)
    within = sum(it.steps * spread**2 for it, spread in zip(periods, spreads, strict=True))
    between = fmean((late - mean) ** 2 for late in behind) / max(1, len(behind) - 1)
    error = math.sqrt(max(within / steps**2 / len(group), between, noise**2 / len(behind)))
    return mean > error * (_DEVIATIONS + math.sqrt(2 * math.log(len(periods[0].ranks))))
