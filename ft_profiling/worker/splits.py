"""Splits some of the steps into waiting for data, for the garbage collector and for peers."""

from __future__ import annotations

import os
from collections import deque
from time import monotonic
from typing import Any

from ft_profiling.system.guard import catching
from ft_profiling.worker import slot
from ft_profiling.worker.complaints import complain
from ft_profiling.worker.dynamo import keep_eager
from ft_profiling.worker.progress import NEVER, Progress
from ft_profiling.worker.timers import DeviceTimer, HostTimer, device_timer
from ft_profiling.worker.waits import DATA, PEERS, Sight, WaitingCalls

FIRST_STEPS = 100  # all of these are split
SHORTEST_INTERVAL_S = 0.25  # between two later steps that are split, on average
_SPLIT_S = 100e-6  # about what splitting a step costs, without its marks
_ALLOWED_S = 35e-6  # for each step, on average
_ADD_UP_FROM = 128  # waits, so that a step with thousands of them needs few marks
_MOST_UNREAD = 8


class MarkedStep:
    def __init__(self, progress: Progress, number: float, timer: HostTimer) -> None:
        self.number, self.timer = number, timer
        self.start, self.end = timer.mark(), None
        self.at, self.pauses = monotonic(), progress.pauses
        self.collected = progress.cells[slot.COLLECTED_S]
        self.waits: deque[tuple[int, Any, Any, float]] = deque()  # kind, marks, collection inside
        self.waited, self.wait_count = [0.0, 0.0], 0  # of those that have been added up
        self.whole = self.start is not None

    def add_up_passed_waits(self) -> None:
        while self.waits and self.timer.has_passed(self.waits[0][2]):
            kind, start, end, collected = self.waits.popleft()
            self.waited[kind] += max(0.0, self.timer.between(start, end) - collected)
            self.timer.release(start, end)

    def release(self) -> None:
        self.timer.release(self.start, self.end, *(it for wait in self.waits for it in wait[1:3]))


class Splitter:
    """No method raises. After an error, no more steps are split."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._rate = progress, 1.0
        self._timer = HostTimer()
        self._calls = WaitingCalls(progress, self.begin_wait, self.end_wait)
        self._step: MarkedStep | None = None
        self._unread: list[MarkedStep] = []
        self._waiting, self._begun = False, 0
        self._or_give_up = catching(Exception, then=self._give_up)

    def after_step(self, number: float) -> None:
        with self._or_give_up:
            self._end_step()
            while self._unread and self._unread[0].timer.has_passed(self._unread[0].end):
                self._publish(self._unread.pop(0))
            drawn = self._begun < FIRST_STEPS or number * slot.LOT % 1.0 < self._rate
            if drawn and len(self._unread) < _MOST_UNREAD:
                self._begin_step(number)
            else:
                self._calls.unwrap()
            ahead = 1 if self._step or self._unread else _steps_to_the_next(number, self._rate)
            self._progress.split_at = self._progress.count + ahead

    def _begin_step(self, number: float) -> None:
        self._begun += 1
        self._calls.wrap(self._sight())
        self._timer.begin_step()
        self._step = MarkedStep(self._progress, number, self._timer)

    def _sight(self) -> Sight:
        """A script may turn to its accelerator only after some steps."""
        if not self._progress.uses_an_accelerator():
            return Sight.HOST
        if not self._timer.on_device:
            self._timer = device_timer() or self._timer
        return Sight.DEVICE if self._timer.on_device else Sight.DATA_ONLY

    def begin_wait(self) -> tuple[MarkedStep, Any, float] | None:
        """None if it does not count, as inside another wait."""
        step = self._step
        if step is not None and step.whole and not self._waiting:
            with self._or_give_up:
                if (start := step.timer.mark()) is not None:
                    self._waiting = True
                    return step, start, self._progress.cells[slot.COLLECTED_S]
        return None

    def end_wait(self, kind: int, begun: tuple[MarkedStep, Any, float]) -> None:
        step, start, collected = begun
        self._waiting = False
        with self._or_give_up:
            if step is not self._step or (end := step.timer.mark()) is None:
                step.whole = False
                step.timer.release(start)
                return
            step.waits.append(
                (kind, start, end, self._progress.cells[slot.COLLECTED_S] - collected)
            )
            step.wait_count += 1
            if len(step.waits) >= _ADD_UP_FROM:
                step.add_up_passed_waits()

    def _end_step(self) -> None:
        step, self._step, progress = self._step, None, self._progress
        if step is None:
            return
        step.end, now = step.timer.mark(), monotonic()
        seconds, step.at = now - step.at, now
        step.collected = progress.cells[slot.COLLECTED_S] - step.collected
        cost = _SPLIT_S + 2 * step.timer.MARK_S * (step.wait_count + 1)
        allowed = max(_ALLOWED_S, step.timer.ALLOWED_SHARE * seconds)
        self._rate = min(1.0, max(1e-3, seconds / SHORTEST_INTERVAL_S), allowed / cost)
        ordinary = step.pauses == progress.pauses and not self._waiting
        self._waiting = False
        if step.whole and step.end is not None and ordinary:
            self._unread.append(step)
        else:
            step.release()

    def _publish(self, step: MarkedStep) -> None:
        step.add_up_passed_waits()
        seconds = step.timer.between(step.start, step.end)
        step.release()
        self._progress.cells[slot.ON_DEVICE] = step.timer.on_device
        parts = step.waited[DATA], step.collected, step.waited[PEERS]
        self._progress.add_split(step.number, step.at, seconds, *parts)

    def _give_up(self, error: Exception) -> None:
        self.stop()
        complain("this worker's steps are no longer split, so no straggler is found", error)

    def stop(self) -> None:
        self._progress.split_at, self._step = NEVER, None
        self._calls.unwrap()


def _steps_to_the_next(number: float, rate: float) -> int:
    """With the golden ratio, the next lot below a bound is a Fibonacci number of steps away."""
    bound, gap, following = max(rate, number * slot.LOT % 1.0), 1, 2
    while (number + gap) * slot.LOT % 1.0 > bound and gap < 1 / rate:
        gap, following = following, gap + following
    return gap


def split_steps(progress: Progress) -> None:
    splitter = Splitter(progress)
    kinds = (Splitter, HostTimer, DeviceTimer)
    keep_eager(
        _steps_to_the_next, *(it for kind in kinds for it in vars(kind).values() if callable(it))
    )
    progress.split, progress.split_at = splitter.after_step, 0
    os.register_at_fork(after_in_child=splitter.stop)
