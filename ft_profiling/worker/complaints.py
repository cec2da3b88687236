"""What a worker says of our own errors. It writes to descriptor 2, past the script's logging."""

import os
import sys

from ft_profiling.system.guard import catching
from ft_profiling.worker import tracebacks


def guarded(loss: str) -> catching:
    """Any error of ours costs only `loss`, which a warning names."""
    return catching(Exception, then=lambda error: complain(loss, error))


def complain(loss: str, error: BaseException) -> None:
    warn(f"{loss}: {tracebacks.message_of(error)}")
    debug(error)


def debug(error: BaseException) -> None:
    if os.environ.get("FT_PROFILING_DEBUG", "").strip() == "1":
        _write(f"[ft_profiling] debug: {tracebacks.in_full(error)}")


def warn(text: str) -> None:
    _write(f"[ft_profiling] warning: {text}\n")


def _write(text: str) -> None:
    if sys.__stderr__ is not None:  # or the descriptor was closed, and may now be any file
        with catching(OSError):
            os.write(2, text.encode(errors="replace"))
