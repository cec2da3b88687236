"""The calls in which a script shows an error: the exception hook, logging, traceback and exits."""

from __future__ import annotations

import os
import sys

from ft_profiling.worker import attachment, exceptions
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
    wrap_functions(sys.modules["_sitebuiltins"], {"Quitter.__call__": exiting})
    wrap_functions(os, {"_exit": _first(exceptions.look_before_exit)}, exported_by=["posix"])


def patches() -> dict[str, Callable[[Any], None]]:
    """What to do to each module as soon as it is imported."""
    reporting = _first(exceptions.look)
    formatters = dict.fromkeys(("print_exception", "format_exception"), reporting)
    return {
        # By then logging has found the caller's line, which a wrapper's frame would hide.
        "logging": lambda module: wrap_functions(module, {"Logger.handle": reporting}),
        "traceback": lambda module: wrap_functions(module, formatters),
    }


def _first(look: Callable[[Progress], None]) -> Wrap:
    finalizing = sys.is_finalizing  # by then Python may have emptied our modules

    def wrap(function: Any) -> Any:
        def after_a_look(*args: Any, **kwargs: Any) -> Any:
            if not finalizing() and (progress := attachment.progress):
                look(progress)
            return function(*args, **kwargs)

        return after_a_look

    return wrap
