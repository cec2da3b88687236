"""Steps that the host finished before its device can have done them.

On CUDA the host only queues work. A script that waits for the device in every tenth step, to log
its loss, shows nine short steps and a long one, although the device was busy throughout.
"""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

from ft_profiling.analysis.timeline.pace import LEAST_PAUSE_S, rough_paces
from ft_profiling.model.splits import SplitWindow

_LEAST_LEAD = 0.1  # of the time in which the host gained it
# Without the device's clock: a step that is this much longer than its neighbours may hold a wait
# for the device. The lead may date from the last such wait, if that was recent. A device queues
# only about a thousand launches, so otherwise the host has gained it in the last few seconds.
_CATCHING_UP = 1.5  # times the lower quartile, since every other step may hold a wait
_WAITS_RECUR_WITHIN_S, _LEAD_GAINED_WITHIN_S = 60.0, 10.0

Step = tuple[int, float]  # its number, and when the host finished it


def without_run_ahead(
    steps: list[Step], windows: Sequence[SplitWindow], on_accelerator: bool
) -> list[Step]:
    """Keep the first, the last, and those at which the host was not far ahead of its device."""
    if len(steps) < 3:
        return steps
    if timed := [window for window in windows if window.on_device]:
        return _by_the_devices_clock(steps, timed)
    return _by_the_hosts_clock(steps) if on_accelerator else steps


def _by_the_hosts_clock(steps: list[Step]) -> list[Step]:
    """Join each long step with the short ones in which the host may have gained what it waited.

    What is then still longer than its neighbours is a true pause.
    """
    times = [((b - a) / (m - n), m - n) for (n, a), (m, b) in pairwise(steps)]
    paces = zip(times, rough_paces([(time, 1) for time, _ in times], 0.25), strict=True)
    waits = [0.0, *((it - pace) * n * (it >= _CATCHING_UP * pace) for (it, n), pace in paces)]
    kept, index = [len(steps) - 1], len(steps) - 1
    while index:
        index = _level_before(index, steps, waits)
        kept.append(index)
    return [steps[index] for index in reversed(_without_a_lone_wait(kept, steps, waits))]


def _level_before(index: int, steps: Sequence[Step], waits: Sequence[float]) -> int:
    """Return the last step before this one at which the host is taken not to have been ahead."""
    if not (wait := waits[index]):
        return index - 1

    def within(seconds: float) -> range:
        earliest = bisect_left(steps, steps[index - 1][1] - seconds, key=lambda step: step[1])
        return range(index - 1, earliest - 1, -1)

    alike = (it for it in within(_WAITS_RECUR_WITHIN_S) if waits[it] >= wait / 2 or not it)
    if (level := next(alike, None)) is None:
        furthest = within(_LEAD_GAINED_WITHIN_S)[-1]
        earlier = (it for it in within(2 * _LEAD_GAINED_WITHIN_S) if it <= furthest)
        level = max(earlier, key=waits.__getitem__)
    matters = wait >= min(LEAST_PAUSE_S, _LEAST_LEAD * (steps[index][1] - steps[level][1]))
    return level if matters else index - 1


def _without_a_lone_wait(
    kept: list[int], steps: Sequence[Step], waits: Sequence[float]
) -> list[int]:
    """If the run ended before a second wait was due, the steps after the first prove no pace."""
    first = kept[-2]
    lone = waits[first] and steps[-1][0] - steps[first][0] < steps[first][0] - steps[0][0]
    return [kept[0], 0] if lone else kept


def _by_the_devices_clock(steps: list[Step], timed: Sequence[SplitWindow]) -> list[Step]:
    kept = steps[:1]
    for step, following in pairwise(steps[1:]):
        if not _is_ahead(kept[-1], step, following, timed):
            kept.append(step)
    return [*kept, steps[-1]]


def _is_ahead(earlier: Step, step: Step, following: Step, timed: Sequence[SplitWindow]) -> bool:
    """A lead that is small for a long stride still shows when the host gives it up again."""
    gained, given_up = _lead(earlier, step, timed), -_lead(step, following, timed)
    return gained > _LEAST_LEAD * (step[1] - earlier[1]) or LEAST_PAUSE_S <= given_up < 2 * gained


def _lead(earlier: Step, later: Step, timed: Sequence[SplitWindow]) -> float:
    """The seconds that the host gained on the device between two steps."""
    index = min(bisect_left(timed, later[1], key=lambda window: window.end), len(timed) - 1)
    return timed[index].step * (later[0] - earlier[0]) - (later[1] - earlier[1])
