"""A running job's report, with what the job did before this agent came."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

from ft_profiling.analysis.health import failures_in_a_row
from ft_profiling.analysis.job import JobAnalysis, analyse_job
from ft_profiling.analysis.time.cycles import build_timeline
from ft_profiling.analysis.timeline.jobs import JobHistory, Launch, loaded_at_first
from ft_profiling.model.history import NodeHistory
from ft_profiling.model.report import Report
from ft_profiling.recording.continuation import (
    Continuation,
    Requeue,
    leave_note,
    note_path,
    read_note,
)
from ft_profiling.recording.peers import group_rank, identity_of, read_own_job
from ft_profiling.system.sidecar import Executor, NoResult, result_of

_READ_WITHIN_S = 30.0
_LEADER_LAGS_S = 5.0
_TRIES, _PAUSE_S = 5, 0.1
_REST = 200  # times as long as a report took: half a percent of a core
_FREE_S = 0.005  # a short job's report is so cheap that it need not wait


class _Past(NamedTuple):
    launches: list[Launch]
    elders: list[NodeHistory]  # who led the present launch before this node came
    continuation: Continuation | None


class JobSoFar:
    """Used on the recorder's thread. Group rank 0 alone reads its predecessors, once."""

    def __init__(
        self,
        directory: Path,
        executor: Executor,
        analysis: Callable[[float], JobAnalysis],
        replay: bool,
    ) -> None:
        self._directory, self._executor, self._analysis = directory, executor, analysis
        self._replay = replay
        self._reading: Future[_Past] | None = None
        self._read_with: tuple[str, ...] = ()  # the keys of the checkpoint that was loaded
        self._deadline = self._rested_at = 0.0
        self._report: Report | None = None
        self.failures_in_a_row: int | None = None  # as of the latest report
        self._note: Future[Continuation | None] | None = None
        self._note_by = math.inf

    @property
    def has_predecessors(self) -> bool:
        past = result_of(self._reading)
        return bool(past and (past.launches or past.elders))

    @property
    def awaits_predecessors(self) -> bool:
        unread = self._reading is not None and not self._reading.done()
        return unread and time.monotonic() < self._deadline

    def continuation(self, node: NodeHistory, deadline: float | None) -> Continuation | None:
        """None while it is awaited. At exit, `deadline` is how long it may yet be."""
        alone = Continuation(node.job_id or node.launch, node.last_seen)
        if group_rank(node) and not self._replay:  # replayed nodes do not keep pace
            note = self._leaders_note(node, deadline or 0.0)
            return note or (alone if deadline or time.monotonic() > self._note_by else None)
        self._look(node, leads=True)
        past = result_of(self._reading, deadline or 0.0)
        if self.awaits_predecessors and deadline is None:
            return None
        found = (past and past.continuation) or alone
        if group_rank(node) == 0 and node.attempts[-1].node_count != 1 and not self._replay:
            self._executor.submit(leave_note, note_path(node, self._directory), found)
        return found

    def _leaders_note(self, node: NodeHistory, deadline: float) -> Continuation | None:
        self._note_by = min(self._note_by, time.monotonic() + _READ_WITHIN_S + _LEADER_LAGS_S)
        while not (note := result_of(self._note, deadline)):
            if self._note is None or self._note.done():
                path = note_path(node, self._directory)
                self._note = self._executor.submit(read_note, path, identity_of(node))
            if time.monotonic() + _PAUSE_S >= deadline:
                break
            time.sleep(_PAUSE_S)
        return note or None

    def report(self, node: NodeHistory, fresh: bool, deadline: float = 0.0) -> Report | None:
        """Up to the node's latest record. None while the predecessors are being read.

        It costs more the longer the job runs, so unless `fresh` it is renewed ever more rarely.
        """
        self._look(node, leads=not group_rank(node))
        result_of(self._reading, deadline)
        if self.awaits_predecessors:
            return None
        if fresh or time.monotonic() >= self._rested_at:
            began = time.thread_time()
            whole = self._whole(self._analysis(node.last_seen))
            self._report, self.failures_in_a_row = whole.report, failures_in_a_row(whole)
            cost = time.thread_time() - began
            self._rested_at = time.monotonic() + _REST * max(0.0, cost - _FREE_S)
        return self._report

    def _look(self, own: NodeHistory, leads: bool) -> None:
        """A reading that failed is tried again once its time is up."""
        loaded = () if own.job_id else loaded_at_first(own)
        failed = result_of(self._reading) is NoResult.FAILED
        due = self._reading is None or (failed and time.monotonic() > self._deadline)
        may_have_past = own.job_id or own.slurm_restarts or first_round(own) or loaded
        # Nodes that could not agree on their launch's id have it from the one that began first.
        unnamed = own.agreed_launch is None and own.settings.get("max_nodes", 1) > 1
        if leads and (may_have_past or unnamed) and (due or (loaded and not self._read_with)):
            self._deadline, self._read_with = time.monotonic() + _READ_WITHIN_S, loaded
            known = identity_of(own), first_round(own) or 0, loaded
            self._reading = self._executor.submit(
                _read_past, *known, self._directory, self._deadline
            )

    def _whole(self, own: JobAnalysis) -> JobAnalysis:
        """The job so far, from this node and those that led before it."""
        past = result_of(self._reading)
        if not past or not self.has_predecessors:
            return own
        present = Launch([*past.elders, *own.job.nodes])
        return analyse_job(JobHistory(own.job.id, [*past.launches, present]))


def _read_past(
    own: NodeHistory, joined_in: int, loaded: tuple[str, ...], directory: Path, deadline: float
) -> _Past:
    for _ in range(_TRIES):  # another thread may have yet to create our own journal
        if job := read_own_job(own, directory, deadline, loaded=loaded):
            return _before(own, joined_in, job)
        if time.monotonic() > deadline:
            return _Past([], [], None)
        time.sleep(_PAUSE_S)
    raise FileNotFoundError(directory)


def first_round(node: NodeHistory) -> int | None:
    return next((attempt.round for attempt in node.attempts if attempt.round is not None), None)


def _before(own: NodeHistory, joined_in: int, job: JobHistory) -> _Past:
    """Only leaders and culprits are kept, so a large job costs what a small one does."""
    place = next(
        index
        for index, launch in enumerate(job.launches)
        if any(node.source == own.source for node in launch.nodes)
    )
    downtimes = build_timeline(job.launches[: place + 1], True).downtimes if place else []
    culprits = {
        attempt.node
        for downtime in downtimes
        for attempt in downtime.transition.ended
        if downtime.cause and downtime.cause.node == attempt.node.id
    }
    launches = [
        Launch([it for it in launch.nodes if _has_led(it) or it in culprits] or launch.nodes[:1])
        for launch in job.launches[:place]
    ]
    requeue = next(filter(None, map(Requeue.of, reversed(downtimes))), None)
    peers = [node for node in job.launches[place].nodes if node.source != own.source]
    elders = [node for node in peers if _cut_off(node, joined_in) and _has_led(node)]
    return _Past(launches, elders, Continuation(job.id, own.last_seen, requeue))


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
