"""A lasting drop in pace that no late rank and no wait for data explains."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from statistics import fmean, median, pvariance
from typing import NamedTuple

from ft_profiling.analysis.time.runs import TrainingRun
from ft_profiling.analysis.timeline import pace
from ft_profiling.analysis.timeline.transitions import world_size
from ft_profiling.model.report import Slowdown

_LEAST_RATIO = 1.045  # so that a drop of 5% is found although it is measured with an error
_BLOCKS, _FEWEST_BLOCKS, _FEWEST_STEPS_A_BLOCK = 48, 6, 4
_DEVIATIONS = 6.0
_LEAST_COST_S = 0.25
_LASTING_S = 600.0  # if the pace then recovers


class Lap(NamedTuple):
    """A stride without a pause. `step` is without what stragglers and missing data cost."""

    start: float
    step: float
    steps: int


def find_drops(runs: Sequence[TrainingRun]) -> Iterator[Slowdown]:
    """A restart may land on slower machines, so runs of one size are taken together."""
    for _, alike in groupby(runs, key=lambda run: world_size(list(run.progress.attempts))):
        if drop := _drop_in([lap for run in alike for lap in _laps_of(run)]):
            yield drop


def _laps_of(run: TrainingRun) -> list[Lap]:
    paused = {pause.stride.start for pause in run.pauses}
    tolls: dict[tuple[float, float], float] = {}
    for start, end, share in (
        it for lag in run.lags if not lag.slowdown.at_most for it in lag.tolls
    ):
        tolls[start, end] = tolls.get((start, end), 0.0) + share
    spans = sorted(tolls)
    laps = []
    for stride, (step, steps) in zip(run.progress.strides, run.progress.step_times, strict=True):
        if stride.start not in paused and step > 0:
            span = spans[max(0, bisect_right(spans, (stride.start,)) - 1)] if spans else None
            # The last toll stands for the steps that have yet to be summed up.
            holds = span and span[0] <= stride.end and (stride.start < span[1] or span == spans[-1])
            share = min(0.99, tolls[span]) if span and holds else 0.0
            laps.append(Lap(stride.start, step * (1 - share), steps))
    return _averaged(laps) if run.progress.on_accelerator else laps


def _averaged(laps: Sequence[Lap]) -> list[Lap]:
    """A host that runs ahead has many short steps and a few long ones. Their mean is the pace."""
    means: list[Lap] = []
    for block in _blocks(laps):
        mean = sum(lap.step * lap.steps for lap in block) / sum(lap.steps for lap in block)
        means += (lap._replace(step=mean) for lap in block)
    return means


def _drop_in(laps: Sequence[Lap]) -> Slowdown | None:
    blocks = _blocks(laps)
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
        [lap for it in part for lap in it] for part in (blocks[:first], blocks[first:last])
    )
    before, after = _median(earlier), _median(later)
    edge = [*blocks[first - 1], *blocks[first]]
    start = _turning_point(edge, math.sqrt(before * after))
    steps = sum(lap.steps for lap in (*blocks[first - 1], *later) if lap.start >= start)
    cost = (after - before) * steps
    passed = last < len(blocks) - 1 and after * steps < _LASTING_S
    if after < _LEAST_RATIO * before or cost < _LEAST_COST_S or passed:
        return None
    share = round(1 - before / after, 4)
    return Slowdown(
        kind="pace", certain=True, seconds=cost, step_share=share, started_at=round(start, 3)
    )


def _blocks(laps: Sequence[Lap]) -> list[list[Lap]]:
    counts = list(accumulate(lap.steps for lap in laps))
    size = max(_FEWEST_STEPS_A_BLOCK, counts[-1] / _BLOCKS) if counts else 1
    numbered = groupby(zip(counts, laps, strict=True), key=lambda it: math.ceil(it[0] / size))
    return [[lap for _, lap in block] for _, block in numbered]


def _median(laps: Sequence[Lap]) -> float:
    return pace.quantile(((lap.step, lap.steps) for lap in laps), 0.5)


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


def _turning_point(laps: Sequence[Lap], middle: float) -> float:
    """The start of the lap before which most were faster than `middle`, and after it slower."""
    slower = [0, *accumulate(lap.steps if lap.step > middle else -lap.steps for lap in laps)]
    return laps[slower.index(min(slower[:-1]))].start
