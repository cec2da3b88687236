"""The process's default profiler, with the calls that NVRx launchers already make."""

import os
import threading

from ft_profiling.events import ProfilingEvent
from ft_profiling.live.recorder import Recorder
from ft_profiling.profiler import FaultToleranceProfiler

_lock = threading.RLock()
_profiler: FaultToleranceProfiler | None = None
_enabled = True


def get_profiler() -> FaultToleranceProfiler:
    """The default profiler, made on first use. While a hooked agent runs, it is that agent's."""
    return _profiler or _replace_default(None)


def _replace_default(directory: str | None) -> FaultToleranceProfiler:
    global _profiler
    with _lock:
        if _profiler is None or _profiler._recorder.closed:
            _profiler = FaultToleranceProfiler(directory)
            _profiler._recorder.enabled = _enabled
        return _profiler


def record_profiling_event(
    event: ProfilingEvent, node_id: object = None, rank: int | None = None
) -> None:
    """Record an event on the default profiler. `rank` is the agent's group rank."""
    get_profiler().record_event(event, node_id, rank)


def log_profiling_summary() -> None:
    """Log the default profiler's summary so far."""
    get_profiler()._recorder.log_summary()


def enable() -> None:
    """Switch the default profiler on, as it is to begin with."""
    _switch(True)


def disable() -> None:
    """Switch the default profiler off. Agents that start meanwhile are not hooked."""
    _switch(False)


def is_enabled() -> bool:
    return _profiler.is_enabled() if _profiler else _enabled


def _switch(enabled: bool) -> None:
    global _enabled
    with _lock:
        _enabled = enabled
        if _profiler:
            _profiler._recorder.enabled = enabled


def recorder_for_agent(directory: str | None) -> Recorder:
    """The default profiler's, so that a launcher's own spans land in its agent's journal."""
    with _lock:
        recorder = _replace_default(directory)._recorder
        if recorder.hooked or recorder.fold.primary.attempts:
            recorder = FaultToleranceProfiler(directory)._recorder
        recorder.hooked = True
        return recorder


def _forget_the_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_forget_the_lock)
