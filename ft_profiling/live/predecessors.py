"""What a job did before this agent came: its earlier launches, and its earlier rounds."""

import time
from pathlib import Path

from ft_profiling.analysis.account import Account, account_for
from ft_profiling.analysis.jobs import JobHistory, Launch
from ft_profiling.background import Background
from ft_profiling.history import NodeHistory
from ft_profiling.live.peers import read_own_job
from ft_profiling.live.summary import group_rank
from ft_profiling.report import Report

_READ_WITHIN_S = 30.0
_TRIES, _PAUSE_S = 5, 0.1


class Predecessors:
    """Read once, by group rank 0 alone and on a thread of its own. Used on the recorder's."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._reader: Background | None = None
        self._read = False
        self._deadline = 0.0
        self._past: tuple[list[Launch], list[NodeHistory]] = ([], [])

    @property
    def found(self) -> bool:
        return any(self._past)

    @property
    def pending(self) -> bool:
        return not self._read and time.monotonic() < self._deadline

    def look(self, own: NodeHistory) -> None:
        continues = own.job_id or own.slurm_restarts or first_round(own)
        if self._reader is None and continues and not group_rank(own):
            self._deadline = time.monotonic() + _READ_WITHIN_S
            self._reader = Background("predecessors", lambda error: None)
            self._reader.post(lambda: self._look(own))

    def wait(self, deadline: float) -> None:
        if self._reader:
            self._reader.finish(deadline)

    def whole(self, own: Account) -> Report:
        """The job so far, from this node and those that led before it."""
        launches, elders = self._past
        if not launches and not elders:
            return own.report
        present = Launch([*elders, *own.job.nodes])
        return account_for(JobHistory(own.job.id, [*launches, present])).report

    def _look(self, own: NodeHistory) -> None:
        try:
            for _ in range(_TRIES):  # another thread may have yet to create our own journal
                if job := read_own_job(own, self._directory, self._deadline):
                    self._past = _before(own, job)
                    return
                time.sleep(_PAUSE_S)
        finally:
            self._read = True


def first_round(node: NodeHistory) -> int | None:
    return next((attempt.round for attempt in node.attempts if attempt.round is not None), None)


def _before(own: NodeHistory, job: JobHistory) -> tuple[list[Launch], list[NodeHistory]]:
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
    joined_in = first_round(own) or 0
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
