"""The clocks by which a step is split: the host's, and if asked for, a CUDA device's."""

from __future__ import annotations

import ctypes
import os
import sys
from time import monotonic
from typing import Any, NamedTuple

from ft_profiling.worker import accelerators


class HostTimer:
    on_device = False
    MARK_S = 1e-6  # about what a mark costs, with the wrapper that makes it
    ALLOWED_SHARE = 0.0  # of a long step, which its marks may cost

    def begin_step(self) -> None:
        pass

    def mark(self) -> Any:
        """Return the present moment, or None if it cannot be marked."""
        return monotonic()

    def has_passed(self, mark: Any) -> bool:
        return True

    def between(self, start: Any, end: Any) -> float:
        """Both marks have passed."""
        return float(end - start)

    def release(self, *marks: Any) -> None:
        """They are not used again. Any may be None."""


class _DeviceMark(NamedTuple):
    event: Any
    pool: list[Any]  # of the device on which it was first recorded, with which it stays


class DeviceTimer(HostTimer):
    """The host runs ahead of the device, so only a gap in the stream's work is a real wait.

    Events are read after the device has passed them. Nothing here synchronises.
    """

    on_device = True
    MARK_S, ALLOWED_SHARE = 10e-6, 1e-4

    def __init__(self, cuda: Any) -> None:
        self._cuda = cuda
        self._stream: Any = None
        self._pools: dict[Any, list[Any]] = {}

    def begin_step(self) -> None:
        self._stream = self._cuda.current_stream()

    def mark(self) -> Any:
        """A wait on another stream holds up nothing, and a CUDA graph must not gain an event."""
        cuda = self._cuda
        if cuda.is_current_stream_capturing() or cuda.current_stream() != self._stream:
            return None
        pool = self._pools.setdefault(self._stream.device, [])
        event = pool.pop() if pool else self._new_event()
        event.record(self._stream)
        return _DeviceMark(event, pool)

    def _new_event(self) -> Any:
        """Freeing one aborts a fork, and any process whose device has failed, even as it exits."""
        event = self._cuda.Event(enable_timing=True)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(event))
        return event

    def has_passed(self, mark: Any) -> bool:
        return not self._cuda.is_current_stream_capturing() and bool(mark.event.query())

    def between(self, start: Any, end: Any) -> float:
        return float(start.event.elapsed_time(end.event)) / 1000

    def release(self, *marks: Any) -> None:
        for event, pool in filter(None, marks):
            pool.append(event)


def device_timer() -> DeviceTimer | None:
    """None unless it was asked for, and the script uses its current device."""
    if os.environ.get("FT_PROFILING_DEVICE_TIMING", "").strip() != "1":
        return None
    cuda, used = sys.modules["torch"].cuda, accelerators.cuda_devices()
    return DeviceTimer(cuda) if used and used[0] == cuda.current_device() else None
