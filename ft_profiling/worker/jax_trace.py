"""An XPlane trace. XLA records all threads, so it needs neither the training thread nor steps."""

import os
import sys
from typing import Any

from ft_profiling.worker import tracing
from ft_profiling.worker.tracing import Trace, TraceRefused, is_imported


class JaxTrace(Trace):
    """A session of our own: after `jax.profiler.start_trace`, the script's own call would raise."""

    _session: Any = None

    def run(self) -> None:
        self.wait_for("jax", _has_devices)
        self._start(sys.modules["jax._src.profiler"])
        self.mark_start()
        while not (self.ended.wait(tracing.POLL_S) or self.is_due()):
            self.watch_memory()
        with self.lock:
            session, self._session = self._session, None
            if session is None:
                return
            xspace = session.stop()
            del session  # XLA allows the next only once this one is gone
        draft = os.path.join(self.folder, "draft.pb")
        with open(draft, "wb") as file:
            file.write(xspace)
        self.deliver(draft)

    def _start(self, profiler: Any) -> None:
        xla = getattr(profiler, "_profiler", None) or profiler.xla_client.profiler
        options = xla.ProfileOptions()
        options.python_tracer_level = 0  # it would replace the script's sys.setprofile
        with profiler._profile_state.lock, self.lock:
            if profiler._profile_state.profile_session is not None:
                raise TraceRefused(tracing.THEIRS_RUNS)
            if not self.ended.is_set():
                self._session = xla.ProfilerSession(options)
                self.before(xla, "ProfilerSession", self._give_way)

    def _give_way(self) -> None:
        with self.lock:
            if self._session is not None:
                raise TraceRefused(tracing.THEIRS_STARTED)

    def leave(self) -> None:
        raise TraceRefused(tracing.EXITED)

    def end(self, error: str | None = None, late: bool = False) -> None:
        with self.lock:
            self._session = None  # which stops it
            super().end(error, late)


def _has_devices() -> bool:
    """A trace that starts before them sees none, and making them is the script's business."""
    return is_imported("jax") and sys.modules["jax._src.xla_bridge"].backends_are_initialized()
