"""A running job's report, with what the job did before this agent came."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

from ft_profiling.analysis.job import JobAnalysis, analyse_job
from ft_profiling.analysis.timeline.jobs import JobHistory, Launch
from ft_profiling.model.history import NodeHistory
from ft_profiling.model.report import Report
from ft_profiling.recording.peers import group_rank, identity_of, read_own_job
from ft_profiling.system.sidecar import Executor, result_of

_READ_WITHIN_S = 30.0
_TRIES, _PAUSE_S = 5, 0.1
_REST = 200  # times as long as a report took: half a percent of a core
_FREE_S = 0.005  # a short job's report is so cheap that it need not wait

_Past = tuple[list[Launch], list[NodeHistory]]


class JobSoFar:
    """Used on the recorder's thread. Group rank 0 alone reads its predecessors, once."""

    def __init__(
        self, directory: Path, executor: Executor, analysis: Callable[[float], JobAnalysis]
    ) -> None:
        self._directory, self._executor, self._analysis = directory, executor, analysis
        self._reading: Future[_Past] | None = None
        self._deadline = self._rested_at = 0.0
        self._report: Report | None = None

    @property
    def has_predecessors(self) -> bool:
        return any(result_of(self._reading) or ())

    @property
    def awaits_predecessors(self) -> bool:
        unread = self._reading is not None and not self._reading.done()
        return unread and time.monotonic() < self._deadline

    def report(self, node: NodeHistory, fresh: bool, deadline: float = 0.0) -> Report | None:
        """Up to the node's latest record. None while the predecessors are being read.

        It costs more the longer the job runs, so unless `fresh` it is renewed ever more rarely.
        """
        self._look(node)
        result_of(self._reading, deadline)
        if self.awaits_predecessors:
            return None
        if fresh or time.monotonic() >= self._rested_at:
            began = time.thread_time()
            self._report = self._whole(self._analysis(node.last_seen))
            cost = time.thread_time() - began
            self._rested_at = time.monotonic() + _REST * max(0.0, cost - _FREE_S)
        return self._report

    def _look(self, own: NodeHistory) -> None:
        """A reading that failed is tried again once its time is up."""
        failed = self._reading and self._reading.done() and self._reading.exception()
        due = self._reading is None or (failed and time.monotonic() > self._deadline)
        if due and (own.job_id or own.slurm_restarts or first_round(own)) and not group_rank(own):
            self._deadline = time.monotonic() + _READ_WITHIN_S
            self._reading = self._executor.submit(
                _read_past, identity_of(own), first_round(own) or 0, self._directory, self._deadline
            )

    def _whole(self, own: JobAnalysis) -> Report:
        """The job so far, from this node and those that led before it."""
        launches, elders = result_of(self._reading) or ([], [])
        if not launches and not elders:
            return own.report
        present = Launch([*elders, *own.job.nodes])
        return analyse_job(JobHistory(own.job.id, [*launches, present])).report


def _read_past(own: NodeHistory, joined_in: int, directory: Path, deadline: float) -> _Past:
    for _ in range(_TRIES):  # another thread may have yet to create our own journal
        if job := read_own_job(own, directory, deadline):
            return _before(own, joined_in, job)
        if time.monotonic() > deadline:
            return [], []
        time.sleep(_PAUSE_S)
    raise FileNotFoundError(directory)


def first_round(node: NodeHistory) -> int | None:
    return next((attempt.round for attempt in node.attempts if attempt.round is not None), None)


def _before(own: NodeHistory, joined_in: int, job: JobHistory) -> _Past:
    """Only nodes that were group rank 0 are kept, so a large job costs what a small one does."""
    place = next(
        index
        for index, launch in enumerate(job.launches)
        if any(node.source == own.source for node in launch.nodes)
    )
    launches = [
        Launch(list(filter(_has_led, launch.nodes)) or launch.nodes[:1])
        for launch in job.launches[:place]
    ]
    peers = [node for node in job.launches[place].nodes if node.source != own.source]
    return launches, [node for node in peers if _cut_off(node, joined_in) and _has_led(node)]


def _has_led(node: NodeHistory) -> bool:
    return any(attempt.started and not attempt.group_rank for attempt in node.attempts)


def _cut_off(node: NodeHistory, joined_in: int) -> bool:
    """Ends a peer's history where ours begins, or it would seem to have been lost since."""
    kept = [a.ordinal + 1 for a in node.attempts if a.round is not None and a.round < joined_in]
    earlier = node.attempts[: max(kept, default=0)]
    if earlier and len(earlier) < len(node.attempts):
        node.ended_at = node.last_seen = node.attempts[len(earlier)].begun_at
    node.attempts, node.alive = earlier, False
    return bool(earlier)
