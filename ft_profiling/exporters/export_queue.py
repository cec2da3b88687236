"""A back end on a thread of its own, so that a dead one costs a running job nothing."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from ft_profiling.exporters import BACKENDS, LIBRARIES
from ft_profiling.exporters.backend import Backend, SwitchedOff, explained
from ft_profiling.exporters.elastic import configured_stream
from ft_profiling.exporters.remote import BackendKey, RemoteBackend, send_unawaited
from ft_profiling.exporters.telemetry import Batch, JournalCycle
from ft_profiling.system.notices import debug
from ft_profiling.system.sidecar import Executor, has_room_for_sidecar
from ft_profiling.system.threads import TaskThread

WAITING_LIMIT = 1000
CYCLES_PER_SEND = 100  # with their tracebacks, within gRPC's usual limit of 4 MB
_CUT_SHORT_S = 0.2
_TEARDOWN_S = 0.2  # the libraries make the interpreter's own exit longer
_KNOWN_DEAD_S = 1.0
_LATER = "`ft-profile export` can send the job later."


class ExportQueue:
    """Its public methods are for one thread. It warns once, and goes on trying."""

    def __init__(
        self, key: BackendKey, executor: Executor, warn: Callable[[str], None], limit: int
    ) -> None:
        self.name, self.dropped, self._key = key[0], 0, key
        # One with no library calls the launcher's own code, so it stays in this process.
        self._executor = executor if LIBRARIES[self.name] else Executor()
        self._advice = _LATER if LIBRARIES[self.name] and self.name in BACKENDS else ""
        self._warn, self._limit = warn, limit
        self._thread: TaskThread | None = None
        self._backend: Backend | None = None
        self._waiting: deque[JournalCycle] = deque()
        self._latest: deque[Batch] = deque(maxlen=1)
        self._warning = threading.Lock()  # taken for good by the one warning
        self._unusable = self._failing = False

    @property
    def listening(self) -> bool:
        if self.name == "elastic" and configured_stream() is None:
            return False
        return not self._unusable

    def open(self) -> TaskThread:
        """Begins to import the library, if that has not happened yet."""
        if self._thread is None:
            self._thread = TaskThread(self.name, self._failed)
            self._thread.post(self._open)
        return self._thread

    def post(self, batch: Batch) -> None:
        """Cycles queue up. Of totals only the latest are worth sending."""
        room = max(0, self._limit - len(self._waiting))
        self._waiting.extend(batch.cycles[:room])
        self.dropped += len(batch.cycles[room:])
        self._latest.append(replace(batch, cycles=()))
        if has_room_for_sidecar():
            self.open().post(self._send)

    def begin_closing(self) -> None:
        if self._thread is None and not has_room_for_sidecar():
            self._executor = Executor()  # the job is over, and needs its descriptors no more
        if self._latest:
            self.open().post(self._send)
        if self._thread:
            self._thread.post(self._close)

    def finish(self, deadline: float) -> None:
        if self._thread is None:
            return
        deadline -= _TEARDOWN_S
        if self._failing:
            deadline = min(deadline, time.monotonic() + _KNOWN_DEAD_S)
        if not self._thread.drain(deadline - _CUT_SHORT_S):
            self._warn_once(f"The {self.name} back end did not answer in time.", self._advice)
            self._unusable = True
            self._cut_short(deadline)
        self._thread.finish(deadline)

    def _cut_short(self, deadline: float) -> None:
        if self.name == "notify":  # a job that fails at once is over before Apprise is imported
            with contextlib.suppress(IndexError):
                send_unawaited(self._key, self._executor, self._latest.pop(), deadline)
            return
        # A thread that is inside gRPC when the interpreter ends can abort the process.
        with contextlib.suppress(RuntimeError):
            threading.Thread(target=self._close, name="ft_profiling-cut", daemon=True).start()

    def _open(self) -> None:
        try:
            self._backend = RemoteBackend(self._key, self._executor, self._warn_once)
        except Exception as error:
            debug(error)
            self._unusable = True
            if not isinstance(error, SwitchedOff):
                self._warn_once(str(error))

    def _send(self) -> None:
        backend = self._backend
        if backend is None or not self._latest:
            return
        batch = self._latest.pop()
        cycles = [self._waiting.popleft() for _ in range(len(self._waiting))]
        for part in in_parts(replace(batch, cycles=cycles)):
            if self._unusable:
                return
            try:
                with explained(self.name):
                    backend.send(part)
                self._failing = False
            except Exception as error:
                self._failed(error)

    def _close(self) -> None:
        backend, self._backend = self._backend, None
        try:
            with explained(self.name):
                if backend:
                    backend.close()
        except Exception as error:
            self._failed(error)

    def _failed(self, error: Exception) -> None:
        debug(error)
        if not isinstance(error, SwitchedOff):
            self._failing = True
            self._warn_once(str(error), "The job goes on.", self._advice)

    def _warn_once(self, *sentences: str) -> None:
        if self._warning.acquire(blocking=False):
            self._warn(" ".join(filter(None, sentences)))


def in_parts(batch: Batch) -> list[Batch]:
    """The totals and the news go with the last part."""
    starts = range(0, len(batch.cycles) or 1, CYCLES_PER_SEND)
    return [
        replace(
            batch,
            cycles=batch.cycles[start : start + CYCLES_PER_SEND],
            totals=batch.totals if start == starts[-1] else None,
            news=batch.news if start == starts[-1] else None,
        )
        for start in starts
    ]
