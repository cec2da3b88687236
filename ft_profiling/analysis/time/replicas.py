"""The training of replica groups as one job's, and how long a replica's restart held it up."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

from ft_profiling.analysis.time.pauses import COMPUTING
from ft_profiling.analysis.time.training import Training, training_of
from ft_profiling.analysis.timeline.intervals import Coverage, Interval, first_part
from ft_profiling.analysis.timeline.parts import part_of
from ft_profiling.analysis.timeline.progress import StepProgress, lead_attempt
from ft_profiling.model.history import Attempt, Steps

Life = Sequence[Attempt]


def training_in_relay(lives: Sequence[Life], end: float) -> Training | None:
    """Follow one group for as long as it trains, and then the one that goes on furthest."""
    legs, parts = list(_legs(lives)), []
    for index, (life, since, until) in enumerate(legs, 1):
        until = math.inf if index == len(legs) else until
        others = (attempt for other in lives if other is not life for attempt in other)
        saving = [_only_saves(attempt, since, until) for attempt in others if attempt.saves]
        parts.append(training_of([*part_of(life, since, math.inf), *saving], min(until, end)))
    if not (known := list(filter(None, parts))):
        return None
    whole, first = reduce(Training.then, known), known[0].checkpoints
    made = replace(whole.checkpoints, loaded=first.loaded, loaded_more=first.loaded_more)
    return replace(whole, checkpoints=made)


def _legs(lives: Sequence[Life]) -> Iterator[tuple[Life, float, float]]:
    leads = ((life, lead_attempt(life)) for life in lives)
    left: list[tuple[Life, Steps]] = [(life, a.steps) for life, a in leads if a and a.steps]
    reached = None
    while left:
        start = max(min(steps.numbers[0] for _, steps in left), reached or 0)
        there = (entry for entry in left if entry[1].numbers[0] <= start)
        life, steps = max(there, key=lambda entry: entry[1].numbers[-1])
        shared = max(0, bisect_right(steps.numbers, start) - 1)
        yield life, -math.inf if reached is None else steps.times[shared], steps.times[-1]
        reached = steps.numbers[-1]
        left = [entry for entry in left if entry[1].numbers[-1] > reached]


def _only_saves(attempt: Attempt, since: float, until: float) -> Attempt:
    """Any group may be the one that saves. Its ranks have the same numbers as the others'."""
    saves = [save for save in attempt.saves if since < save.end <= until]
    found = Attempt(attempt.ordinal, group_rank=attempt.group_rank, saves=saves)
    found.node = attempt.node
    return found


def steps_held_up(progress: StepProgress, left_at: float, back_at: float | None) -> set[int]:
    """The intervals in which the others lose a replica, and take it back.

    The step in which it dies may still be committed, so that the next one is held up.
    """
    times, first = progress.times, max(0, bisect_right(progress.times, left_at) - 1)
    found = {first, first + 1}
    if back_at is not None:
        after = bisect_left(times, back_at)
        nearby = range(max(0, after - 1), min(len(times), after + 1))
        found.add(min(nearby, key=lambda index: abs(times[index] - back_at)) - 1)
    return {index for index in found if 0 <= index < len(progress.intervals)}


def held_up(training: Training, index: int, usual_s: float) -> tuple[Training, list[Interval]]:
    """Return the training without the interval's pauses, and by how much that was too long.

    This is a wait or a discarded step, and counts however short it is.
    """
    start, end, steps = training.progress.intervals[index]
    kept = [
        pause
        for pause in training.pauses
        if not any(start <= (since + until) / 2 < end for since, until in pause.intervals)
        or (pause.slowdown.kind == "side_work" and pause.slowdown.reason != COMPUTING)
    ]
    taken = Coverage([*training.progress.saves, *(it for pause in kept for it in pause.intervals)])
    excess = end - start - taken.within(start, end) - steps * usual_s
    return replace(training, pauses=kept), first_part(taken.gaps(start, end), excess)
