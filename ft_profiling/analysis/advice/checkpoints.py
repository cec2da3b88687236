"""Advice on checkpoints: loading them, how often to save, and how long a save takes."""

import math
import os
import re
from collections.abc import Iterator
from itertools import pairwise
from statistics import median

from ft_profiling.analysis.advice.facts import WORTH_SAYING_S, JobFacts, Suggestion
from ft_profiling.analysis.time.runs import Position, TrainingRun
from ft_profiling.analysis.timeline.progress import median_step
from ft_profiling.model.quantities import counted, duration
from ft_profiling.model.report import Cause

# Few failures say little of their rate, so the interval must be further off, and for longer.
_NEAR_ENOUGH, _NEAR_ENOUGH_FOR_FEW, _FEW_FAILURES = 1.5, 3.0, 2
_LONG_ENOUGH_FOR_ONE_S = 3600.0
# The formula knows nothing of a disk that fills up, or of a file server that others share.
_SHORTEST_INTERVAL_S = 60.0
_LOADING = re.compile(r", in (?!\w*loader)\w*(load|resume|restore)", re.IGNORECASE)
_NUMBER = re.compile(r"\d+")
_OF_A_STEP = re.compile(r"(?i).*(checkpoint|ckpt|step|iter|epoch)\D?\d+")
_SLOW_SHARE, _FAIR_SHARE = 0.1, 0.05


def checkpoint_not_loaded(facts: JobFacts) -> Suggestion:
    passed_over = [it for pair in pairwise(facts.breakdown.runs) for it in _passed_over(*pair)]
    if not passed_over:
        return None
    steps, wasted, anew = (sum(column) for column in zip(*passed_over, strict=True))
    start = "the beginning" if anew else "an older checkpoint"
    return wasted, (
        f"{counted(len(passed_over), 'restart')} began from {start}, though a checkpoint had been "
        f"saved since: {steps:,} steps were redone for nothing. Load the latest when the "
        "script starts."
    )


def loading_the_latest(facts: JobFacts) -> str | None:
    """If the last attempt passed over a checkpoint, the next one will too."""
    earlier, run = [None, None, *facts.breakdown.runs][-2:]
    if earlier is None or run is None or not any(_passed_over(earlier, run)):
        return None
    further = _further(earlier, run)
    return f"Make the script load its latest checkpoint: its last attempt did not.{further}"


def _further(earlier: TrainingRun, run: TrainingRun) -> str:
    """Than what `run` has saved since, unless that has overwritten it."""
    made, since = earlier.training.checkpoints, run.training.checkpoints
    taken = since.unusable().union(since.paths.values())
    step = next(made.usable(earlier.resumable, made.unusable(taken)), None)
    if step is None or not run.intact or not (path := made.paths.get(step)):
        return ""
    number, latest = Position(earlier, step).number, Position(run, max(run.intact)).number
    if number is None or latest is None or number <= latest:
        return ""
    return f" Its furthest is {path} (step {number:,})."


def _passed_over(earlier: TrainingRun, run: TrainingRun) -> Iterator[tuple[int, float, bool]]:
    """Yield the steps that `earlier` saved in vain, their time, and whether `run` began anew."""
    progress, origin = earlier.progress, run.resumed_from
    if not earlier.cut_short or earlier.estimated or earlier.first_redone is None:
        return
    if (
        (ending := earlier.ended_by)
        and ending.cause
        and ending.cause.kind in ("numerical", "rollback")
    ):
        return  # the latest may already hold what went wrong
    anew = origin is None or (origin.run.index == 0 and origin.step < origin.run.progress.first)
    saved = max(set(earlier.resumable) - earlier.training.checkpoints.diverged, default=None)
    # A script may call step() just after its save or just before, so one step proves nothing.
    if saved is not None and saved > earlier.first_redone:
        steps = saved - earlier.first_redone + 1
        step_s = median_step([progress]) or 0.0
        yield steps, min(earlier.redone_s, steps * step_s), anew


