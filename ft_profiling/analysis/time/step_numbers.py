"""The steps that a report names, as the trainer numbers them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ft_profiling.analysis.time.rounds import Round
from ft_profiling.analysis.time.runs import Position, TrainingRun
from ft_profiling.model.report import Checkpoint, Cycle
from ft_profiling.worker.saved_files import key_of


def cycles_with_steps(
    rounds: Sequence[Round], run_after: Mapping[Round, TrainingRun]
) -> Iterator[Cycle]:
    before: TrainingRun | None = None
    for summary in rounds:
        cause, step, run = summary.cause, summary.teardown.step, run_after.get(summary)
        if cause and before and step is not None:
            cause = replace(cause, step=Position(before, step).number)
        resumed = _resumed_from(run) if run and run is not before else None
        yield replace(
            summary.cycle, cause=cause, resumed_from=resumed, of_restarting=summary.of_restarting
        )
        before = run


def _resumed_from(run: TrainingRun) -> int | None:
    number = run.beginning.number
    if number is None or (run.index == 0 and number <= 0):
        return None
    return max(0, number)


def last_step(runs: Sequence[TrainingRun]) -> int | None:
    return Position(runs[-1], runs[-1].progress.last).number if runs else None


def last_checkpoint(rounds: Sequence[Round], runs: Sequence[TrainingRun]) -> Checkpoint | None:
    if not runs:
        return next(filter(None, (summary.stepless_save for summary in reversed(rounds))), None)
    damaged = _unreadable(rounds)
    for run in reversed(runs):
        made = run.training.checkpoints
        damaged = made.unusable([*damaged, *run.half_written])
        for step in made.usable(run.resumable, damaged):
            path = made.path_of(step, damaged)
            number, at = Position(run, step).number, round(made.saved_at[step], 6)
            certain = not _is_a_guess(run, step, runs)
            path = None if path in made.gone else path
            files = made.files_of(step, certain) if path else []
            return Checkpoint(step=number, path=path, saved_at=at, certain=certain, files=files)
        if made.has_deleted:
            break
    return None


def _unreadable(rounds: Sequence[Round]) -> set[str]:
    """A file that we saw saved whole may be damaged later, as when its node loses power."""
    cause = rounds[-1].cause
    if not (cause and cause.category == "storage"):
        return set()
    failed = (it for it in rounds[-2:-1] if it.load_failed and not it.training)
    return {summary.loaded for summary in failed if summary.loaded}


def last_weights(runs: Sequence[TrainingRun]) -> Checkpoint | None:
    """What is left to a job that has no whole checkpoint."""
    spoilt: set[str] = set()
    for run in reversed(runs):
        made = run.training.checkpoints
        spoilt = made.unusable(spoilt) | made.gone
        for step, path in sorted(made.weights.items(), reverse=True):
            if path not in spoilt:
                number, at = Position(run, step).number, round(made.saved_at[step], 6)
                return Checkpoint(step=number, path=path, saved_at=at, certain=False)
    return None


def _is_a_guess(run: TrainingRun, step: int, runs: Sequence[TrainingRun]) -> bool:
    """A resume that we saw settles it: from that very path or, for weights, from any like them."""
    made = run.training.checkpoints
    if step not in made.guessed:
        return False
    resumed = [it for it in runs if it.resumed_from and _was_loaded(it.resumed_from, it)]
    if step not in made.with_optimizer:
        return not resumed
    key = key_of("p", made.paths.get(step, ""))
    return not any(key in it.training.checkpoints.loaded for it in resumed)


def _was_loaded(position: Position, by: TrainingRun) -> bool:
    saved = position.run.training.checkpoints.saved
    return position.step in map(saved.get, by.training.checkpoints.loaded)


def redone_is_a_guess(runs: Sequence[TrainingRun]) -> bool:
    """A resume that is still to come is no guess, if it is clear from which checkpoint."""
    assumed = [run for run in runs if run.estimated and not run.unknown]
    if any(run is not runs[-1] for run in assumed):
        return True
    saving = next((run for run in reversed(runs) if run.resumable), None)
    if not assumed or saving is None:
        return False
    if saving.training.checkpoints.has_deleted and not saving.intact:
        return True  # it may have been uploaded first
    step = max(saving.resumable)
    whole = step in saving.training.checkpoints.with_optimizer
    return not whole and _is_a_guess(saving, step, runs)
