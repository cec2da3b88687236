"""How long a job's steps take, and how much longer one may take before it holds a pause."""

import math
from collections.abc import Iterable, Sequence

# The time of one step, and the number of steps of which it is the mean.
StepTime = tuple[float, int]

# A shorter pause cannot be told from the steps' own variation.
LEAST_PAUSE_S = 0.5
_LEAST_RATIO = 1.5
_DEVIATIONS = 5.0
_BLOCK = 16
_SHARE, _SHARE_WITHIN = 0.7, 1.04  # of a normal distribution, and within so many deviations
# Few steps say little, so the spread starts out wide, as if from so many steps.
_PRIOR_SPREAD, _PRIOR_STEPS = 0.5, 3
_WIDEST_SPREAD = 1.0
_TINY_S = 1e-6
# Between two kinds of step. Steps that merely vary leave no such gap. Where nothing shows whether
# the long ones computed, only a wide one is unlikely to be work.
_GAP_RATIO, _UNMEASURED_GAP_RATIO = 3.0, 8.0
_FEWEST_OF_A_KIND, _LEAST_SHARE_OF_A_KIND = 3, 0.2
_LEAST_WORK = 0.25  # a rank that computes also waits for its environments, its device and its peers


def median_of(times: Iterable[StepTime]) -> float | None:
    ordered = sorted(times)
    total, seen = sum(count for _, count in ordered), 0
    for index, (duration, count) in enumerate(ordered):
        seen += count
        if 2 * seen == total:
            return (duration + ordered[index + 1][0]) / 2
        if 2 * seen > total:
            return duration
    return None


def quantile(values: Iterable[StepTime], fraction: float) -> float:
    """The least value that so many of the steps do not exceed."""
    ordered = sorted(values)
    wanted = fraction * sum(count for _, count in ordered)
    for value, count in ordered:
        wanted -= count
        if wanted <= 0:
            return value
    return 0.0


def in_blocks(times: Sequence[StepTime]) -> list[Sequence[StepTime]]:
    blocks = [times[start : start + _BLOCK] for start in range(0, len(times), _BLOCK)]
    if len(blocks) > 1:
        blocks[-2:] = [[*blocks[-2], *blocks[-1]]]
    return blocks


def rough_paces(times: Sequence[StepTime], fraction: float = 0.5) -> list[float]:
    """For each entry, the median of its block of neighbours, or another quantile."""
    return [pace for block in in_blocks(times) for pace in [quantile(block, fraction)] * len(block)]


def below_any_gap(times: Sequence[StepTime], measured: bool = True) -> Sequence[StepTime]:
    """Pauses can be too many to stand out as outliers. Then the steps are of two kinds."""
    ordered, ratio = sorted(times), _GAP_RATIO if measured else _UNMEASURED_GAP_RATIO
    fewest = max(_FEWEST_OF_A_KIND, math.ceil(_LEAST_SHARE_OF_A_KIND * len(ordered)))
    for index in range(fewest, len(ordered) - fewest + 1):
        short, long = ordered[index - 1][0], ordered[index][0]
        if long >= max(ratio * short, short + LEAST_PAUSE_S):
            return ordered[:index]
    return times


def is_mostly_work(computed_s: float, pause_s: float) -> bool:
    return computed_s >= _LEAST_WORK * pause_s


def spread_of(times: Sequence[StepTime], paces: Sequence[float]) -> float:
    """The standard deviation of a step's logarithm. Up to 30% of the steps may hold pauses."""
    deviations = (
        (abs(math.log((time + _TINY_S) / (pace + _TINY_S))) * math.sqrt(count), count)
        for (time, count), pace in zip(times, paces, strict=True)
    )
    share = _SHARE if len(times) > 3 else 0.5  # or one pause would be the spread
    seen = min(_WIDEST_SPREAD, quantile(deviations, share) / _SHARE_WITHIN)
    variance = len(times) * seen**2 + _PRIOR_STEPS * _PRIOR_SPREAD**2
    return math.sqrt(variance / (len(times) + _PRIOR_STEPS))


def long_after(pace: float, spread: float, steps: int = 1) -> float:
    """The time from which so many steps hold a pause."""
    ratio = max(_LEAST_RATIO, math.exp(_DEVIATIONS * spread / math.sqrt(steps)))
    return max(steps * pace + LEAST_PAUSE_S, steps * pace * ratio) - _TINY_S
