"""A torch.profiler trace. Only the training thread can start and stop it, between steps."""

import gc
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from ft_profiling.system.guard import catching
from ft_profiling.worker import cupti, tracing
from ft_profiling.worker.trace_memory import release_free_memory
from ft_profiling.worker.tracing import Trace, TraceRefused, TraceTooLate, is_imported


class _ThreadWitness:
    """In a thread-local, it acts as its thread ends, which a running profiler cannot survive."""

    def __init__(self, act: Callable[[], None]) -> None:
        self._act = act

    def __del__(self) -> None:
        self._act()


class TorchTrace(Trace):
    _profiler: Any = None
    _thread: int | None = None
    _started = False
    _device: int | None = None  # whose activity is traced
    _displaced = False  # by a profiler on another thread, from which ours cannot be stopped

    def run(self) -> None:
        self.wait_for("torch", lambda: is_imported("torch"))
        self.progress.between_steps = self._between_steps
        while not self.ended.wait(tracing.POLL_S):
            self.watch_memory()
            if self._thread is None and not self.can_finish:
                with self.lock, self.guarded():
                    if self._thread is None and not self.ended.is_set():
                        raise self.too_late("no step was completed")

    def _between_steps(self) -> None:
        torch = sys.modules["torch"]
        with self.lock, self.guarded():
            if self.ended.is_set() or _is_a_bad_moment(torch):
                return
            if self._profiler is None:
                self._start(torch)
            elif self._thread == threading.get_ident():
                self._stop_if_due(torch)

    def _start(self, torch: Any) -> None:
        if not self.can_finish:
            raise self.too_late("no step was completed")
        self._watch_for_other_profilers(torch)
        if is_profiling(torch):
            raise TraceRefused(tracing.THEIRS_RUNS)
        _end_open_ranges(torch)
        activity = torch.profiler.ProfilerActivity
        self._device = cupti.device_to_trace(torch, self.warn)
        activities = [activity.CPU, *([] if self._device is None else [activity.CUDA])]
        self._profiler = torch.profiler.profile(activities=activities, record_shapes=True)
        self._thread = threading.get_ident()
        self._local = threading.local()
        self._local.witness = _ThreadWitness(self._thread_ended)
        with cupti.on_device(torch, self._device):
            self._profiler.start()
        self._started = True
        cupti.warn_if_it_stays(self._device, self.warn)
        self.mark_start()

    def _watch_for_other_profilers(self, torch: Any) -> None:
        """From here on, one that starts on another thread waits for our lock."""
        self.before(torch.autograd.profiler, "_prepare_profiler", self._give_way)
        self.before(torch.autograd.profiler, "_enable_profiler", self._give_way_to_emitter)
        if legacy := sys.modules.get("torch.autograd.profiler_legacy"):
            self.before(legacy, "_enable_profiler_legacy", self._give_way)

    def _stop_if_due(self, torch: Any) -> None:
        if self._displaced:
            if not _has_open_profile(torch, but=self._profiler.profiler):
                raise TraceRefused(tracing.THEIRS_STARTED)
        elif time.monotonic() > self.deadline:
            raise TraceTooLate("the step that was being traced did not end in time")
        elif self.is_due():
            profiler, self._profiler = self._profiler, None
            self._stop(torch, profiler, detach=True)
            draft = os.path.join(self.folder, "draft.json")
            profiler.export_chrome_trace(draft)
            profiler.profiler = None  # or its events would stay until a full garbage collection
            release_free_memory()
            if not os.access(draft, os.F_OK):
                raise TraceRefused(
                    f"torch.profiler could not write to {os.path.dirname(self.folder)}"
                )
            self.deliver(draft)

    def _give_way(self) -> None:
        with self.lock:
            if not self._started:
                return  # it is ours that starts, or ours was refused
            if self._thread == threading.get_ident():
                raise TraceRefused(tracing.THEIRS_STARTED)
            if self._profiler is not None and not self._displaced:
                self._displaced = True
                self.tell(tracing.THEIRS_STARTED)
                _release_kineto(sys.modules["torch"].autograd, self._profiler.profiler)

    def _give_way_to_emitter(self) -> None:
        """emit_nvtx and emit_itt have set torch's flag by now, which our stop clears."""
        with self.guarded():
            self._give_way()
        sys.modules["torch"].autograd.profiler._run_on_profiler_start()

    def leave(self) -> None:
        raise TraceRefused(tracing.EXITED)

    def _thread_ended(self) -> None:
        if Trace.current is self and self._thread == threading.get_ident():
            with self.guarded():
                raise TraceRefused("the training thread ended during the trace")

    def end(self, error: str | None = None, late: bool = False) -> None:
        with self.lock:
            try:
                profiler, self._profiler = self._profiler, None
                if profiler is not None and self._thread == threading.get_ident():
                    with catching(RuntimeError, AssertionError):  # it never started
                        self._discard(sys.modules["torch"], profiler, error)
            finally:
                super().end(error, late)

    def _discard(self, torch: Any, profiler: Any, why: str | None) -> None:
        if self._displaced:
            ours = profiler.profiler
            if _has_open_profile(torch, but=ours):
                return  # Kineto has one session, and stopping ours would stop theirs
            # Stopping with no session at all is a segmentation fault.
            torch.autograd._prepare_profiler(ours.config(), ours.kineto_activities)
        self._stop(torch, profiler, detach=why not in (tracing.THEIRS_STARTED, tracing.EXITED))

    def _stop(self, torch: Any, profiler: Any, detach: bool) -> None:
        """CUPTI detaches in the background, which must not meet another profiler or the exit."""
        detaching = cupti.detaching(detach and self._device is not None)
        try:
            _end_open_ranges(torch)
        finally:
            with cupti.on_device(torch, self._device), detaching:
                profiler.stop()

    def forked(self) -> None:
        """A data loader's worker would record for ever. Stopping could touch the parent's GPU."""
        super().forked()
        if self._profiler is not None and self._thread == threading.get_ident():
            sys.modules["torch"].autograd._enable_record_function(False)


def _end_open_ranges(torch: Any) -> None:
    """A record_function that begins in one trace and ends in another writes to freed memory.

    Ending one twice does nothing.
    """
    for found in _instances(torch.autograd.profiler.record_function):
        if (record := vars(found).get("record")) is not None:
            with torch._C.DisableTorchFunction():
                torch.ops.profiler._record_function_exit._RecordFunction(record)


def _instances(*classes: type) -> list[Any]:
    kinds = {kind for base in classes for kind in (base, *base.__subclasses__())}
    return [found for found in gc.get_referrers(*kinds) if type(found) in kinds]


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
    for found in _instances(torch.autograd.profiler.profile, torch.profiler.profile):
        if found is not but:
            state = vars(found)
            if state.get("entered") and state.get("kineto_results") is None:
                return True
            action = getattr(state.get("current_action"), "name", None)
            if state.get("acc_events") and action == "WARMUP":  # it keeps its earlier results
                return True
    return False


def _is_a_bad_moment(torch: Any) -> bool:
    """Stopping waits for the device, which would break a CUDA graph's capture.

    And when an optimizer steps within backward(), autograd resets the profiler's state after it.
    """
    return bool(
        torch.compiler.is_dynamo_compiling()
        or torch._C._current_graph_task_id() != -1
        or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
    )
