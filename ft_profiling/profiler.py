"""The profiler that launchers call, and the default one with the calls that NVRx launchers make."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator
from dataclasses import replace

from ft_profiling.model.events import ProfilingEvent
from ft_profiling.model.report import Report
from ft_profiling.recording import calls
from ft_profiling.recording.recorder import Recorder
from ft_profiling.settings import absolute, identifier, read_settings
from ft_profiling.system.state import state


class FaultToleranceProfiler:
    """Records a node's restarts. Thread-safe; recording never blocks and never raises.

    `clock` returns Unix seconds and stands in for all clocks, for tests and replays.
    Arguments left out come from the FT_PROFILING_* settings.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str] | None = None,
        job_id: str | None = None,
        node_id: str | None = None,
        clock: Callable[[], float] | None = None,
    ) -> None:
        settings = read_settings()
        settings = replace(
            settings,
            directory=settings.directory if directory is None else absolute(directory),
            job_id=identifier(job_id) or settings.job_id,
            node_id=identifier(node_id) or settings.node_id,
        )
        self._recorder = Recorder(settings, clock)
        self._span_ids = itertools.count()

    def record_event(
        self,
        event: ProfilingEvent,
        node_id: object = None,
        group_rank: int | None = None,
        *,
        failed_rank: int | None = None,
        failed_at: float | None = None,
        exit_code: int | None = None,
        signal: int | str | None = None,
        message: str | None = None,
        traceback: str | None = None,
        round: int | None = None,
        world_size: int | None = None,
    ) -> None:
        """Record that `event` happens now.

        A FAILURE_DETECTED without details means that this node only learned of a failure elsewhere.
        """
        recorder = self._recorder
        if recorder.enabled and not recorder.hooked:
            bare = failed_rank is failed_at is exit_code is signal is message is traceback is None
            failure = (
                () if bare else (failed_rank, failed_at, exit_code, signal, message, traceback)
            )
            recorder.submit(calls.event, event, failure, node_id, group_rank, round, world_size)

    def record_step(self, step: int) -> None:
        """Record that `step` has completed, on all this node's ranks."""
        if self._recorder.enabled and not self._recorder.hooked:
            self._recorder.submit(calls.step, step)

    @contextlib.contextmanager
    def span(self, name: str) -> Iterator[None]:
        """Time the launcher's own work, to be shown within the cycle."""
        if not self._recorder.enabled:
            yield
            return
        span_id = next(self._span_ids)
        self._recorder.submit(calls.span_started, span_id, name)
        try:
            yield
        finally:
            self._recorder.submit(calls.span_ended, span_id)

    def report(self) -> Report:
        """This node so far."""
        return self._recorder.report()

    def close(self, outcome: str = "succeeded") -> None:
        """End as "succeeded", "failed" or "interrupted", and log the summary. Idempotent."""
        self._recorder.close(outcome)

    def enable(self) -> None:
        self._recorder.enabled = True

    def disable(self) -> None:
        """Record nothing until `enable()`."""
        self._recorder.enabled = False

    def is_enabled(self) -> bool:
        return self._recorder.enabled


def get_profiler() -> FaultToleranceProfiler:
    """The default profiler, made on first use. While a hooked agent runs, it is that agent's."""
    profiler: FaultToleranceProfiler = state.default_profiler or _open_default(None)
    return profiler


def _open_default(directory: str | None) -> FaultToleranceProfiler:
    with state.lock:
        profiler: FaultToleranceProfiler | None = state.default_profiler
        if profiler is None or profiler._recorder.closed:
            profiler = state.default_profiler = FaultToleranceProfiler(directory)
            profiler._recorder.enabled = state.enabled
        return profiler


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
    return get_profiler().is_enabled() if state.default_profiler else state.enabled


def _switch(enabled: bool) -> None:
    with state.lock:
        state.enabled = enabled
        if state.default_profiler:
            state.default_profiler._recorder.enabled = enabled


def recorder_for_agent() -> Recorder:
    """The default profiler's if it is free, so that a launcher's spans are in the same journal."""
    with state.lock:
        recorder = _open_default(state.directory)._recorder
        while not recorder.hook():
            recorder = FaultToleranceProfiler(state.directory)._recorder
        return recorder
