"""What we say to the user, on the `ft_profiling` logger."""

import contextlib
import logging
import os
import sys
import traceback

from ft_profiling.model.redaction import redact
from ft_profiling.system.guard import catching
from ft_profiling.system.state import state

logger = logging.getLogger("ft_profiling")
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)


def say(text: str, level: int = logging.INFO) -> None:
    """Not for an agent's main thread once workers run: a handler would swallow its signals."""
    text = redact(text)
    if logger.disabled or not logger.isEnabledFor(level):
        return
    if logger.hasHandlers():
        handlers = (*logger.handlers, *logging.root.handlers)
        if any(getattr(handler, "stream", None) is sys.stderr for handler in handlers):
            _on_a_new_line("")
        logger.log(level, "%s", text)
    else:
        label = "[ft_profiling] warning: " if level >= logging.WARNING else "[ft_profiling] "
        _on_a_new_line(f"{label}{text}\n")


def _on_a_new_line(text: str) -> None:
    """A worker's progress bar leaves its line open, and we cannot know whether one has."""
    if sys.stderr is not None:
        with contextlib.suppress(OSError, ValueError):
            sys.stderr.write(f"\n{text}")
            sys.stderr.flush()


def warn_once(text: str) -> None:
    if text not in state.warned:
        state.warned.add(text)
        say(text, logging.WARNING)


def debug(error: BaseException) -> None:
    """Under FT_PROFILING_DEBUG, show an error of ours in full, once. For any thread."""
    if os.environ.get("FT_PROFILING_DEBUG", "").strip() == "1" and sys.stderr is not None:
        text = redact("".join(traceback.format_exception(error)))
        if text not in state.warned:
            state.warned.add(text)
            with catching(OSError, ValueError):
                print(f"[ft_profiling] debug: {text}", end="", file=sys.stderr, flush=True)


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
