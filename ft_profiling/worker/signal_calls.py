"""Notes when a worker handles a signal of the kind that asks a job to save and stop.

The script gets its own handlers back from `signal` and `getsignal`, never our wrappers.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
from time import monotonic

from ft_profiling.worker import attachment
from ft_profiling.worker.wrapping import wrap_functions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_NAMES = ("SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU")
ASK_TO_STOP = tuple(getattr(_signal, name) for name in _NAMES)
_NOTED_EVERY_S = 1.0  # a script may get one in every step


def watch_handlers() -> None:
    wrap_functions(_signal, {"signal": _setting, "getsignal": _getting})


class _Noting:
    def __init__(self, handler: Any) -> None:
        self.handler, self._noted_at = handler, -_NOTED_EVERY_S
        # Python may have emptied our modules by the time that a signal comes.
        self._clock, self._worker = monotonic, vars(attachment)

    def __call__(self, number: int, frame: object) -> Any:
        if (progress := self._worker.get("enlisted")) and not progress.is_leaving:
            now = self._clock()
            if now - self._noted_at >= _NOTED_EVERY_S:
                self._noted_at = now
                progress.note({"signalled": now, "number": number})
        return self.handler(number, frame)


def _setting(original: Any) -> Any:
    noting, watched, default = _Noting, ASK_TO_STOP, _signal.default_int_handler

    def signal(number: Any, handler: Any, /) -> Any:
        own = number in watched and callable(handler) and handler is not default
        before = original(number, noting(handler) if own else handler)
        return before.handler if type(before) is noting else before

    return signal


def _getting(original: Any) -> Any:
    noting = _Noting

    def getsignal(number: Any, /) -> Any:
        handler = original(number)
        return handler.handler if type(handler) is noting else handler

    return getsignal
