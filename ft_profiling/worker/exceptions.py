"""Notes the exception that ends a worker, at the earliest moment that we saw it."""

from __future__ import annotations

import sys
from _thread import get_ident
from io import TextIOWrapper
from time import monotonic

from ft_profiling.worker import attachment, handled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

_main_thread = get_ident()
_exc_info = sys.exc_info
_noted = False


class WatchedName(str):
    """A dictionary key that learns of each look-up, since an equal key must be compared with it."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object, same: Any = str.__eq__) -> bool:
        if _main_thread is not None and get_ident() == _main_thread:  # None as Python shuts down
            if same(self, "excepthook"):
                _note_if_fatal(sys._getframe().f_back)
            elif (error := _exc_info()[1]) is not None and attachment.progress:
                handled.note(attachment.progress, error, leaving=same(self, "exit"))
        return same(self, other)  # type: ignore[no-any-return]


def watch_for_uncaught() -> None:
    """Whoever is about to print a script's last exception first looks up sys.excepthook.

    So we watch that name and leave its value alone. A hook of ours would be lost when the script
    sets its own, and an audit hook slows every call of id() and open().

    A script that handles its error prints it or exits, so we watch the names of those calls too.
    """
    names = vars(sys)
    for name in ("excepthook", "exit"):
        names[WatchedName(name)] = names.pop(name)
    for stream in (sys.stdout, sys.stderr):
        if type(stream) is TextIOWrapper:
            vars(stream)[WatchedName("write")] = stream.write


def _note_if_fatal(caller: FrameType | None) -> None:
    """The caller is the interpreter, or a runner such as `coverage run` that caught the error."""
    global _noted
    error = getattr(sys, "last_value", None) if caller is None else sys.exc_info()[1]
    if _noted or not isinstance(error, BaseException):
        return
    if caller is None or _ended_the_script(error, caller):
        _noted = True
        note(error)


def _ended_the_script(error: BaseException, caller: FrameType) -> bool:
    """Libraries also print errors through the hook and carry on, but from within the script."""
    from traceback import walk_stack, walk_tb

    script = getattr(sys.modules.get("__main__"), "__dict__", None)
    left = any(frame.f_globals is script for frame, _ in walk_tb(error.__traceback__))
    return left and not any(frame.f_globals is script for frame, _ in walk_stack(caller))


def note_if_unwinding() -> None:
    """A `finally` that leaves the process group may block, or let peers die before we surface."""
    error = sys.exc_info()[1]
    if progress := attachment.progress:
        handled.note_teardown(progress, error)
    if isinstance(error, SystemExit):
        attachment.leaving()


def note(error: BaseException) -> None:
    at = monotonic()
    if progress := attachment.progress:
        try:
            at = handled.first_seen(progress, error) or at
            message, traceback = _describe(error)
        except Exception:
            message, traceback = type(error).__name__, None
        progress.note({"raised": at, "message": message, "traceback": traceback})


def _describe(error: BaseException) -> tuple[str, str]:
    import traceback

    from ft_profiling.model.events import MESSAGE_LIMIT, TRACEBACK_LIMIT, shorten

    message = f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
    frames = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    return shorten(message, MESSAGE_LIMIT), shorten(frames, TRACEBACK_LIMIT)
