"""Whether the pause in which attempts ended was a hang, and when it began."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median
from typing import Literal

from ft_profiling.analysis.blame.stacks import is_waiting
from ft_profiling.analysis.blame.suspects import Suspects
from ft_profiling.analysis.timeline.transitions import Transition
from ft_profiling.model.history import Attempt, Stall, Steps

SHORTEST_HANG_S = 5.0
LONGER = 1.25  # than the longest earlier save or evaluation
_SHORTEST_WITHOUT_PROOF_S = 10.0
_STEPS_MISSED = 5
_STEPPED_ON_S = 2.0
_SAVE_OR_EVALUATION = re.compile(r"(?i)save|eval|valid|test")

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
    recent = list(zip(steps.numbers[-50:], steps.times[-50:], strict=True)) if steps else []
    times = [(until - since) / (b - a) for (a, since), (b, until) in pairwise(recent) if b > a]
    return median(times) if times else 0.0


def began_at(attempts: Sequence[Attempt], stalls: Stalls, suspects: Suspects) -> float | None:
    """Return the suspects' last step or, before the first, when the ranks came to a stand."""
    last_step = max((at for a in attempts if (at := a.last_step) is not None), default=None)
    if last_step is None:
        states = [state for _, stall in stalls for state in stall.ranks if state.since is not None]
        waiting = [state.since or 0.0 for state in states if is_waiting(state)]
        still = max((state.since or 0.0 for state in states), default=None)
        return min(waiting) if waiting else still
    own = min((it.last_step_at for it in suspects.states if it.last_step_at), default=last_step)
    # Ranks that do not need it have trained on.
    return own if last_step - own < _STEPPED_ON_S + 3 * usual_step(attempts) else last_step


def judge_pause(
    transition: Transition, stalls: Stalls, suspects: Suspects, lasted: float, over: bool
) -> Literal["hang", "maybe", "no"]:
    """Judge a pause that no timeout has shown to be a hang. `over` is false while it lasts."""
    attempts, reported = transition.ended, any(stall.reported for _, stall in stalls)
    states = [state for _, stall in stalls for state in stall.ranks]
    waited_for = bool(suspects.ranks) or any(map(is_waiting, states))
    if any(state.moving for state in states):
        return "no"
    stepped, step = any(attempt.steps for attempt in attempts), usual_step(attempts)
    usual = max(_earlier(transition, suspects.phase, step), default=None) if stepped else None
    if usual is not None and lasted <= LONGER * usual:
        return "no"
    still = _stand_still(stalls, lasted)
    if not stepped or (usual is None and is_save_or_evaluation(suspects.phase)):
        # Nothing says how long this should take.
        if still and (reported or (suspects.ranks and lasted >= _SHORTEST_WITHOUT_PROOF_S)):
            return "hang" if reported and not stepped else "maybe"
        return "no"
    least = max(SHORTEST_HANG_S if waited_for else _SHORTEST_WITHOUT_PROOF_S, _STEPS_MISSED * step)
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


def _earlier(transition: Transition, phase: str | None, step: float) -> Iterator[float]:
    """Yield how long the job's earlier pauses of this kind were, from step to step."""
    attempts = [it for node in transition.predecessors for it in node.attempts]
    attempts += (it for last in transition.ended for it in last.node.attempts[: last.ordinal + 1])
    for attempt in attempts:
        if attempt.steps is None:
            continue
        if phase is None:
            # One long pause is a stall that passed; two are a habit, such as an epoch's end.
            yield from sorted(_single_steps(attempt.steps))[-2:-1]
            continue
        for start, end in _stretches(attempt, phase):
            if end <= attempt.steps.times[-1]:
                yield _pause_around(attempt.steps, start, end) or end - start + step


def _stretches(attempt: Attempt, phase: str) -> Iterator[tuple[float, float]]:
    if phase == "checkpoint_save":
        yield from ((it.start, it.end) for it in attempt.saves if it.completed and not it.since)
    name = phase.rstrip("0123456789")
    alike = (it for it in attempt.side_work if it.name.rstrip("0123456789") == name)
    yield from ((it.start, it.end) for it in alike if not it.since)


def _single_steps(steps: Steps) -> Iterator[float]:
    pairs = pairwise(zip(steps.numbers, steps.times, strict=True))
    return (until - since for (a, since), (b, until) in pairs if b == a + 1)


def _pause_around(steps: Steps, start: float, end: float) -> float | None:
    before, after = bisect_right(steps.times, start) - 1, bisect_left(steps.times, end)
    if before < 0 or after >= len(steps.times) or steps.numbers[after] - steps.numbers[before] != 1:
        return None
    return steps.times[after] - steps.times[before]
