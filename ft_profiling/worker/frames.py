"""Reads what Python knows of the other threads."""

from __future__ import annotations

import gc
import os
import sys
from _thread import allocate_lock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

_lock = allocate_lock()
_thresholds: tuple[int, int, int] | None = None


def of_all_threads(read: Callable[[], dict[int, Any]]) -> dict[int, Any]:
    """Before Python 3.12, a garbage collection inside such a call can deadlock the process."""
    if sys.version_info >= (3, 12):
        return read()
    # By the threshold, since scripts switch the collector on and off while we run.
    global _thresholds
    with _lock:
        _thresholds = gc.get_threshold()
        try:
            gc.set_threshold(0)
            return read()
        finally:
            _restore()


def _restore() -> None:
    global _thresholds
    if _thresholds and gc.get_threshold()[0] == 0:
        gc.set_threshold(*_thresholds)
    _thresholds = None


def _after_a_fork() -> None:
    """The thread that was reading is not in the child."""
    global _lock
    _lock = allocate_lock()
    _restore()


def calls_of(thread: int) -> list[FrameType]:
    """The innermost first."""
    calls, frame = [], of_all_threads(sys._current_frames).get(thread)
    while frame is not None:
        calls.append(frame)
        frame = frame.f_back
    return calls


os.register_at_fork(after_in_child=_after_a_fork)
