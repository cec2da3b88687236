"""Cuts a large job's long attempt into parts, which are summed up one after another."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ft_profiling.analysis.timeline.progress import lead_attempt
from ft_profiling.model.history import Attempt

# A part holds about so many windows of split steps. Ordinary jobs never have a second part.
MOST_WINDOWS = 1 << 15
_FEWEST_WINDOWS_A_NODE = 8
_WINDOW_S = 360.0  # the longest
_SHORTEST_S = 600.0  # in which a straggler can show
# An agent holds no record back for longer, so by then a part is whole.
WHOLE_AFTER_S = 330.0


def cuts_in(attempts: Sequence[Attempt], since: float) -> Iterator[float]:
    """Yield the times of the lead's steps at which a part ends, from the one at `since` on."""
    lead = lead_attempt(attempts)
    if lead is None or lead.steps is None:
        return
    times, most = lead.steps.times, max(_FEWEST_WINDOWS_A_NODE, MOST_WINDOWS // len(attempts))
    while True:
        start = max(since, times[0])
        windows = [window.end for window in lead.splits if window.middle > since]
        full = min([start + most * _WINDOW_S, *windows[most - 1 : most]])
        index = bisect_left(times, max(full, start + _SHORTEST_S))
        if index == len(times) or times[-1] < times[index] + WHOLE_AFTER_S:
            return
        yield (since := times[index])


def part_of(attempts: Sequence[Attempt], since: float, until: float) -> Sequence[Attempt]:
    if (since, until) == (-math.inf, math.inf):
        return attempts
    lead, parts = lead_attempt(attempts), [between(a, since, until) for a in attempts]
    if lead and (steps := lead.steps):
        first = min(bisect_left(steps.times, since), len(steps.times) - 1)
        inside = slice(first, max(first + 1, bisect_right(steps.times, until)))
        steps = replace(steps, numbers=steps.numbers[inside], times=steps.times[inside])
        parts[attempts.index(lead)].steps = steps
    return parts


def between(attempt: Attempt, since: float, until: float) -> Attempt:
    """A copy with all its steps, but of what lay between them only that of this stretch."""
    return attempt.copy(
        saves=[save for save in attempt.saves if since < save.end <= until],
        side_work=[work for work in attempt.side_work if since < work.end <= until],
        collections=tuple(gc for gc in attempt.collections if since < gc.end <= until),
        splits=[window for window in attempt.splits if since < window.middle <= until],
        stalls=tuple(stall for stall in attempt.stalls if since < stall.middle <= until),
    )
