"""Logs a straggler or a drop in pace once it is established."""

import logging
import time

from ft_profiling.model.history import Attempt
from ft_profiling.model.report import Slowdown
from ft_profiling.recording.recording import Observer, Recording
from ft_profiling.render.losses import slowdown_in_words

_LOOK_EVERY_S = 60.0  # where no steps are split
_ESTABLISHED_S = 1.0
_PATIENCE_S, _PATIENCE_STEPS = 1200.0, 40
_MOST_LINES = 20


class SlowStepWatch(Observer):
    """Group rank 0 speaks for the job."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._said: set[object] = set()
        self._news: object = None
        self._news_at: float | None = None

    def tick(self, now: float) -> None:
        node = self._recording.node
        attempt = node.attempts[-1] if node.attempts else None
        if attempt is None or attempt.steps is None or attempt.stops or node.group_rank:
            return
        if (news := (attempt.ordinal, len(attempt.splits) or now // _LOOK_EVERY_S)) != self._news:
            self._news, self._news_at = news, self._news_at or time.monotonic()
        if not self._news_at or not (status := self._recording.job.status(self._news_at)):
            return
        self._news_at = None
        for found in status.slow_now:
            key = found.kind, found.reason, tuple(found.ranks)
            is_new = key not in self._said and len(self._said) < _MOST_LINES
            if is_new and _is_established(found, attempt, now):
                self._said.add(key)
                said = slowdown_in_words(found, status.report.job)
                self._recording.say(f"Slow steps, {said}.", logging.WARNING)


def _is_established(slowdown: Slowdown, attempt: Attempt, now: float) -> bool:
    """A drop in pace shows sooner than the straggler behind it, which is given time to."""
    since = slowdown.started_at or now
    if slowdown.kind == "pace" and attempt.splits:
        steps = sum(window.steps for window in attempt.splits if window.start >= since)
        patience = min(_PATIENCE_S, (now - attempt.splits[0].start) / 3)
        if steps < _PATIENCE_STEPS or now - since < patience:
            return False
    return slowdown.seconds >= _ESTABLISHED_S
