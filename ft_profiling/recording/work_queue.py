"""The work that waits for the recorder's thread."""

from collections import deque
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any

from ft_profiling.system.threads import wait_for

Work = Callable[..., None]


class WorkQueue:
    """For any number of threads and signal handlers that put, and one thread that takes.

    The calls lie flat in one deque. With a tuple for each, a burst of them would set off the
    garbage collector, which holds up the caller for as long as it takes to scan the whole heap.
    """

    def __init__(self, read_clock: Callable[[], float], limit: int) -> None:
        self._read_clock, self.limit = read_clock, limit
        self.dropped = 0
        self._values: deque[Any] = deque()
        self._tickets: SimpleQueue[None] = SimpleQueue()  # count the calls, and wake the taker

    def put(self, work: Work, *arguments: Any) -> None:
        if self._tickets.qsize() < self.limit:
            self._values.extend([work, self._read_clock(), len(arguments), *arguments])
            self._tickets.put(None)
        else:
            self.dropped += 1

    def put_despite_the_limit(self, work: Work) -> None:
        self._values.extend([work, self._read_clock(), 0])
        self._tickets.put(None)

    def take(self, deadline: float) -> tuple[Work, float, list[Any]]:
        """The oldest work, the clock's reading as it was put, and its arguments. Raises Empty."""
        # A signal's handler may have raised between a call and its ticket.
        wait_for(self._tickets, 0.0 if self._values else deadline)
        if not self._values:
            raise Empty
        pop = self._values.popleft
        return pop(), pop(), [pop() for _ in range(pop())]
