"""A trace that Kineto takes by itself, once the host's dynolog has told it to."""

import os
import sys
import time

from ft_profiling.worker import tracing
from ft_profiling.worker.dynolog import DynologError, trace_this_process
from ft_profiling.worker.torch_trace import is_profiling
from ft_profiling.worker.tracing import Trace, TraceRefused, TraceTooLate, is_imported

_KINETO_TAKES_S = 15.0  # to poll dynolog, warm up and write


class DynologTrace(Trace):
    _over_at: float | None = None  # set once dynolog has taken the request

    def run(self) -> None:
        self.wait_for("torch", lambda: is_imported("torch"))
        torch = sys.modules["torch"]
        if is_profiling(torch):
            raise TraceRefused(tracing.THEIRS_RUNS)
        self.before(torch.autograd.profiler, "_prepare_profiler", self._give_way)
        with self.lock:
            if self.ended.is_set():
                return
            try:
                path = trace_this_process(self.folder, self.duration_s)
            except DynologError as error:
                raise TraceRefused(str(error)) from None
            self._over_at = time.monotonic() + self.duration_s + _KINETO_TAKES_S
        self._await(path, self._over_at)

    def _await(self, path: str, over_at: float) -> None:
        """dynolog cannot take a request back, so this can outlast a capture that has ended."""
        while not os.path.exists(path):
            now = time.monotonic()
            if now > over_at and (self._failed or now > self.deadline):
                raise TraceTooLate("dynolog took the request, but Kineto wrote no trace")
            time.sleep(tracing.POLL_S)
        self.deliver(path)

    def _give_way(self) -> None:
        """Kineto cancels its own trace for the script's."""
        self.tell(tracing.THEIRS_STARTED)

    def leave(self) -> None:
        """A process that exits in the middle of such a trace crashes."""
        with self.lock:
            if self._over_at is None:
                raise TraceRefused(tracing.EXITED)
        self.ended.wait(self._over_at - time.monotonic())
