"""Steps that the host finished before its device can have done them.

On CUDA the host only queues work. A script that waits for the device in every tenth step, to log
its loss, shows nine short steps and a long one, although the device was busy throughout.
"""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

from ft_profiling.analysis.timeline.pace import LEAST_PAUSE_S
from ft_profiling.model.splits import SplitWindow

_LEAST_LEAD = 0.1  # of the time in which the host gained it

Step = tuple[int, float]  # its number, and when the host finished it


def without_run_ahead(steps: list[Step], windows: Sequence[SplitWindow]) -> list[Step]:
    """Keep the first, the last, and those at which the host was not far ahead of its device."""
    timed = [window for window in windows if window.on_device]
    if not timed or len(steps) < 3:
        return steps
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
