"""Advice on how often to save, by Young's formula."""

import math
from statistics import median

from ft_profiling.analysis.advice.facts import WORTH_SAYING_S, JobFacts, Suggestion
from ft_profiling.analysis.timeline.progress import StepProgress

_NEAR_ENOUGH = 1.5


def checkpoint_interval(facts: JobFacts) -> Suggestion:
    goodput, between_failures = facts.report.goodput, facts.report.job.mean_time_between_failures_s
    if goodput is None or not between_failures:
        return None
    saves = [save for run in facts.breakdown.runs for save in _checkpoints(run.progress)]
    if not saves:
        return None
    cost, interval = median(cost for cost, _ in saves), median(work for _, work in saves)
    step = facts.breakdown.median_step or 0.0
    best = max(step, math.sqrt(2 * cost * between_failures))
    if not best or not interval or 1 / _NEAR_ENOUGH < interval / best < _NEAR_ENOUGH:
        return None
    training = goodput.seconds["productive"] + goodput.seconds["redone"]
    expected = training * cost / best + len(facts.failures) * best / 2
    gain = goodput.seconds["checkpoint"] + goodput.seconds["redone"] - expected
    in_theory = training * cost / interval + len(facts.failures) * interval / 2 - expected
    if min(gain, in_theory) < WORTH_SAYING_S:
        return None
    steps = f" ({max(1, round(best / step))} steps)" if step else ""
    return min(gain, in_theory), (
        f"Save a checkpoint every {best:.1f} s{steps}, not every {interval:.1f} s: a save blocks "
        f"for {cost:.2f} s and a failure comes every {between_failures:.0f} s."
    )


def _checkpoints(progress: StepProgress) -> list[tuple[float, float]]:
    """Return each checkpoint's cost and the work before it. Saves with no step between are one."""
    found: list[tuple[float, float]] = []
    previous_end, previous_step = progress.first_at, None
    for start, end in progress.saving.intervals:
        step = progress.number_at(start)
        if step == previous_step:
            found[-1] = (found[-1][0] + end - start, found[-1][1])
        elif start >= progress.first_at:
            found.append((end - start, start - previous_end))
            previous_step = step
        previous_end = max(previous_end, end)
    # The first interval lacks the attempt's first step.
    return found[1:] or found
