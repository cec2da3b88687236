"""Notes the exception that ends a worker, at the earliest moment that we saw it."""

from __future__ import annotations

import sys
from _thread import get_ident
from time import monotonic

from ft_profiling.worker import attachment

_main_thread = get_ident()
_unwinding: tuple[int, type, float] | None = None


def watch_for_uncaught() -> None:
    """An audit hook sees the exception even where the script sets its own sys.excepthook."""
    sys.addaudithook(audit)


def audit(event: str, arguments: tuple[object, ...]) -> None:
    if event != "sys.excepthook":
        return
    # Native code also prints errors in this way and carries on, but not with nothing left to run.
    fatal = sys._getframe().f_back is None and get_ident() == _main_thread
    if fatal and isinstance(arguments[2], BaseException):
        note(arguments[2])


def note_if_unwinding() -> None:
    """A `finally` that leaves the process group lets peers die before our exception surfaces."""
    global _unwinding
    error = sys.exc_info()[1]
    _unwinding = None if error is None else (id(error), type(error), monotonic())
    if isinstance(error, SystemExit):
        attachment.leaving()


def note(error: BaseException) -> None:
    at = monotonic()
    if _unwinding and _unwinding[:2] == (id(error), type(error)):
        at = _unwinding[2]
    if progress := attachment.progress:
        try:
            message, traceback = _describe(error)
        except Exception:
            message, traceback = type(error).__name__, None
        progress.note({"raised": at, "message": message, "traceback": traceback})


def _describe(error: BaseException) -> tuple[str, str]:
    import traceback

    from ft_profiling.events import MESSAGE_LIMIT, TRACEBACK_LIMIT, shorten

    message = f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
    frames = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    return shorten(message, MESSAGE_LIMIT), shorten(frames, TRACEBACK_LIMIT)
