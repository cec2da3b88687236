"""How long the training thread computed in a long step, as against waiting for something."""

from __future__ import annotations

from _thread import get_ident
from time import thread_time

from ft_profiling.system.guard import catching

READ_EVERY_S = 0.1
_LONG_S = 0.4  # a shorter step can hold no pause


class BusyClock:
    def __init__(self) -> None:
        self._thread, self._read_at, self._busy_s = 0, 0.0, 0.0

    def read(self, began: float, now: float) -> float | None:
        """As a step ends. Returns the seconds of a long one in which the thread wanted a CPU."""
        thread, read_at, busy_s = self._thread, self._read_at, self._busy_s
        self._thread, self._read_at = get_ident(), now
        self._busy_s = thread_time() + _waited_for_a_cpu()
        if thread != self._thread or now - began < _LONG_S:
            return None
        # The last reading may be some short steps old, which we take to have been all work.
        return max(0.0, self._busy_s - busy_s - (began - read_at))


def _waited_for_a_cpu() -> float:
    with (
        catching(OSError, IndexError, ValueError),
        open("/proc/thread-self/schedstat", "rb", buffering=0) as file,
    ):
        return int(file.read().split()[1]) / 1e9
    return 0.0
