"""The clocks by which a step is split: the host's, and on CUDA the device's."""

from __future__ import annotations

import sys
from time import monotonic

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class HostTimer:
    on_device = False
    MARK_S = 1e-6  # about what a mark costs, with the wrapper that makes it
    ALLOWED_SHARE = 0.0  # of a long step, which its marks may cost
    # Not more, since a signal's handler may raise on this thread, for the script to catch.
    ERRORS: tuple[type[Exception], ...] = (AttributeError, TypeError)

    def begin_step(self) -> None:
        pass

    def mark(self) -> Any:
        """Return the present moment, or None if it cannot be marked."""
        return monotonic()

    def has_passed(self, mark: Any) -> bool:
        return True

    def between(self, start: Any, end: Any) -> float:
        """Both marks have passed, and neither is used again."""
        return float(end - start)


class DeviceTimer(HostTimer):
    """The host runs ahead of the device, so only a gap in the stream's work is a real wait.

    Events are read after the device has passed them. Nothing here synchronises.
    """

    on_device = True
    MARK_S, ALLOWED_SHARE = 10e-6, 1e-4
    ERRORS = (*HostTimer.ERRORS, RuntimeError, ValueError)

    def __init__(self, cuda: Any) -> None:
        self._cuda = cuda
        self._stream: Any = None
        self._spare: list[Any] = []

    def begin_step(self) -> None:
        stream = self._cuda.current_stream()
        if self._stream is not None and stream.device != self._stream.device:
            self._spare.clear()  # an event stays with the device on which it was first recorded
        self._stream = stream

    def mark(self) -> Any:
        """A wait on another stream holds up nothing, and a CUDA graph must not gain an event."""
        cuda = self._cuda
        if cuda.is_current_stream_capturing() or cuda.current_stream() != self._stream:
            return None
        event = self._spare.pop() if self._spare else cuda.Event(enable_timing=True)
        event.record(self._stream)
        return event

    def has_passed(self, mark: Any) -> bool:
        return not self._cuda.is_current_stream_capturing() and bool(mark.query())

    def between(self, start: Any, end: Any) -> float:
        seconds = float(start.elapsed_time(end)) / 1000
        self._spare += start, end
        return seconds


def timer_for_this_process() -> HostTimer:
    """An event on a device that the script does not use would take memory there."""
    torch = sys.modules["torch"]
    cuda = torch.cuda
    if cuda.is_initialized() and torch._C._cuda_hasPrimaryContext(cuda.current_device()):
        return DeviceTimer(cuda)
    return HostTimer()
