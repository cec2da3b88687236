"""A torch.profiler trace. Only the training thread can start and stop it, between steps."""

import contextlib
import gc
import os
import sys
import threading
import time
from typing import Any

from ft_profiling.worker.tracing import (
    EXITED,
    THEIRS_RUNS,
    THEIRS_STARTED,
    Refusal,
    TooLate,
    Trace,
    is_imported,
)


class TorchTrace(Trace):
    _profiler: Any = None
    _thread: int | None = None
    _stop_at = 0.0
    _displaced = False  # by a profiler on another thread, from which ours cannot be stopped

    def run(self) -> None:
        self.wait_for("torch", lambda: is_imported("torch"))
        self.progress.between_steps = self._between_steps
        self.ended.wait(self.deadline - self.duration_s - time.monotonic())
        with self.lock, self.guarded():
            if self._thread is None and not self.ended.is_set():
                raise self.too_late("no step was completed")

    def _between_steps(self) -> None:
        torch = sys.modules["torch"]
        with self.lock, self.guarded():
            if self.ended.is_set() or _is_building_a_graph(torch):
                return
            if self._profiler is None:
                self._start(torch)
            elif self._thread == threading.get_ident():
                self._stop_if_due(torch)

    def _start(self, torch: Any) -> None:
        if not self.can_finish:
            raise self.too_late("no step was completed")
        if is_profiling(torch):
            raise Refusal(THEIRS_RUNS)
        activity = torch.profiler.ProfilerActivity
        # Asking for CUDA in a worker that has not used it would make a context on device 0.
        activities = [activity.CPU, *([activity.CUDA] if torch.cuda.is_initialized() else [])]
        self._profiler = torch.profiler.profile(activities=activities, record_shapes=True)
        self._thread = threading.get_ident()
        self._profiler.start()
        self._stop_at = time.monotonic() + self.duration_s
        self.before(torch.autograd.profiler, "_prepare_profiler", self._give_way)
        self.before(torch.autograd.profiler, "_enable_profiler", self._give_way_to_emitter)
        if legacy := sys.modules.get("torch.autograd.profiler_legacy"):
            self.before(legacy, "_enable_profiler_legacy", self._give_way)

    def _stop_if_due(self, torch: Any) -> None:
        if self._displaced:
            if not _has_open_profile(torch, but=self._profiler.profiler):
                raise Refusal(THEIRS_STARTED)
        elif time.monotonic() > self.deadline:
            raise TooLate("the step that was being traced did not end in time")
        elif time.monotonic() >= self._stop_at:
            profiler, self._profiler = self._profiler, None
            profiler.stop()
            draft = os.path.join(self.folder, "draft.json")
            profiler.export_chrome_trace(draft)
            if not os.path.exists(draft):
                raise Refusal(f"torch.profiler could not write to {os.path.dirname(self.folder)}")
            self.deliver(draft)

    def _give_way(self) -> None:
        with self.lock:
            if self._thread == threading.get_ident():
                raise Refusal(THEIRS_STARTED)
            if self._profiler is not None and not self._displaced:
                self._displaced = True
                self.tell(THEIRS_STARTED)
                _release_kineto(sys.modules["torch"].autograd, self._profiler.profiler)

    def _give_way_to_emitter(self) -> None:
        """emit_nvtx and emit_itt have set torch's flag by now, which our stop clears."""
        with self.guarded():
            self._give_way()
        sys.modules["torch"].autograd.profiler._run_on_profiler_start()

    def leave(self) -> None:
        raise Refusal(EXITED)

    def end(self, error: str | None = None, late: bool = False) -> None:
        with self.lock:
            try:
                profiler, self._profiler = self._profiler, None
                if profiler is not None and self._thread == threading.get_ident():
                    with contextlib.suppress(RuntimeError, AssertionError):  # it never started
                        self._discard(sys.modules["torch"], profiler)
            finally:
                super().end(error, late)

    def _discard(self, torch: Any, profiler: Any) -> None:
        if self._displaced:
            ours = profiler.profiler
            if _has_open_profile(torch, but=ours):
                return  # Kineto has one session, and stopping ours would stop theirs
            # Stopping with no session at all is a segmentation fault.
            torch.autograd._prepare_profiler(ours.config(), ours.kineto_activities)
        profiler.stop()

    def forked(self) -> None:
        """A data loader's worker would record for ever. Stopping could touch the parent's GPU."""
        super().forked()
        if self._profiler is not None and self._thread == threading.get_ident():
            sys.modules["torch"].autograd._enable_record_function(False)


def _release_kineto(autograd: Any, ours: Any) -> None:
    """Ends our Kineto session from a thread that it does not belong to, by first joining it.

    Left to Kineto, that would raise in the script's profiler. The training thread does the rest.
    """
    autograd._enable_profiler(ours.config(), ours.kineto_activities)
    autograd._disable_profiler()
    autograd.profiler._run_on_profiler_stop()


def is_profiling(torch: Any) -> bool:
    return torch.autograd._profiler_enabled() or _has_open_profile(torch)


def _has_open_profile(torch: Any, but: object = None) -> bool:
    """On any thread. One in its warm-up holds Kineto's session, but shows only in its object."""
    if torch.autograd.profiler._is_profiler_enabled:
        return True
    inner, outer = torch.autograd.profiler.profile, torch.profiler.profile
    kinds = (inner, outer, *inner.__subclasses__(), *outer.__subclasses__())
    for found in gc.get_referrers(*kinds):
        if type(found) in kinds and found is not but:
            state = vars(found)
            if state.get("entered") and state.get("kineto_results") is None:
                return True
            action = getattr(state.get("current_action"), "name", None)
            if state.get("acc_events") and action == "WARMUP":  # it keeps its earlier results
                return True
    return False


def _is_building_a_graph(torch: Any) -> bool:
    """Stopping waits for the device, which would break a CUDA graph's capture."""
    return bool(
        torch.compiler.is_dynamo_compiling()
        or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
    )
