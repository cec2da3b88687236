"""The queue and the thread between a job and its recording. Callers only stamp and enqueue."""

import atexit
import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from queue import Empty, SimpleQueue
from typing import TypeVar

from ft_profiling.journal.records import Record
from ft_profiling.model.report import Report
from ft_profiling.recording.recording import EXIT_S, Clock, Recording
from ft_profiling.recording.work_queue import WorkQueue
from ft_profiling.settings import Settings
from ft_profiling.system import descriptors
from ft_profiling.system.sidecar import disconnect_all
from ft_profiling.system.state import state
from ft_profiling.system.threads import wait_for

Answer = TypeVar("Answer")

TICK_S = 0.5
QUEUE_LIMIT = 100_000
_BATCH = 512


class Recorder:
    """For any thread. Only work that it runs on its own thread gets at the `Recording`."""

    def __init__(self, settings: Settings, clock: Callable[[], float] | None = None) -> None:
        self.settings, self._clock = settings, Clock(clock)
        self.enabled, self.closed = True, False
        self.hooked = False  # an agent's hooks record the events, so the launcher's own are ignored
        # A replay runs as fast as it can and harms no job, so it loses nothing.
        self._queue = queue = WorkQueue(self._clock.read, sys.maxsize if clock else QUEUE_LIMIT)
        # `submit(work, *arguments)` has `work(recording, now, *arguments)` called on our thread.
        self.submit = queue.put
        self._recording = Recording(
            settings, self._clock, lambda: self.hooked and not self.enabled, lambda: queue.dropped
        )
        self._running = True
        self._paused_until: SimpleQueue[None] | None = None
        threading.Thread(target=self._run, name="ft_profiling", daemon=True).start()
        state.recorders.add(self)

    def now(self) -> float:
        return self._clock.now()

    def record(self, record: Record) -> None:
        if self.enabled:
            self.submit(lambda recording, at: recording.write(record))

    def warn(self, text: str, kind: object = None) -> None:
        self.submit(lambda recording, at: recording.warn(text, kind))

    def hook(self) -> bool:
        """Give this recorder to an agent. False if it has an agent or events already."""
        free = not (self.hooked or self._recording.node.attempts)
        self.hooked |= free
        return free

    def report(self) -> Report:
        return self._ask(self._recording.report, wait_s=3600) or self._recording.analysis().report

    @property
    def verdict(self) -> str | None:
        """Once it is closed: the cause of a job that failed, in one line."""
        return self._recording.verdict

    def flush(self) -> None:
        """Wait, for a second at most, until all work so far is done and stored."""
        self._ask(self._recording.flush, 1.0)

    def log_summary(self) -> None:
        self._ask(self._recording.log_summary, EXIT_S)

    def close(self, outcome: object, summary: bool = True, within_s: float = EXIT_S) -> None:
        self._end(lambda at, until: self._recording.finish(at, outcome, summary, until), within_s)

    def withdraw(self) -> None:
        """Close, and take the journal back."""
        self._end(lambda at, deadline: self._recording.withdraw(deadline), EXIT_S)

    def _end(self, last_work: Callable[[float, float], None], within_s: float) -> None:
        def finish(at: float) -> None:
            try:
                last_work(at, deadline)
            finally:
                state.recorders.discard(self)
                self._running = False

        if not self.closed:
            self.closed = True
            deadline = time.monotonic() + within_s
            self._ask(finish, wait_s=3600 if self._clock.replayed else within_s + 0.1)

    @contextlib.contextmanager
    def giving_way(self) -> Iterator[None]:
        """Around a call in which the job opens many files. Near its limit, we then open none."""
        resumed: SimpleQueue[None] = SimpleQueue()

        def pause(at: float) -> None:
            disconnect_all()
            self._paused_until = resumed

        try:
            if not descriptors.are_free():
                self._ask(pause, EXIT_S)
            yield
        finally:
            resumed.put(None)

    def disown(self) -> None:
        self.closed, self._running, self._queue.limit = True, False, 0

    def _ask(self, question: Callable[[float], Answer], wait_s: float) -> Answer | None:
        """None if the question failed, took too long, or came after the end."""
        answers: SimpleQueue[list[Answer]] = SimpleQueue()

        def answer(_: Recording, at: float) -> None:
            found = []
            try:
                found.append(question(at))
            finally:
                answers.put(found)

        if self._running:
            self._queue.put_despite_the_limit(answer)
        deadline = time.monotonic() + wait_s
        while self._running and time.monotonic() < deadline:
            found = wait_for(answers, min(deadline, time.monotonic() + 0.1))
            if found is not None:
                return found[0] if found else None
        return None

    def _run(self) -> None:
        next_tick = time.monotonic() + TICK_S
        while self._running:
            with contextlib.suppress(Empty):
                self._work_off(next_tick)
            if due := time.monotonic() >= next_tick:
                next_tick = time.monotonic() + TICK_S
                if not descriptors.are_free():
                    disconnect_all()
            if self._running:
                self._recording.guarded(self._recording.pass_on, due)
        self._queue.limit = 0

    def _work_off(self, deadline: float) -> None:
        """Up to a batch of work; raises Empty if it runs out."""
        for taken in range(_BATCH):
            work, reading, arguments = self._queue.take(0.0 if taken else deadline)
            self._recording.guarded(work, self._recording, self._clock.place(reading), *arguments)
            if resumed := self._paused_until:
                self._paused_until = resumed.get()
            if not self._running:
                return

    def _leave(self) -> None:
        """The process exits and nobody closed us."""
        if not self.closed:
            deadline = time.monotonic() + EXIT_S
            self.flush()
            if self._recording.node.attempts and not self._clock.replayed:
                self.close("unknown", not self._recording.summarised, deadline - time.monotonic())
            self._recording.name.release()


@atexit.register
def _leave_all() -> None:
    for recorder in list(state.recorders):
        recorder._leave()
