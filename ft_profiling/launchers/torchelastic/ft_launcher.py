"""What NVRx's `ft_launcher` does beyond any other agent. A release may lack any of it."""

import functools
import itertools
import sys
from collections.abc import Callable
from typing import Any

from ft_profiling.journal import records
from ft_profiling.launchers.torchelastic.patching import Patches, signal_of
from ft_profiling.model.launchers import FT_LAUNCHER
from ft_profiling.recording.recorder import Recorder
from ft_profiling.recording.recording import Recording


def is_ft_launcher(agent: Any) -> bool:
    """Not by its module's name, which is `__main__` under `python -m`."""
    return hasattr(agent, "_ft_cfg") and hasattr(agent, "shutdown_rank_monitors")


class FtLauncherHooks:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._span_ids = recorder, itertools.count()

    def install(self, agent: Any, patches: Patches) -> None:
        now = self._recorder.now()
        self._recorder.record(records.SettingsRecord(now, launcher=str(FT_LAUNCHER.name)))
        handler = agent._worker_group.spec.rdzv_handler
        module = sys.modules[type(agent).__module__]
        for owner, method, around in (
            (handler, "ensure_node_is_healthy", self._health_check),
            (agent, "_wait_for_gpu_memory_reclaim", functools.partial(self._timed, "gpu_reclaim")),
            (module, "terminate_mp_processes", functools.partial(self._timed, "process_cleanup")),
        ):
            if hasattr(owner, method):
                patches.wrap(owner, method, around)

    def _timed(self, name: str, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        span_id = f"{name}-{next(self._span_ids)}"
        self._recorder.record(records.SpanStarted(self._recorder.now(), span_id, name))
        try:
            return original(*args, **kwargs)
        finally:
            self._recorder.record(records.SpanEnded(self._recorder.now(), span_id))

    def _health_check(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return self._timed("health_check", original, *args, **kwargs)
        except Exception as error:
            if not signal_of(error):
                self._recorder.submit(_warn_of_exclusion, str(error))
            raise


def _warn_of_exclusion(recording: Recording, at: float, reason: str) -> None:
    recording.warn(f"{recording.node.id} failed ft_launcher's health check, and left: {reason}")
