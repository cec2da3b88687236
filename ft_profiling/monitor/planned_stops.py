"""Whether workers left because a signal asked them to. Their exit codes do not say."""

import signal
from collections.abc import Sequence

from ft_profiling.analysis.thresholds import RANKS_APART_STEPS
from ft_profiling.journal.records import FailureRecord
from ft_profiling.model.events import signal_name
from ft_profiling.model.history import Attempt, Failure
from ft_profiling.monitor.worker_process import WorkerProcess

Signal = tuple[float, int]  # when it came, and its number

_HEEDED_WITHIN_STEPS = 2  # the one under way, and the one in which the ranks agree to stop
_SAVES_WITHIN_S = 120.0  # a script may look for the signal only now and then
_LEAVES_WITHIN_S = 600.0  # of its save, which it may yet copy elsewhere
_LEAVES_UNSAVED_WITHIN_S = 60.0  # later, nothing but a save ties the exit to the signal


def planned_stop(
    attempt: Attempt, workers: Sequence[WorkerProcess], sent: Sequence[Signal], left_at: float
) -> FailureRecord | None:
    """For an attempt that is over. `sent` has the signals that its launcher got and lived on."""
    pythons = [python for worker in workers if (python := worker.python)]
    signals = sorted([*sent, *(own for python in pythons for own in python.notes.signals)])
    if not signals or any(failure.type == "interrupted" for failure in attempt.failures):
        return None
    lead = next((python for python in pythons if python.source), None)
    steps = [at for _, at in lead.steps_from(0)[0]] if lead else []
    # What comes later is the launcher's own way to stop the survivors of a failure.
    trouble_at = min([left_at, *attempt.noticed, *(failure.at for failure in attempt.failures)])
    for at, number in signals:
        if at <= trouble_at and (how := _how_it_left(attempt, steps, (at, number), left_at)):
            name = signal_name(number)
            return FailureRecord(left_at, type="interrupted", at=at, signal=name, message=how)
    return None


def _how_it_left(attempt: Attempt, steps: list[float], got: Signal, left_at: float) -> str | None:
    """None unless it left for this signal."""
    at, number = got
    made = (save for save in attempt.saves if save.completed or not (save.gone or save.vacated))
    saves = sorted((save for save in made if save.end > at), key=lambda save: save.end)
    errors = [failure.at for failure in attempt.failures if _is_an_error(failure, number)]
    at_once = sum(step > at for step in steps) <= _HEEDED_WITHIN_STEPS
    if not saves:
        # It may have saved unseen. But SIGTERM is also how one rank is killed, as by earlyoom.
        left = at_once and not errors and left_at - at < _LEAVES_UNSAVED_WITHIN_S
        killed = number == signal.SIGTERM and bool(attempt.failures)
        return "It handled the signal and left." if left and not killed else None
    first, last = saves[0], saves[-1]
    heeded = at_once or first.start - at < _SAVES_WITHIN_S
    whole = all(save.completed for save in saves) and all(error > last.end for error in errors)
    trained_on = sum(step > first.end for step in steps) > RANKS_APART_STEPS
    left = not trained_on and left_at - last.end < _LEAVES_WITHIN_S
    return "It saved a checkpoint and left." if heeded and whole and left else None


def _is_an_error(failure: Failure, number: int) -> bool:
    """A handler may end by dying of its signal."""
    return failure.type == "exception" or failure.signal not in (None, signal_name(number))
