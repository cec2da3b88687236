"""Where to resume, in words, and what is known where there is no checkpoint to name."""

import os

from ft_profiling.analysis.advice.checkpoints import failed_in_loading
from ft_profiling.analysis.decisive import decisive_cycle
from ft_profiling.model.quantities import counted
from ft_profiling.model.report import Checkpoint, Report
from ft_profiling.render import figures
from ft_profiling.render.words import plain

_IF_ROTATED = " If the script keeps only its last few, see that this one is still there."


def where_to_resume(report: Report) -> str:
    job, saved = report.job, report.job.checkpoint
    if saved is None:
        return _without_a_save(report)
    facts = [
        "" if saved.step is None else f"step {saved.step:,}",
        "" if saved.saved_at is None else f"saved at {figures.time_of_day(saved.saved_at, job)}",
        "" if saved.certain else "not certain",
    ]
    about = ", ".join(filter(None, facts))
    words = _named(saved) + (f" ({about})" if about else "")
    return words + _to_redo(report, saved.step) + (_of_nan(report) or _of_storage(report))


def _named(saved: Checkpoint) -> str:
    """By its files, where their folder may hold other steps too."""
    if not saved.files:
        return plain(saved.path) if saved.path else "The last checkpoint, whose path was not seen"
    first, *rest = saved.files
    beside = f"{os.path.dirname(first)}/"
    names = ", ".join([first, *(path.removeprefix(beside) for path in rest)])
    return f"{plain(names)} and any other file of that step"


def _without_a_save(report: Report) -> str:
    goodput, loaded = report.goodput, plain(report.job.loaded or "")
    if (weights := report.job.weights) and weights.path:
        at = "" if weights.step is None else f" of step {weights.step:,}"
        left = f"only the weights{at}, in {plain(weights.path)}"
        return f"No whole checkpoint is known to be left, {left}"
    if _has_diverged(report):
        return "Its latest save holds NaN, and no earlier one is known to be left."
    ending = decisive_cycle(report).cause
    damaged = failed_in_loading(ending) and ending and ending.category == "storage"
    if damaged and (before := report.job.before_loaded):
        return f"{plain(before)} (not checked), which by its name comes before the unreadable one."
    if goodput and goodput.seconds["checkpoint"]:
        return "None of its saves is known to be whole."
    if step := next(filter(None, (cycle.resumed_from for cycle in reversed(report.cycles))), None):
        to_redo = _to_redo(report, step) if goodput and goodput.redone_steps is not None else ""
        source = loaded and f" At its start it read {loaded}"
        return f"No save was seen since it resumed from step {step:,}{to_redo}.{source}"
    was_read = loaded and ending and ", in load_state_dict" in (ending.traceback or "")
    if failed_in_loading(ending) and not was_read:
        tried = loaded and f" It last tried to read {loaded}"
        return f"It failed in loading, and no save was seen.{tried}"
    if loaded:
        return f"{loaded}, which it read at its start. No later save was seen."
    unseen = goodput and goodput.redone_steps is None
    return (
        "No checkpoint was seen."
        + " It may have saved by means that we cannot see, so look." * bool(unseen)
    )


def _has_diverged(report: Report) -> bool:
    return any(advice.id == "diverged_checkpoint" for advice in report.advice)


def _of_nan(report: Report) -> str:
    ending = report.job.end_cause
    if _has_diverged(report):
        looked = ending is None or ending.type == "exception"  # as the worker left
        return ". The later ones hold NaN." + ("" if looked else _IF_ROTATED)
    if ending and ending.category == "numerical":
        return ". It may already hold the NaN, and so may earlier ones."
    return ""


def _of_storage(report: Report) -> str:
    ending, saved = report.job.end_cause, report.job.checkpoint
    at_its_step = ending and saved and ending.step is not None and ending.step == saved.step
    if at_its_step and ending and ending.category == "storage":
        return ". The storage failed at that very step, so check that it is complete."
    return ""


def _to_redo(report: Report, saved: int | None) -> str:
    job, goodput = report.job, report.goodput
    if saved is None or job.step is None or job.step <= saved:
        return ""
    steps, step_s = job.step - saved, job.step_s
    if goodput and goodput.redone_steps:  # the median misleads where long and short steps alternate
        step_s = goodput.seconds["redone"] / goodput.redone_steps
    time = f" ({figures.Figure(steps * step_s, 'about')})" if step_s else ""
    uncounted = ", which is not yet counted as lost" if _is_uncounted(report) else ""
    return f"; {counted(steps, 'step')}{time} will be redone{uncounted}"


def _is_uncounted(report: Report) -> bool:
    """A job that did not fail may never be resumed."""
    ending = report.cycles[-1].cause
    return ending is None or (not ending.is_failure and ending.step == report.job.step)
