"""The calls in which a script shows an error: exception hooks, logging, a notebook and exits."""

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


_ERROR = 40  # logging.ERROR


def watch_for_errors() -> None:
    # Libraries install their own hook only if these two are the same.
    untouched = sys.excepthook is sys.__excepthook__
    wrap_functions(sys, {"excepthook": _first(_at_the_hook)})
    if untouched:
        sys.__excepthook__ = sys.excepthook
    wrap_functions(sys, {"exit": _first(exceptions.look_at_exit_call)})
    quitting = _first(
        lambda progress, quitter, *code: exceptions.look_at_exit_call(progress, *code)
    )
    wrap_functions(_sitebuiltins, {"Quitter.__call__": quitting})
    at_once = _first(lambda progress, *code: exceptions.look_before_exit(progress))
    wrap_functions(os, {"_exit": at_once}, exported_by=["posix"])


def _at_the_hook(progress: Progress, *printed: object) -> None:
    exceptions.look(progress, next((it for it in printed if isinstance(it, BaseException)), None))


def patches() -> dict[str, Callable[[Any], None]]:
    """What to do to each module as soon as it is imported."""
    reporting = _first(lambda progress, *arguments: exceptions.look(progress))
    formatters = dict.fromkeys(("print_exception", "format_exception"), reporting)
    in_a_cell = {"InteractiveShell.showtraceback": reporting}
    return {
        "IPython.core.interactiveshell": lambda module: wrap_functions(module, in_a_cell),
        "logging": _watch_records,
        "threading": _watch_threads,
        "traceback": lambda module: wrap_functions(module, formatters),
    }


def _watch_threads(threading: Any) -> None:
    untouched = getattr(threading, "excepthook", None) is getattr(threading, "__excepthook__", 0)
    wrap_functions(threading, {"excepthook": _first(exceptions.look_at_dead_thread)})
    if untouched:
        threading.__excepthook__ = threading.excepthook


def _watch_records(logging: Any) -> None:
    """Our frame is gone before any filter or handler runs, some of which walk the stack.

    Scripts log in every step, so this is a plain function that does next to nothing.
    """
    if not hasattr(logging, "LogRecord"):
        return  # it is the script's own module of that name
    from functools import wraps

    original, exc_info, of_sys = logging.LogRecord.__init__, sys.exc_info, vars(sys)
    finalizing = sys.is_finalizing

    @wraps(original)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        in_trouble = exc_info()[1] is not None or "last_value" in of_sys
        if in_trouble and not finalizing() and attachment.progress:
            serious = isinstance(self.levelno, int) and self.levelno >= _ERROR
            exceptions.look(attachment.progress, serious=serious)

    keep_eager(__init__)
    logging.LogRecord.__init__ = __init__


def _first(look: Callable[..., None]) -> Wrap:
    """`look` gets the progress, and the call's positional arguments."""
    finalizing = sys.is_finalizing  # by then Python may have emptied our modules

    def wrap(function: Any) -> Any:
        def after_a_look(*args: Any, **kwargs: Any) -> Any:
            if not finalizing() and (progress := attachment.progress):
                look(progress, *args)
            return function(*args, **kwargs)

        return after_a_look

    return wrap