def failed_in_loading(cause: Cause | None) -> bool:
    return cause is not None and bool(_LOADING.search(cause.traceback or ""))


def damaged_checkpoint(facts: JobFacts) -> Suggestion:
    if (cure := mending_a_checkpoint(facts)) is None:
        return None
    untold = "" if cure in facts.report.job.verdict.why else f"{cure} "
    return None, f"{untold}To keep checkpoints whole, save under another name and then rename."


def mending_a_checkpoint(facts: JobFacts) -> str | None:
    """If a save was cut short, and the attempts after it failed as they loaded."""
    run = facts.breakdown.runs[-1] if facts.breakdown.runs else None
    if run is None or run.ended_by is None or not run.training.checkpoints.cut:
        return None
    later = facts.report.cycles[run.ended_by.cycle.index + 1 :]
    if not any(failed_in_loading(cycle.cause) for cycle in later):
        return None
    cut, whole = run.training.checkpoints.cut, facts.report.job.checkpoint
    path, before = (
        _with_its_parts(cut[max(cut)], max(cut), run),
        whole and (whole.path or "the one before"),
    )
    if whole and whole.step is not None:
        before = f"{before} (step {whole.step:,})"
    return (
        f"The checkpoint {path + ' ' if path else ''}cannot be read, because a failure cut its "
        "save short. Move it away"
        + (f", and resume from {before}." if before else ". We saw no other, so look for a copy.")
    )


def left_incomplete(run: TrainingRun) -> str | None:
    """The path of its last checkpoint, if the save was cut short or some ranks never began it."""
    made = run.training.checkpoints
    step = max([*made.cut, *made.sizes], default=0)
    path = made.paths.get(step) if run.lacks_a_shard(step) else made.cut.get(step)
    return _with_its_parts(path, step, run)


def _with_its_parts(path: str | None, step: int, run: TrainingRun) -> str | None:
    """The outermost folder that is this checkpoint's alone, going by the others or by its name."""
    others = [it for own, it in run.training.checkpoints.paths.items() if own != step]
    found, folder = path, os.path.dirname(path or "")
    while name := os.path.basename(folder):
        if any(f"{other}/".startswith(f"{folder}/") for other in others):
            break
        like = _NUMBER.sub("", folder)
        by_others = any(f"{_NUMBER.sub('', other)}/".startswith(f"{like}/") for other in others)
        by_name = found == path and _OF_A_STEP.fullmatch(name)
        if not (by_others or by_name):
            break
        found, folder = folder, os.path.dirname(folder)
    return found


def diverged_checkpoint(facts: JobFacts) -> Suggestion:
    _, spoilt = _around_divergence(facts)
    if spoilt is None:
        return None
    first = spoilt.number
    which = "latest checkpoints" if first is None else f"checkpoints from step {first:,} on"
    return None, f"Its weights became NaN {when_it_diverged(facts)}. Do not use its {which}."


def when_it_diverged(facts: JobFacts) -> str | None:
    sound, spoilt = _around_divergence(facts)
    if spoilt is None:
        return None
    if spoilt.number is None:
        return "before its latest save"
    if sound is None or sound.number is None or sound.number >= spoilt.number:
        return f"by step {spoilt.number:,}"
    return f"between steps {sound.number:,} and {spoilt.number:,}"


def _around_divergence(facts: JobFacts) -> tuple[Position | None, Position | None]:
    """The last sound checkpoint, and the first after it. None follows if the last is sound."""
    saved = [Position(run, step) for run in facts.breakdown.runs for step in sorted(run.resumable)]
    spoilt = None
    for at in reversed(saved):
        if at.step not in at.run.training.checkpoints.diverged:
            return at, spoilt
        spoilt = at
    return None, spoilt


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
    spent = goodput.seconds["checkpoint"] if goodput else 0.0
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
