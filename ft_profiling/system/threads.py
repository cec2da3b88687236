"""A thread for one destination, so that a slow one holds up nothing else."""

import contextlib
import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from ft_profiling.system.notices import debug

Answer = TypeVar("Answer")


def wait_for(answers: "SimpleQueue[Answer]", deadline: float) -> Answer | None:
    """Unlike Event.wait, this leaves no lock held when a signal handler raises in it."""
    # Before Python 3.13, a timed get can block for good unless it follows one that found nothing.
    with contextlib.suppress(Empty):
        return answers.get_nowait()
    with contextlib.suppress(Empty):
        return answers.get(timeout=max(0.0, deadline - time.monotonic()))
    return None


class TaskThread:
    """Runs tasks in order on a daemon thread. Deadlines are on `time.monotonic`."""

    def __init__(self, name: str, on_error: Callable[[Exception], None], limit: int = 1000) -> None:
        self._tasks: SimpleQueue[Callable[[], Any] | None] = SimpleQueue()
        self._on_error, self._limit = on_error, limit
        threading.Thread(target=self._run, name=f"ft_profiling-{name}", daemon=True).start()

    @property
    def idle(self) -> bool:
        return self._tasks.empty()

    def post(self, task: Callable[[], Any]) -> None:
        """It is dropped if the queue is full."""
        if self._tasks.qsize() < self._limit:
            self._tasks.put(task)

    def ask(self, task: Callable[[], Answer], deadline: float) -> Answer | None:
        """None if the task fails, or it and those before it are not done by the deadline."""
        answers: SimpleQueue[Answer | None] = SimpleQueue()
        self._tasks.put(lambda: answers.put(task()))
        self._tasks.put(lambda: answers.put(None))
        return wait_for(answers, deadline)

    def drain(self, deadline: float) -> bool:
        return bool(self.ask(lambda: True, deadline))

    def finish(self, deadline: float) -> None:
        self.drain(deadline)
        self._tasks.put(None)

    def _run(self) -> None:
        while task := self._tasks.get():
            try:
                task()
            except Exception as error:
                debug(error)
                self._on_error(error)
