"""Splits some of the steps into waiting for data, for the garbage collector and for peers."""

from __future__ import annotations

import os
from time import monotonic

from ft_profiling.worker import slot
from ft_profiling.worker.dynamo import keep_eager
from ft_profiling.worker.progress import Progress, complain
from ft_profiling.worker.timers import DeviceTimer, HostTimer, timer_for_this_process
from ft_profiling.worker.waits import DATA, PEERS, WaitingCalls

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FIRST_STEPS = 100  # all of these are split
SHORTEST_INTERVAL_S = 0.25  # between two later steps that are split, on average
_SPLIT_S = 100e-6  # about what splitting a step costs, without its marks
_ALLOWED_S = 35e-6  # for each step, on average
_MOST_WAITS = 2000
_MOST_UNREAD = 8
_EVERY_STEP = 2.0


class MarkedStep:
    def __init__(self, progress: Progress, number: float, start: Any) -> None:
        self.number, self.start = number, start
        self.end: Any = None
        self.at, self.pauses = monotonic(), progress.pauses
        self.collected = progress.cells[slot.COLLECTED_S]
        self.waits: list[tuple[int, Any, Any, float]] = []  # kind, marks, and collection inside
        self.whole = start is not None


class Splitter:
    """No method raises. After an error, no more steps are split."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._rate = progress, 1.0
        self._timer: HostTimer | None = None
        self._calls = WaitingCalls(progress, self.begin_wait, self.end_wait)
        self._step: MarkedStep | None = None
        self._unread: list[MarkedStep] = []
        self._waiting, self._begun = False, 0

    @property
    def _errors(self) -> tuple[type[Exception], ...]:
        return (self._timer or DeviceTimer).ERRORS

    def after_step(self, number: float) -> None:
        try:
            timer = self._timer = self._timer or timer_for_this_process()
            self._end_step(timer)
            while self._unread and timer.has_passed(self._unread[0].end):
                self._publish(timer, self._unread.pop(0))
            drawn = self._begun < FIRST_STEPS or number * slot.LOT % 1.0 < self._rate
            if drawn and len(self._unread) < _MOST_UNREAD:
                self._begun += 1
                self._calls.wrap(timer.on_device)
                timer.begin_step()
                self._step = MarkedStep(self._progress, number, timer.mark())
            else:
                self._calls.unwrap()
            busy = self._step or self._unread
            self._progress.split_below = _EVERY_STEP if busy else self._rate
        except self._errors as error:
            self._give_up(error)

    def begin_wait(self) -> tuple[MarkedStep, Any, float] | None:
        """None if it does not count, as inside another wait."""
        step, timer = self._step, self._timer
        if step is None or timer is None or self._waiting or not step.whole:
            return None
        try:
            start = timer.mark()
        except self._errors:
            step.whole, start = False, None
        self._waiting = start is not None
        return (step, start, self._progress.cells[slot.COLLECTED_S]) if self._waiting else None

    def end_wait(self, kind: int, begun: tuple[MarkedStep, Any, float]) -> None:
        step, start, collected = begun
        self._waiting = False
        try:
            end = self._timer.mark() if self._timer and step is self._step else None
        except self._errors:
            end = None
        step.waits.append((kind, start, end, self._progress.cells[slot.COLLECTED_S] - collected))
        step.whole = step.whole and end is not None and len(step.waits) < _MOST_WAITS

    def _end_step(self, timer: HostTimer) -> None:
        step, self._step, progress = self._step, None, self._progress
        if step is None:
            return
        step.end, now = timer.mark(), monotonic()
        seconds, step.at = now - step.at, now
        step.collected = progress.cells[slot.COLLECTED_S] - step.collected
        cost = _SPLIT_S + 2 * timer.MARK_S * (len(step.waits) + 1)
        allowed = max(_ALLOWED_S, timer.ALLOWED_SHARE * seconds)
        self._rate = min(1.0, max(1e-3, seconds / SHORTEST_INTERVAL_S), allowed / cost)
        ordinary = step.pauses == progress.pauses and not self._waiting
        self._waiting = False
        if step.whole and step.end is not None and ordinary:
            self._unread.append(step)

    def _publish(self, timer: HostTimer, step: MarkedStep) -> None:
        waited = [0.0, 0.0]
        for kind, start, end, collected in step.waits:
            waited[kind] += max(0.0, timer.between(start, end) - collected)
        seconds = timer.between(step.start, step.end)
        self._progress.cells[slot.ON_DEVICE] = timer.on_device
        parts = waited[DATA], step.collected, waited[PEERS]
        self._progress.add_split(step.number, step.at, seconds, *parts)

    def _give_up(self, error: Exception) -> None:
        self.stop()
        complain("this worker's steps are no longer split, so no straggler is found", error)

    def stop(self) -> None:
        self._progress.split, self._step = None, None
        self._calls.unwrap()


def split_steps(progress: Progress) -> None:
    splitter = Splitter(progress)
    kinds = (Splitter, HostTimer, DeviceTimer)
    keep_eager(*(it for kind in kinds for it in vars(kind).values() if callable(it)))
    progress.split, progress.split_below = splitter.after_step, _EVERY_STEP
    os.register_at_fork(after_in_child=splitter.stop)
