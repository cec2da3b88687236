"""The calls in which a script shows an error: the exception hook, logging, traceback and exits."""

from __future__ import annotations

import _sitebuiltins
import os
import sys

from ft_profiling.worker import attachment, exceptions
from ft_profiling.worker.dynamo import keep_eager
from ft_profiling.worker.wrapping import wrap_functions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ft_profiling.worker.progress import Progress
    from ft_profiling.worker.wrapping import Wrap


def watch_for_errors() -> None:
    previous = sys.excepthook

    def excepthook(kind: Any, error: BaseException, traceback: Any) -> None:
        if attachment.progress:
            exceptions.look(attachment.progress, error)
        previous(kind, error, traceback)

    sys.excepthook = excepthook
    exiting = _first(lambda progress: exceptions.look(progress, leaving=True))
    wrap_functions(sys, {"exit": exiting})
    wrap_functions(_sitebuiltins, {"Quitter.__call__": exiting})
    wrap_functions(os, {"_exit": _first(exceptions.look_before_exit)}, exported_by=["posix"])


def patches() -> dict[str, Callable[[Any], None]]:
    """What to do to each module as soon as it is imported."""
    formatters = dict.fromkeys(("print_exception", "format_exception"), _first(exceptions.look))
    return {
        "logging": _watch_loggers,
        "traceback": lambda module: wrap_functions(module, formatters),
    }


def _watch_loggers(logging: Any) -> None:
    """In `handle`, logging has found the caller's line already, which our frame would hide.

    Scripts log in every step, so this is a plain function that does next to nothing.
    """
    if not (original := getattr(getattr(logging, "Logger", None), "handle", None)):
        return  # it is the script's own module of that name
    from functools import wraps

    exc_info, of_sys = sys.exc_info, vars(sys)
    with_a_look = _first(exceptions.look)(original)

    @wraps(original)
    def handle(self: Any, record: Any) -> Any:
        if exc_info()[1] is None and "last_value" not in of_sys:
            return original(self, record)
        return with_a_look(self, record)

    keep_eager(handle)
    logging.Logger.handle = handle


def _first(look: Callable[[Progress], None]) -> Wrap:
    finalizing = sys.is_finalizing  # by then Python may have emptied our modules

    def wrap(function: Any) -> Any:
        def after_a_look(*args: Any, **kwargs: Any) -> Any:
            if not finalizing() and (progress := attachment.progress):
                look(progress)
            return function(*args, **kwargs)

        return after_a_look

    return wrap
