"""After a failure, asks the kernel log and NVML what they know. The sidecar does the asking."""

import time
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from ft_profiling.journal.records import MachineRecord
from ft_profiling.model.machine import MachineEvent
from ft_profiling.recording.recording import Observer, Recording
from ft_profiling.system import kernel_log, nvml
from ft_profiling.system.notices import describe_error

Answer = TypeVar("Answer")

_NVML_ANSWERS_S = 10.0
_EXIT_WAITS_S = 0.8
_MOST_EVENTS = 6
_SAME_EVENT = 45  # characters, which hold an Xid's number and its device


class MachineMonitor(Observer):
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._kernel: Future[list[MachineEvent]] | None = None
        self._nvml: Future[list[nvml.Trouble] | None] | None = None
        self._has_nvml = True
        self._asked_at = self._nvml_asked_at = float("-inf")
        recording.observe(self)

    def inspect(self, since: float, now: float) -> None:
        """Look for what has happened since `since`, and has not been looked for yet."""
        submit = self._recording.executor.submit
        if self._kernel is None:
            self._kernel = submit(kernel_log.recent_events, now - max(since, self._asked_at) + 1)
            self._asked_at = now
        if self._nvml is None and self._has_nvml:
            self._nvml, self._nvml_asked_at = submit(nvml.ask, _NVML_ANSWERS_S), now

    def tick(self, now: float) -> None:
        if self._kernel and self._kernel.done():
            events, self._kernel = self._answer(self._kernel, "The kernel log"), None
            for event in _most_telling(events):
                at = min(self._recording.clock.place(event.at or 0.0), self._asked_at)
                record = MachineRecord(now, at, event.source, event.text, event.category, event.pid)
                self._recording.write(record)
        if self._nvml and self._nvml.done():
            troubles, self._nvml = self._answer(self._nvml, "NVML"), None
            self._has_nvml = troubles is not None
            for text, proof in sorted(troubles or (), key=lambda it: not it[1])[:_MOST_EVENTS]:
                category = "hardware" if proof else None
                self._recording.write(
                    MachineRecord(now, self._nvml_asked_at, "nvml", text, category)
                )

    def _answer(self, asked: Future[Answer], source: str) -> Answer | list[Any]:
        """A source that failed is asked again after the next failure."""
        if error := asked.exception():
            said = f"{source} could not be asked about a failure: {describe_error(error)}"
            self._recording.warn(said, kind=source)
            return []
        return asked.result()

    def finish(self, at: float) -> None:
        asked: list[Future[Any]] = [it for it in (self._kernel, self._nvml) if it]
        waited = time.monotonic() + self._recording.clock.epoch - self._asked_at
        wait(asked, max(0.0, min(_EXIT_WAITS_S, _EXIT_WAITS_S - waited)))
        self.tick(at)


def _most_telling(events: list[MachineEvent]) -> list[MachineEvent]:
    """One fault can write hundreds of lines."""
    latest = {(event.text[:_SAME_EVENT], event.pid): event for event in events}.values()
    return sorted(latest, key=lambda it: (it.category is None, -(it.at or 0.0)))[:_MOST_EVENTS]
