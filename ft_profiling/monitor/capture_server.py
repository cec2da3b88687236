"""Takes capture requests from the profile folder, and hands them to this node's ranks.

All but `tick` and `finish` runs on a thread of its own, which waits for the sidecar. Times are
`time.monotonic()`, which the workers share.
"""

import contextlib
import logging
import math
import time

from ft_profiling.capture.folder import CaptureFolder, Status, pending
from ft_profiling.capture.listing import refusal
from ft_profiling.monitor.rank_capture import QueuedRequest, RankCapture, StackCapture, TraceCapture
from ft_profiling.monitor.worker_process import WorkerProcess
from ft_profiling.monitor.workers import WorkerMonitor
from ft_profiling.recording.recording import Observer, Recording
from ft_profiling.system.notices import describe_error
from ft_profiling.system.threads import TaskThread

LOOK_EVERY_S = 2.0
_STAMPS_DIFFER_S = 1.0
_EXIT_S = 0.3


def trusted_age(stamped_s: float, at_most_s: float) -> float:
    """A request is no older than our last look, which did not find it.

    Where each node stamps files by its own clock, as on Lustre, the stamps can say otherwise.
    """
    possible = -_STAMPS_DIFFER_S < stamped_s < at_most_s + _STAMPS_DIFFER_S
    return max(0.0, stamped_s) if possible else at_most_s


class CaptureServer(Observer):
    def __init__(self, recording: Recording, monitor: WorkerMonitor) -> None:
        self._recording, self._monitor, self._executor = recording, monitor, recording.executor
        self._thread = TaskThread("captures", self._complain)
        self._looked_at = self._listed_at = -math.inf
        self._seen: set[str] = set()
        self._queue: list[QueuedRequest] = []
        self._captures: list[RankCapture] = []
        self._workers: list[WorkerProcess] = []
        self._complaint = ""

    def tick(self, now: float) -> None:
        if self._thread.idle and (self._queue or self._captures or self._look_is_due()):
            self._thread.post(self._serve)

    def finish(self, at: float) -> None:
        """What is not written in time, a reader concludes from our journal's end."""
        self._thread.post(self._close)
        self._thread.finish(time.monotonic() + (_EXIT_S if self._captures else 0.0))

    def _complain(self, error: Exception) -> None:
        text = f"A capture cannot be served: {describe_error(error)}"
        if text != self._complaint:
            self._complaint = text
            self._recording.say(text, logging.WARNING)

    def _look_is_due(self) -> bool:
        return time.monotonic() - self._looked_at >= LOOK_EVERY_S

    def _serve(self) -> None:
        if self._look_is_due():
            self._look()
        self._hand_out()
        traces = self._traces()
        for trace in traces:
            trace.traced_workers = len(traces)
        for capture in list(self._captures):
            if outcome := capture.outcome():
                self._captures.remove(capture)
                self._store(capture, outcome)

    def _look(self) -> None:
        self._looked_at = time.monotonic()
        try:
            folders = self._executor.call(pending, self._recording.settings.directory)
        except OSError:
            return  # the journal's writer speaks of a folder that cannot be used
        previous, self._listed_at = self._listed_at, self._looked_at
        seen, self._seen = self._seen, {folder.id for folder in folders}
        for folder in folders:
            if folder.id not in seen:
                self._read(folder, previous)
        waiting = (queued for queued in self._queue if queued.folder.id in self._seen)
        self._queue = sorted(waiting, key=lambda queued: queued.request.requested_at)

    def _read(self, folder: CaptureFolder, absent_at: float) -> None:
        try:
            request = self._executor.call(folder.request)
            stamped_s = self._executor.call(folder.age)
            age_s = trusted_age(stamped_s, time.monotonic() - absent_at)
        except (OSError, ValueError) as error:
            self._recording.say(f"Capture: {refusal(folder, error)}.", logging.WARNING)
            return
        self._queue.append(
            QueuedRequest(folder, request, time.monotonic() + request.timeout_s - age_s)
        )

    def _hand_out(self) -> None:
        node = self._recording.node
        workers = self._monitor.workers
        self._workers = workers or self._workers
        if not workers and node.attempts and node.attempts[-1].finished_at is not None:
            workers = self._workers  # they are done, and no others will come
        for queued in list(self._queue):
            expired = time.monotonic() >= queued.deadline
            if expired or (workers and queued.request.is_for(node)):
                self._queue.remove(queued)
                for worker in [] if expired else workers:
                    self._take_on(queued, worker)

    def _take_on(self, queued: QueuedRequest, worker: WorkerProcess) -> None:
        folder, request = queued.folder, queued.request
        asked = not request.ranks or worker.rank in request.ranks
        if not asked or not self._executor.call(folder.claim, worker.rank):
            return
        kind = StackCapture if request.kind == "stacks" else TraceCapture
        capture = kind(queued, worker, self._executor)
        first = next((other for other in self._traces() if other.worker is worker), None)
        if first and kind is TraceCapture:
            reason = f"the trace {first.folder.id} is under way in this worker"
            self._store(capture, Status("failed", reason))
        else:
            self._store(capture, Status("in_progress", agent=self._recording.node.source))
            self._captures.append(capture)

    def _traces(self) -> list[TraceCapture]:
        return [capture for capture in self._captures if isinstance(capture, TraceCapture)]

    def _store(self, capture: RankCapture, status: Status) -> None:
        self._executor.call(capture.folder.set_status, capture.worker.rank, status)

    def _close(self) -> None:
        while self._captures:
            capture = self._captures.pop()
            with contextlib.suppress(OSError):
                self._store(capture, capture.outcome(job_ended=True) or Status("failed"))
