"""Tells the agent of the exception that ends a worker, at the earliest moment that we saw it."""

from __future__ import annotations

import sys
from time import monotonic

from ft_profiling.system.guard import catching, frames_of
from ft_profiling.worker import handled, slot, tracebacks
from ft_profiling.worker.complaints import debug
from ft_profiling.worker.progress import Progress

_OUTERMOST = ("<module>", "_run_module_as_main")
_judged: tuple[int, type] | None = None  # the last error that Python printed
dead_thread: str | None = None  # the error that last ended one, on which a rank may come to hang


def look(
    progress: Progress,
    error: BaseException | None = None,
    serious: bool = True,
    leaving: bool = False,
) -> None:
    """The script reports something or is `leaving`, perhaps because of an error."""
    global _judged
    if not progress.trains_here:
        return
    # Python sets this before it calls sys.excepthook, whoever's that is by now.
    printed = getattr(sys, "last_value", None)
    if isinstance(printed, BaseException) and _judged != tracebacks.identity(printed):
        _judged = tracebacks.identity(printed)
        if _left_the_script() and not _script_still_runs():
            note(progress, printed)
            return
    handled.remember(progress, sys.exc_info()[1] if error is None else error, serious, leaving)


def look_at_exit_call(progress: Progress, *code: object) -> None:
    """An exit outside any handler that gives its own reason is not for an earlier error."""
    if sys.exc_info()[1] is None and code and type(code[0]) is str:
        handled.withdraw(progress)
        progress.note({"exits": tracebacks.to_pass_on(str(code[0])), "steps": progress.count})
    look(progress, leaving=True)


def look_before_exit(progress: Progress) -> None:
    look(progress, leaving=True)
    if known := handled.current(progress):
        handled.publish(progress, known)


def look_at_dead_thread(progress: Progress, *printed: object) -> None:
    global dead_thread
    with catching(Exception, then=debug):
        error = getattr(printed[0], "exc_value", None)
        if error is not None and handled.is_an_error(error):
            dead_thread = tracebacks.message_of(error) + _raised_at(error)


def _raised_at(error: BaseException) -> str:
    places = [(it.f_code.co_filename.rpartition("/")[2], line) for it, line in frames_of(error)]
    return ", at {}:{}".format(*places[-1]) if places else ""


def _left_the_script() -> bool:
    """Whether the error that was printed last rose all the way, and not only out of a cell."""
    entry = getattr(sys, "last_traceback", None)
    if entry is None:
        return True  # the script did not compile
    return entry.tb_frame.f_back is None and entry.tb_frame.f_code.co_name in _OUTERMOST


def _script_still_runs() -> bool:
    """Native code and consoles print an error in the same way, and then carry on."""
    frame = sys._getframe()
    while frame.f_back is not None:
        frame = frame.f_back
    return frame.f_code.co_name in _OUTERMOST


def note(progress: Progress, error: BaseException) -> None:
    at, message, traceback = monotonic(), type(error).__name__, None
    with catching(Exception, then=debug):
        at = handled.first_seen(progress, error) or at
        message, traceback = tracebacks.message_of(error), tracebacks.in_full(error)
    if progress.cells[slot.EVENTS]:
        progress.share()  # what it loaded joins it to its job, though it made no step
    progress.note({"raised": at, "message": message, "traceback": traceback})
