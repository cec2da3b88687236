"""Logs a straggler or a drop in pace once it is established."""

import logging
import time
from concurrent.futures import Future

from ft_profiling.model.history import Attempt
from ft_profiling.model.report import Slowdown
from ft_profiling.model.splits import Lag
from ft_profiling.recording.peers import group_rank, identity_of, read_lags
from ft_profiling.recording.recording import Observer, Recording
from ft_profiling.render.losses import slowdown_in_words
from ft_profiling.system.sidecar import result_of

_MOST_NODES_READ = 64
_READ_WITHIN_S = 10.0
_REST = 1000  # times as long as a look took: a thousandth of a core
_LOOK_EVERY_S = 60.0  # where no steps are split
_ESTABLISHED_S = 1.0
_PATIENCE_S, _PATIENCE_STEPS = 1200.0, 40
_MOST_LINES = 20


class SlowStepWatch(Observer):
    """Group rank 0 speaks for the job. In one too large to read, each node does for its ranks."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._said: set[object] = set()
        self._looked_at: object = None
        self._rested_at = 0.0
        self._reading: tuple[Attempt, Future[tuple[list[Lag], float]]] | None = None

    def tick(self, now: float) -> None:
        node = self._recording.node
        if self._reading:
            self._take_the_reading(*self._reading, now)
            return
        attempt = node.attempts[-1] if node.attempts else None
        if attempt is None or attempt.steps is None or attempt.stops:
            return
        news = attempt.ordinal, len(attempt.splits) or now // _LOOK_EVERY_S
        if news == self._looked_at or time.monotonic() < self._rested_at:
            return
        self._looked_at, nodes = news, attempt.node_count or 1
        if nodes > _MOST_NODES_READ or (nodes == 1 and not group_rank(node)):
            self._look(now)
        elif not group_rank(node):
            job = identity_of(node), self._recording.settings.directory
            deadline = time.monotonic() + _READ_WITHIN_S
            self._reading = attempt, self._recording.executor.submit(read_lags, *job, deadline)

    def _take_the_reading(
        self, attempt: Attempt, reading: Future[tuple[list[Lag], float]], now: float
    ) -> None:
        if reading.done():
            self._reading = None
            attempt.lags, cost = result_of(reading) or (attempt.lags, 0.0)
            self._look(now, cost)

    def _look(self, now: float, cost: float = 0.0) -> None:
        began = time.thread_time()
        report = self._recording.analysis(now).report
        self._rested_at = time.monotonic() + _REST * (cost + time.thread_time() - began)
        attempt = self._recording.node.attempts[-1]
        kinds = ("straggler",) if group_rank(self._recording.node) else ("straggler", "pace")
        for it in report.slowdowns:
            key = it.kind, it.reason, tuple(it.ranks)
            is_new = key not in self._said and len(self._said) < _MOST_LINES
            if is_new and it.kind in kinds and _is_established(it, attempt, now):
                self._said.add(key)
                self._recording.say(
                    f"Slow steps, {slowdown_in_words(it, report.job)}.", logging.WARNING
                )


def _is_established(slowdown: Slowdown, attempt: Attempt, now: float) -> bool:
    """A drop in pace shows sooner than the straggler behind it, which is given time to."""
    since = slowdown.started_at or now
    if slowdown.kind == "pace" and attempt.splits:
        steps = sum(window.steps for window in attempt.splits if window.start >= since)
        patience = min(_PATIENCE_S, (now - attempt.splits[0].start) / 3)
        if steps < _PATIENCE_STEPS or now - since < patience:
            return False
    return slowdown.seconds >= _ESTABLISHED_S
