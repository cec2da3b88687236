"""A lasting drop in pace that no late rank and no wait for data explains."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby
from statistics import fmean, median, pvariance
from typing import NamedTuple

from ft_profiling.analysis.time.training import Training
from ft_profiling.analysis.timeline import pace
from ft_profiling.model.report import Slowdown

_LEAST_RATIO = 1.045  # so that a drop of 5% is found although it is measured with an error
_BLOCKS, _FEWEST_BLOCKS, _FEWEST_STEPS_A_BLOCK = 48, 6, 4
_DEVIATIONS = 6.0
_LEAST_COST_S = 0.25
_LARGEST_SHARE = 0.9999
_LASTING_S = 600.0  # if the pace then recovers


class Pace(NamedTuple):
    """That of some steps without a pause. `step` leaves out what lags cost."""

    start: float
    step: float
    steps: int


def find_drops(runs: Iterable[Training]) -> Iterator[Slowdown]:
    """A restart may land on slower machines, so runs of one size are taken together."""
    for _, alike in groupby(runs, key=lambda run: run.world_size):
        if drop := _drop_in([entry for run in alike for entry in _paces_of(run)]):
            yield drop


def _paces_of(run: Training) -> list[Pace]:
    paused, progress = {pause.after for pause in run.pauses}, run.progress
    shares: dict[tuple[float, float], float] = {}
    for lag in run.lags:
        for start, end, share in () if lag.slowdown.at_most else lag.costs:
            shares[start, end] = shares.get((start, end), 0.0) + share
    spans, paces = sorted(shares), []
    for (start, end, steps), (step, _) in zip(progress.intervals, progress.step_times, strict=True):
        if start not in paused and step > 0:
            span = spans[max(0, bisect_right(spans, (start,)) - 1)] if spans else None
            # The last cost stands for the steps that have yet to be summed up.
            holds = span and span[0] <= end and (start < span[1] or span == spans[-1])
            share = min(0.99, shares[span]) if span and holds else 0.0
            paces.append(Pace(start, step * (1 - share), steps))
    return _averaged(paces) if run.on_accelerator else paces


def _averaged(paces: Sequence[Pace]) -> list[Pace]:
    """A host that runs ahead has many short steps and a few long ones. Their mean is the pace."""
    means: list[Pace] = []
    for block in _blocks(paces):
        mean = sum(entry.step * entry.steps for entry in block) / sum(
            entry.steps for entry in block
        )
        means += (entry._replace(step=mean) for entry in block)
    return means


def _drop_in(paces: Sequence[Pace]) -> Slowdown | None:
    blocks = _blocks(paces)
    if len(blocks) < 2 * _FEWEST_BLOCKS:
        return None
    levels = [math.log(_median(block)) for block in blocks]
    first, last = _highest_stretch(levels)
    middle = (fmean(levels[:first]) + fmean(levels[first:last])) / 2
    if levels[last:] and median(levels[last:]) > middle:
        last = len(levels)  # the pace has not recovered; the best contrast only left some out
    if not _stands_out(levels[:first], levels[first:last]):
        return None
    earlier, later = (
        [entry for it in part for entry in it] for part in (blocks[:first], blocks[first:last])
    )
    before, after = _median(earlier), _median(later)
    edge = [*blocks[first - 1], *blocks[first]]
    start = _turning_point(edge, math.sqrt(before * after))
    steps = sum(entry.steps for entry in (*blocks[first - 1], *later) if entry.start >= start)
    cost = (after - before) * steps
    passed = last < len(blocks) - 1 and after * steps < _LASTING_S
    if after < _LEAST_RATIO * before or cost < _LEAST_COST_S or passed:
        return None
    share = min(_LARGEST_SHARE, round(1 - before / after, 4))
    return Slowdown(
        kind="pace", certain=True, seconds=cost, step_share=share, started_at=round(start, 3)
    )


def _blocks(paces: Sequence[Pace]) -> list[list[Pace]]:
    counts = list(accumulate(entry.steps for entry in paces))
    size = max(_FEWEST_STEPS_A_BLOCK, counts[-1] / _BLOCKS) if counts else 1
    numbered = groupby(zip(counts, paces, strict=True), key=lambda it: math.ceil(it[0] / size))
    return [[entry for _, entry in block] for _, block in numbered]


def _median(paces: Sequence[Pace]) -> float:
    return pace.quantile(((entry.step, entry.steps) for entry in paces), 0.5)


def _highest_stretch(levels: Sequence[float]) -> tuple[int, int]:
    """Return the blocks that lie most clearly above all those before them."""
    sums = [0.0, *accumulate(levels)]

    def contrast(stretch: tuple[int, int]) -> float:
        first, last = stretch
        rise = (sums[last] - sums[first]) / (last - first) - sums[first] / first
        return rise * math.sqrt(first * (last - first) / last)

    firsts = range(_FEWEST_BLOCKS, len(levels))
    ends = len(levels) + 1
    return max(((a, b) for a in firsts for b in range(a + _FEWEST_BLOCKS, ends)), key=contrast)


def _stands_out(before: Sequence[float], after: Sequence[float]) -> bool:
    """A pace that wanders by itself overlaps with what it was."""
    error = math.sqrt(pvariance(before) / len(before) + pvariance(after) / len(after))
    apart = sorted(after)[len(after) // 5] > sorted(before)[-1 - len(before) // 5]
    return apart and fmean(after) - fmean(before) > _DEVIATIONS * error


def _turning_point(paces: Sequence[Pace], middle: float) -> float:
    """The start of the entry before which most were faster than `middle`, and after it slower."""
    slower = [
        0,
        *accumulate(entry.steps if entry.step > middle else -entry.steps for entry in paces),
    ]
    return paces[slower.index(min(slower[:-1]))].start
