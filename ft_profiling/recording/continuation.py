"""How a launch stands to the job's earlier ones. Group rank 0 finds out, and leaves a note.

Other nodes with a group rank read only that note, so their work does not grow with the job.
"""

import contextlib
import hashlib
import json
import math
import time
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from ft_profiling.analysis.node_cycles import Requeue
from ft_profiling.analysis.thresholds import CLOCKS_DIFFER_S
from ft_profiling.analysis.timeline.jobs import meeting_place
from ft_profiling.model.history import NodeHistory
from ft_profiling.recording.live_job import READ_WITHIN_S, LiveJob
from ft_profiling.system.replacing import replacing
from ft_profiling.system.sidecar import Executor, result_of

_LEADER_LAGS_S = 5.0
_PAUSE_S = 0.1


class Continuation(NamedTuple):
    job_id: str
    known_at: float
    requeue: Requeue | None = None


class ContinuationSearch:
    """Used on the recorder's thread."""

    def __init__(self, job: LiveJob, directory: Path, executor: Executor, replay: bool) -> None:
        self._job, self._directory, self._executor, self._replay = job, directory, executor, replay
        self._note: Future[Continuation | None] | None = None
        self._began_at = math.inf

    def result(self, node: NodeHistory, deadline: float | None) -> Continuation | None:
        """None while it is awaited. At exit, `deadline` is how long it may yet be."""
        self._began_at = min(self._began_at, time.monotonic())
        launch = ascii(node.agreed_launch or meeting_place(node))
        path = self._directory / f"{hashlib.sha256(launch.encode()).hexdigest()[:16]}.continuation"
        if node.group_rank and not self._replay:  # replayed nodes do not keep pace
            overdue = deadline or time.monotonic() > self._began_at + READ_WITHIN_S + _LEADER_LAGS_S
            alone = Continuation(node.job_id or node.launch, node.last_seen) if overdue else None
            return self._leaders_note(path, node, deadline or 0.0) or alone
        status = self._job.final(deadline) if deadline else self._job.status(self._began_at, True)
        found = status and Continuation(status.report.job.id, node.last_seen, status.requeue)
        if (
            found
            and node.group_rank == 0
            and node.attempts[-1].node_count != 1
            and not self._replay
        ):
            self._executor.submit(_leave_note, path, found)
        return found

    def _leaders_note(self, path: Path, node: NodeHistory, deadline: float) -> Continuation | None:
        since = -math.inf if node.agreed_launch else node.started_at - CLOCKS_DIFFER_S
        while not (note := result_of(self._note, deadline)):
            if self._note is None or self._note.done():
                self._note = self._executor.submit(_read_note, path, since)
            if time.monotonic() + _PAUSE_S >= deadline:
                break
            time.sleep(_PAUSE_S)
        return note or None


def _leave_note(path: Path, note: Continuation) -> None:
    """Without the traceback, which one node's span is enough to hold."""
    if (requeue := note.requeue) and requeue.cause:
        note = note._replace(requeue=requeue._replace(cause=replace(requeue.cause, traceback=None)))
    with contextlib.suppress(OSError), replacing(path) as file:
        file.write(json.dumps(msgspec.to_builtins(note)).encode())


def _read_note(path: Path, since: float) -> Continuation | None:
    """None while there is none, or only that of an earlier launch at the same address."""
    try:
        note = msgspec.convert(json.loads(path.read_bytes()), Continuation)
    except (OSError, ValueError):
        return None
    return note if note.known_at > since else None
