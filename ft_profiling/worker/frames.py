"""Reads what Python knows of the other threads."""

from __future__ import annotations

import gc
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any


def of_all_threads(read: Callable[[], dict[int, Any]]) -> dict[int, Any]:
    """Before Python 3.12, a garbage collection inside such a call can deadlock the process."""
    if sys.version_info >= (3, 12):
        return read()
    # By the threshold, since scripts switch the collector on and off while we run.
    thresholds = gc.get_threshold()
    gc.set_threshold(0)
    try:
        return read()
    finally:
        if gc.get_threshold()[0] == 0:
            gc.set_threshold(*thresholds)


def calls_of(thread: int) -> list[FrameType]:
    """The innermost first."""
    calls, frame = [], of_all_threads(sys._current_frames).get(thread)
    while frame is not None:
        calls.append(frame)
        frame = frame.f_back
    return calls
