"""Advice on checkpoints that were passed over, cut short or filled with NaN."""

import os
import re
from collections.abc import Iterator
from itertools import pairwise

from ft_profiling.analysis.advice.facts import JobFacts, Suggestion
from ft_profiling.analysis.time.runs import Position, TrainingRun
from ft_profiling.analysis.timeline.progress import median_step
from ft_profiling.model.quantities import counted
from ft_profiling.model.report import Cause

_LOADING = re.compile(r", in (?!\w*loader)\w*(load|resume|restore)", re.IGNORECASE)
_NUMBER = re.compile(r"\d+")
_OF_A_STEP = re.compile(r"(?i).*(checkpoint|ckpt|step|iter|epoch)\D?\d+")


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
    """Not a sample, which a data set may read with the same calls."""
    traceback = (cause and cause.traceback) or ""
    return bool(_LOADING.search(traceback)) and ", in __getitem__" not in traceback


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
    if weights := facts.report.job.weights:
        before = f"the weights in {weights.path}"
    return (
        f"The checkpoint {path + ' ' if path else ''}cannot be read, because a failure left it "
        "incomplete. Move it away"
        + (f", and resume from {before}." if before else ". We saw no other, so look for a copy.")
    )


def failed_saves(facts: JobFacts) -> Suggestion:
    """Only if the job outlived one, and has made no whole one since."""
    run = facts.breakdown.runs[-1] if facts.breakdown.runs else None
    if run is None:
        return None
    made = run.training.checkpoints
    failed = sorted(step for step in made.cut if step > max(made.sizes, default=0))
    outlived = facts.report.job.outcome == "succeeded" or len(failed) > 1
    if not (failed and outlived):
        return None
    first, path = Position(run, failed[0]).number, left_incomplete(run)
    since = "" if first is None else f", from step {first:,} on"
    last = f" The last was of {path}." if path else ""
    saves = "save" if len(failed) == 1 else f"{len(failed):,} saves"
    return None, f"Its last {saves} failed{since}, and the script went on.{last}"


def left_incomplete(run: TrainingRun) -> str | None:
    """The path of its last save, if that was cut short."""
    made = run.training.checkpoints
    step = max([*made.cut, *made.sizes], default=0)
    return _with_its_parts(made.cut.get(step), step, run)


def saved_with_it(run: TrainingRun) -> list[str]:
    """The finished files of a set whose save was cut short, if an earlier set is whole."""
    made = run.training.checkpoints
    step = max(made.cut, default=0)
    is_a_set = any(it in made.shards for it in run.intact)
    return made.written_at(step) if is_a_set and step not in made.sizes else []


def lacking_a_piece(run: TrainingRun) -> str | None:
    made, step = run.training.checkpoints, run.progress.last
    if not (run.lacks_a_piece(step) and step in made.paths):
        return None
    path = _with_its_parts(made.written_at(step)[0], step, run)
    what = f"what there is of it, such as {path}" if path in made.written_at(step) else path
    return f"Not all files of its last checkpoint were written, so move away {what}."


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
    sound, spoilt = _around_divergence(facts)
    if spoilt is None:
        return None
    first = spoilt.number
    which = "latest checkpoints" if first is None else f"checkpoints from step {first:,} on"
    return None, f"Its weights became NaN {_between(sound, spoilt)}. Do not use its {which}."


def when_it_diverged(facts: JobFacts) -> str | None:
    sound, spoilt = _around_divergence(facts)
    return spoilt and _between(sound, spoilt)


def _between(sound: Position | None, spoilt: Position) -> str:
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
