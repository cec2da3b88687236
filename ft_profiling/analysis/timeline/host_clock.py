"""Long steps in which a host may only have waited for an accelerator that was not timed.

Such a wait recurs, as when a script reads its loss in every tenth step. Or it is short, since a
device queues only about a thousand launches.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import chain, pairwise

from ft_profiling.analysis.timeline.intervals import Coverage
from ft_profiling.analysis.timeline.pace import LEAST_PAUSE_S, rough_paces
from ft_profiling.analysis.timeline.run_ahead import Step

_LONG = 1.5  # times the lower quartile, since every other step may hold a wait
_RECURS_WITHIN_S = 60.0
_LONGEST_LONE_WAIT_S, _LONGEST_WAIT_S = 5.0, 60.0
_WORTH_JOINING = 0.03  # of the time since the last wait; less is the steps' own variation


class HostClock:
    """`kept` has the steps at which the host was level with its device, as far as that shows.

    `waits_end_at` has the times of those that end a wait for the device, which is no stall.
    """

    def __init__(self, steps: Sequence[Step], saves_and_side_work: Coverage) -> None:
        self._steps, self._times = steps, [at for _, at in steps]
        self._occupied = [0.0, *(saves_and_side_work.within(*it) for it in pairwise(self._times))]
        self._waits = self._excess_of_long_steps()
        self.kept: list[Step] = [steps[-1]]
        self.waits_end_at: set[float] = set()
        index = len(steps) - 1
        while index:
            index = self._judge(index) if self._waits[index] else index - 1
            self.kept.append(steps[index])
        self.kept.reverse()

    def _excess_of_long_steps(self) -> list[float]:
        pairs = zip(pairwise(self._steps), self._occupied[1:], strict=True)
        times = [((b - a - occupied) / (m - n), m - n) for ((n, a), (m, b)), occupied in pairs]
        paces = zip(times, rough_paces([(time, 1) for time, _ in times], 0.25), strict=True)
        return [0.0, *((it - pace) * n * (it >= _LONG * pace) for (it, n), pace in paces)]

    def _judge(self, index: int) -> int:
        """Return the last step before this long one at which the host was level."""
        wait, times = self._waits[index], self._times
        earliest = bisect_left(times, times[index - 1] - _RECURS_WITHIN_S)
        before = range(index - 1, earliest - 1, -1)
        latest = min(len(times) - 1, bisect_right(times, times[index] + _RECURS_WITHIN_S))
        after = range(index + 1, latest + 1)
        levels = (
            it for it in before if not it or self._occupied[it] or self._waits[it] >= wait / 2
        )
        level = next(levels, index - 1)
        recurs = any(wait / 2 <= self._waits[it] for it in chain(before, after))
        may_recur = not recurs and earliest == 0 and self._none_was_due_after(index)
        if may_recur or wait < (_LONGEST_WAIT_S if recurs else _LONGEST_LONE_WAIT_S):
            self.waits_end_at.add(times[index])
        matters = wait >= min(LEAST_PAUSE_S, _WORTH_JOINING * (times[index] - times[level]))
        return level if (recurs or may_recur) and matters else index - 1

    def _none_was_due_after(self, index: int) -> bool:
        """Whether the run ended before a wait like its first could have come again."""
        first, this, last = (self._steps[it][0] for it in (0, index, -1))
        return last - this < this - first and not any(self._occupied[:index])
