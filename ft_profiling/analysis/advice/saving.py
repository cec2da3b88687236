"""Advice on how often to save, and on how long a save takes."""

import math
from itertools import pairwise
from statistics import median

from ft_profiling.analysis.advice.checkpoints import checkpoint_not_loaded
from ft_profiling.analysis.advice.facts import WORTH_SAYING_S, JobFacts, Suggestion
from ft_profiling.model.quantities import counted, duration

# Few failures say little of their rate, so the interval must be further off, and for longer.
_NEAR_ENOUGH, _NEAR_ENOUGH_FOR_FEW, _FEW_FAILURES = 1.5, 3.0, 2
_LONG_ENOUGH_FOR_ONE_S = 3600.0
# The formula knows nothing of a disk that fills up, or of a file server that others share.
_SHORTEST_INTERVAL_S = 60.0
_SLOW_SHARE, _FAIR_SHARE = 0.1, 0.05


def checkpoint_interval(facts: JobFacts) -> Suggestion:
    """By Young's formula."""
    job, goodput, failures = facts.report.job, facts.report.goodput, len(facts.failures)
    between, step, cadence = job.mean_time_between_failures_s, job.step_s, _cadence(facts)
    if goodput is None or goodput.redone_steps is None or not between or not step or not cadence:
        return None
    if (failures == 1 and between < _LONG_ENOUGH_FOR_ONE_S) or checkpoint_not_loaded(facts):
        return None
    cost = goodput.seconds["checkpoint"] / _count(facts)
    if not cost:
        return None  # a log may show a save, but not how long it took
    steps = max(1, round(math.sqrt(2 * cost * between) / step))
    if steps < cadence:
        steps = min(cadence, max(steps, math.ceil(_SHORTEST_INTERVAL_S / step)))
    near = _NEAR_ENOUGH_FOR_FEW if failures <= _FEW_FAILURES else _NEAR_ENOUGH
    if 1 / near < cadence / steps < near:
        return None
    training = goodput.seconds["productive"] + goodput.seconds["redone"]
    now, then = (training * cost / (n * step) + failures * n * step / 2 for n in (cadence, steps))
    gain = min(now, goodput.seconds["checkpoint"] + goodput.seconds["redone"]) - then
    if gain < WORTH_SAYING_S:
        return None
    return gain, (
        f"Save a checkpoint {_every(steps, step)}, not {_every(cadence, step)}: a save blocks for "
        f"{duration(cost)}, and the job had {counted(failures, 'failure')} in "
        f"{duration(failures * between)}."
    )


def slow_checkpoints(facts: JobFacts) -> Suggestion:
    job, goodput = facts.report.job, facts.report.goodput
    spent = goodput.seconds["checkpoint"] - _in_cut_saves(facts) if goodput else 0.0
    running = facts.report.unparked_s - (goodput.seconds["rescheduling"] if goodput else 0.0)
    if spent < max(WORTH_SAYING_S, _SLOW_SHARE * running):
        return None
    text = (
        f"Saves held up training for {duration(spent)}, {spent / running:.0%} of the job. Write "
        "them to a faster disk or, if they are not yet, in the background, as "
        "torch.distributed.checkpoint.async_save does."
    )
    cadence, step = _cadence(facts), job.step_s
    if facts.failures or not cadence or not step:
        return None, text  # with failures, how often to save is for checkpoint_interval to say
    steps = math.ceil(cadence * spent / (_FAIR_SHARE * running))
    return spent * (1 - cadence / steps), (
        f"{text} Or save {_every(steps, step)}, not {_every(cadence, step)}."
    )


def _in_cut_saves(facts: JobFacts) -> float:
    """One that ended its attempt says nothing of how long the others take."""
    cut = (it for it in facts.breakdown.runs if it.progress.last in it.training.checkpoints.cut)
    return sum(run.progress.saving.within(run.progress.times[-1], math.inf) for run in cut)


def _every(steps: int, step_s: float) -> str:
    return f"every {duration(steps * step_s)} ({counted(steps, 'step')})"


def _count(facts: JobFacts) -> int:
    return sum(len(run.checkpoints) for run in facts.breakdown.runs)


def _cadence(facts: JobFacts) -> int | None:
    """The usual number of steps between checkpoints. Records that join several do not show it."""
    runs = facts.breakdown.runs
    if any(run.training.checkpoints.joined for run in runs):
        return None
    saved = [sorted(run.resumable) for run in runs]
    gaps = [later - step for steps in saved for step, later in pairwise(steps)]
    firsts = [min(run.resumable) - run.progress.first + 1 for run in runs if run.resumable]
    return round(median(gaps or firsts)) if firsts else None
