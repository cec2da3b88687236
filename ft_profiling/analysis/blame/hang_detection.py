"""Whether the pause in which attempts ended was a hang, and when it began."""

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from heapq import nlargest
from itertools import pairwise
from statistics import median
from typing import Literal

from ft_profiling.analysis import thresholds
from ft_profiling.analysis.blame.stacks import are_at_work, is_waiting
from ft_profiling.analysis.blame.stall_suspects import Suspects
from ft_profiling.analysis.timeline.transitions import Transition
from ft_profiling.model.history import Attempt, RankActivity, Save, Stall, Steps

# Only where a word begins, so that "retrieval" is none.
_SAVE_OR_EVALUATION = re.compile(r"(?:(?<![A-Za-z])|(?=[A-Z]))(?i:sav|eval|valid|test)")

USUAL_OF_STEPS = 50

Stalls = Sequence[tuple[Attempt, Stall]]


def open_stall(attempt: Attempt) -> Stall | None:
    """Return the stall that the attempt never came out of."""
    stall = attempt.stalls[-1] if attempt.stalls else None
    if stall is None or attempt.finished_at is not None:
        return None
    last_step = attempt.last_step
    return stall if last_step is None or last_step <= stall.seen_at else None


def open_stalls(attempts: Sequence[Attempt]) -> Stalls:
    return [(attempt, stall) for attempt in attempts if (stall := open_stall(attempt))]


def is_save_or_evaluation(phase: str | None) -> bool:
    return bool(_SAVE_OR_EVALUATION.search(phase or ""))


def usual_step(attempts: Sequence[Attempt]) -> float:
    steps = next((attempt.steps for attempt in attempts if attempt.steps), None)
    last = slice(-USUAL_OF_STEPS, None)
    recent = list(zip(steps.numbers[last], steps.times[last], strict=True)) if steps else []
    times = [(until - since) / (b - a) for (a, since), (b, until) in pairwise(recent) if b > a]
    return median(times) if times else 0.0


def worked_until(stalls: Sequence[Stall]) -> float | None:
    """Up to when all the nodes were at work, in a stretch without a step."""
    return min((stall.worked_until or 0.0 for stall in stalls), default=0.0) or None


def began_at(attempts: Sequence[Attempt], stalls: Stalls, suspects: Suspects) -> float | None:
    """Return the suspects' last step, or when the ranks came to a stand after other work."""
    last_step = max((at for a in attempts if (at := a.last_step) is not None), default=None)
    if last_step is None:
        states = [state for _, stall in stalls for state in stall.ranks if state.since is not None]
        waiting = [state.since or 0.0 for state in states if is_waiting(state)]
        still = max((state.since or 0.0 for state in states), default=None)
        return min(waiting) if waiting else still
    if worked := worked_until([stall for _, stall in stalls]):
        return max(last_step, worked)
    own = min((it.last_step_at for it in suspects.states if it.last_step_at), default=last_step)
    # Ranks that do not need it have trained on.
    return (
        own if last_step - own < thresholds.TRAINED_ON_S + 3 * usual_step(attempts) else last_step
    )


def judge_pause(
    transition: Transition, stalls: Stalls, suspects: Suspects, lasted: float, over: bool
) -> Literal["hang", "maybe", "no"]:
    """Judge a pause that no timeout has shown to be a hang. `over` is false while it lasts."""
    attempts, reported = transition.ended, any(stall.reported for _, stall in stalls)
    states = [state for _, stall in stalls for state in stall.ranks]
    waited_for = bool(suspects.ranks) or any(map(is_waiting, states))
    stepped, step = any(attempt.steps for attempt in attempts), usual_step(attempts)
    if any(state.moving for state in states) or are_at_work(states, stepped):
        return "no"
    if not (stepped or reported or over):
        return "no"  # it is starting, and ranks do that at their own pace
    usual = _longest_earlier(transition, suspects.phase, step) if stepped else None
    if usual is not None and lasted <= thresholds.LONGER_THAN_USUAL * usual:
        return "no"
    still = _stand_still(stalls, lasted)
    if not stepped or (usual is None and is_save_or_evaluation(suspects.phase)):
        # Nothing says how long this should take.
        if still and (
            reported or (suspects.ranks and lasted >= thresholds.SHORTEST_UNPROVEN_HANG_S)
        ):
            return "hang" if reported and not stepped else "maybe"
        return "no"
    least = max(
        thresholds.SHORTEST_HANG_S if waited_for else thresholds.SHORTEST_UNPROVEN_HANG_S,
        thresholds.STEPS_MISSED * step,
    )
    if reported:
        # Another node may have logged it long after what ended it.
        soonest = min(stall.seen_at - stall.since for _, stall in stalls)
        least = min(least, soonest / 2)
    if lasted < least or not (reported or over or waited_for):
        return "no"
    return "hang" if still else "maybe"


def _stand_still(stalls: Stalls, lasted: float) -> bool:
    """Say whether the ranks that do not wait have been in the same calls for a good while."""
    return all(
        state.since is None or stall.seen_at - state.since >= lasted / 4
        for _, stall in stalls
        for state in stall.ranks
        if not is_waiting(state)
    )


def _longest_earlier(transition: Transition, phase: str | None, step: float) -> float | None:
    """Return how long the job's pauses of this kind have been, from step to step."""
    attempts = [attempt for node in transition.predecessors for attempt in node.attempts]
    attempts += (
        a for last in transition.ended for a in last.node.attempts if a.ordinal <= last.ordinal
    )
    pause, alone = longest_pauses(attempts).get(_kind_of(phase or ""), (None, -math.inf))
    return None if pause is None else max(pause, alone + step)


def longest_pauses(attempts: Iterable[Attempt]) -> dict[str, tuple[float, float]]:
    """By phase: the longest from step to step, and the longest whose steps went unrecorded."""
    longest: dict[str, tuple[float, float]] = {}
    for attempt in attempts:
        for kind, (pause, alone) in (*(attempt.forgotten_pauses or {}).items(), *_pauses(attempt)):
            known = longest.get(kind, (pause, alone))
            longest[kind] = max(pause, known[0]), max(alone, known[1])
    return longest


def _pauses(attempt: Attempt) -> Iterator[tuple[str, tuple[float, float]]]:
    if (steps := attempt.steps) is None:
        return
    # One long pause is a stall that passed; two are a habit, such as an epoch's end.
    for seconds, _ in longest_steps(steps)[1:]:
        yield "", (seconds, -math.inf)
    named: list[tuple[str, Save | RankActivity]] = [(work.name, work) for work in attempt.side_work]
    named += (("checkpoint_save", save) for save in attempt.saves if save.completed)
    for name, work in named:
        if not work.since and work.end <= steps.times[-1]:
            pause = _pause_around(steps, work.start, work.end)
            yield _kind_of(name), (pause, -math.inf) if pause else (0.0, work.end - work.start)


def _kind_of(phase: str) -> str:
    return phase and phase.rstrip("0123456789") + "#"


def longest_steps(steps: Steps) -> list[tuple[float, int]]:
    """The two longest that were recorded with the step before: their seconds and their index."""
    numbers, times = steps.numbers, steps.times
    single = (n for n in range(1, len(numbers)) if numbers[n] == numbers[n - 1] + 1)
    return nlargest(2, [(times[n] - times[n - 1], n) for n in single])


def _pause_around(steps: Steps, start: float, end: float) -> float | None:
    before, after = bisect_right(steps.times, start) - 1, bisect_left(steps.times, end)
    if before < 0 or after >= len(steps.times) or steps.numbers[after] - steps.numbers[before] != 1:
        return None
    return steps.times[after] - steps.times[before]
