"""What a job did before this agent came: its earlier launches, and its earlier rounds."""

import time
from concurrent.futures import Future
from pathlib import Path

from ft_profiling.analysis.account import Account, account_for
from ft_profiling.analysis.jobs import JobHistory, Launch
from ft_profiling.history import NodeHistory
from ft_profiling.live.peers import group_rank, identity_of, read_own_job
from ft_profiling.report import Report
from ft_profiling.system.sidecar import Executor, result_of

_READ_WITHIN_S = 30.0
_TRIES, _PAUSE_S = 5, 0.1

_Past = tuple[list[Launch], list[NodeHistory]]


class Predecessors:
    """Read once, by group rank 0 alone. Used on the recorder's thread."""

    def __init__(self, directory: Path, executor: Executor) -> None:
        self._directory, self._executor = directory, executor
        self._reading: Future[_Past] | None = None
        self._deadline = 0.0

    @property
    def found(self) -> bool:
        return any(self._past)

    @property
    def pending(self) -> bool:
        unread = self._reading is not None and not self._reading.done()
        return unread and time.monotonic() < self._deadline

    @property
    def _past(self) -> _Past:
        return result_of(self._reading) or ([], [])

    def look(self, own: NodeHistory) -> None:
        """A reading that failed is tried again once its time is up."""
        failed = self._reading and self._reading.done() and self._reading.exception()
        due = self._reading is None or (failed and time.monotonic() > self._deadline)
        if due and (own.job_id or own.slurm_restarts or first_round(own)) and not group_rank(own):
            self._deadline = time.monotonic() + _READ_WITHIN_S
            self._reading = self._executor.submit(
                _read_past, identity_of(own), first_round(own) or 0, self._directory, self._deadline
            )

    def wait(self, deadline: float) -> None:
        result_of(self._reading, deadline)

    def whole(self, own: Account) -> Report:
        """The job so far, from this node and those that led before it."""
        launches, elders = self._past
        if not launches and not elders:
            return own.report
        present = Launch([*elders, *own.job.nodes])
        return account_for(JobHistory(own.job.id, [*launches, present])).report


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
