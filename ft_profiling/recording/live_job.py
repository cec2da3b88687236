"""The job so far, for the summary, the totals, the log and the exporters.

The leader has it from the follower in its sidecar. Any other node has only its own view.
"""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace

from ft_profiling.analysis.job import JobAnalysis
from ft_profiling.analysis.timeline.resume_keys import loaded_at_first, sought_by_steps
from ft_profiling.model.history import NodeHistory
from ft_profiling.recording import own_job
from ft_profiling.recording.job_status import JobStatus, status_of
from ft_profiling.recording.sink import JournalSink
from ft_profiling.system.sidecar import Executor, NoResult, result_of

READ_WITHIN_S = 30.0
REST = 150  # times as long as a look took: two thirds of a percent of a core
LONGEST_REST_S = 300.0
_BURST_S = 0.5  # of CPU time, so that a small job's looks need not wait
KEEP_UP_S = 60.0


def has_peers(node: NodeHistory) -> bool:
    """Whether other nodes can be in its launch."""
    most = node.settings.get("max_nodes")
    return most > 1 if most else bool(node.job_id or node.scheduler_job)


def first_round(node: NodeHistory) -> int | None:
    return next((attempt.round for attempt in node.attempts if attempt.round is not None), None)


class LiveJob:
    """Used on the recorder's thread. Times are on the monotonic clock."""

    def __init__(
        self,
        node: NodeHistory,
        sink: JournalSink,
        executor: Executor,
        own_view: Callable[[], JobAnalysis],
        leads: Callable[[], bool],
    ) -> None:
        self._node, self._sink, self._executor = node, sink, executor
        self._own_view, self.leads = own_view, leads
        self.latest: JobStatus | None = None
        self._as_of = self._asked_at = time.monotonic()
        self._rested_at = self._failed_at = -math.inf
        self._reading: Future[tuple[JobStatus, float]] | None = None
        self._following = False
        self._final: JobStatus | None = None

    def leader(self) -> own_job.Leader:
        node, sink = self._node, self._sink
        identity = replace(node, attempts=[], spans=[], resources={}, warnings=[])
        loaded = loaded_at_first(node) + sought_by_steps(node)
        return own_job.Leader(
            identity, sink.path, sink.size, first_round(node), loaded, sink.replay
        )

    def status(self, since: float, whoever_leads: bool = False) -> JobStatus | None:
        """One that knows of all that happened until `since`. None while that is awaited."""
        now = time.monotonic()
        if self._as_of < since and not self._reading and now >= self._rested_at:
            self._asked_at = now
            follows = (whoever_leads or self.leads()) and self._has_others()
            if follows and now > self._failed_at + KEEP_UP_S:
                self._reading = self._look(now + READ_WITHIN_S)
            else:
                self._take(NoResult.NOT_YET)
        if self._reading:
            found = result_of(self._reading, now + READ_WITHIN_S * self._sink.replay)
            if found is not NoResult.NOT_YET:
                self._reading = None
                self._take(found)
            elif self._as_of < self._asked_at < now - READ_WITHIN_S:
                self._take(found)  # it may take minutes to catch up with a large job
        return self.latest if self._as_of >= since else None

    def keep_up(self) -> None:
        """So that little is left to read at exit."""
        if self._reading or (self.leads() and self._has_others() and self._node.attempts):
            self.status(time.monotonic() - KEEP_UP_S)
        elif self._following:
            self.let_go()

    def final(self, deadline: float) -> JobStatus:
        """Of a leader that has ended. It is its own view if the job's cannot be had in time."""
        if self._final is None:
            partial = self._has_others()
            found = result_of(self._look(deadline) if partial and deadline else None, deadline)
            self._final = self.latest = found[0] if found else self._own_status(partial)
            self.let_go()
        return self._final

    def let_go(self) -> None:
        if self._following:
            self._following = False
            self._executor.submit(own_job.let_go, self._sink.path)

    def _has_others(self) -> bool:
        node = self._node
        joined = node.job_id or node.requeues or "lighthouse" in node.settings
        return has_peers(node) or bool(joined or loaded_at_first(node) or sought_by_steps(node))

    def _look(self, deadline: float) -> Future[tuple[JobStatus, float]]:
        self._following = True
        return self._executor.submit(own_job.look, self.leader(), deadline)

    def _own_status(self, partial: bool = False) -> JobStatus:
        """One node cannot see that the job had trained before it came, so it remembers."""
        status = status_of(self._own_view(), self._node, first_round(self._node), partial)
        return (
            status._replace(came_later=True) if self.latest and self.latest.came_later else status
        )

    def _take(self, found: tuple[JobStatus, float] | NoResult) -> None:
        """Without a result, this node's own view has to do."""
        began, now = time.thread_time(), time.monotonic()
        self.latest, cost = found or (self._own_status(), time.thread_time() - began)
        self._as_of = self._asked_at
        self._failed_at = now if found is NoResult.FAILED else self._failed_at
        rested_at = max(self._rested_at, now - REST * _BURST_S) + REST * cost
        self._rested_at = min(rested_at, now + LONGEST_REST_S)
