"""How a launch stands to the job's earlier ones. Group rank 0 finds out, and leaves a note.

The other nodes read only that note, so their work does not grow with the job.
"""

import contextlib
import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from ft_profiling.analysis.node_view import NodeCycle
from ft_profiling.analysis.time.cycles import Downtime
from ft_profiling.analysis.timeline.intervals import seconds
from ft_profiling.analysis.timeline.jobs import meeting_place
from ft_profiling.analysis.timeline.phases import Phase, phase_seconds
from ft_profiling.model.history import NodeHistory
from ft_profiling.model.report import Cause

_CLOCKS_DIFFER_S = 2.0


@dataclass(frozen=True)
class Requeue:
    """The part of a restart that lay before this launch."""

    start: float
    phases: list[Phase]
    cause: Cause | None

    @classmethod
    def of(cls, downtime: Downtime) -> "Requeue | None":
        names = [phase.name for phase in downtime.phases]
        if "rescheduling" not in names:
            return None
        return cls(
            downtime.start, downtime.phases[: names.index("rescheduling") + 1], downtime.cause
        )


@dataclass(frozen=True)
class Continuation:
    job_id: str
    known_at: float
    requeue: Requeue | None = None

    def applied_to(self, view: NodeCycle, joined_later: bool) -> NodeCycle:
        """What was a startup for the node may have been the end of a restart for the job."""
        view, cycle, requeue = replace(view, job_id=self.job_id), view.cycle, self.requeue
        if requeue is None or cycle.kind != "startup" or joined_later:
            return view
        end = cycle.started_at + cycle.length_s
        total, phases = seconds(end - requeue.start), (*requeue.phases, *view.phases)
        restart = replace(
            cycle,
            kind="restart",
            started_at=requeue.start,
            total_s=total,
            phases_s=phase_seconds(phases, total),
            cause=requeue.cause,
        )
        return replace(view, cycle=restart, phases=phases)


def note_path(node: NodeHistory, directory: Path) -> Path:
    launch = ascii(node.agreed_launch or meeting_place(node))
    return directory / f"{hashlib.sha256(launch.encode()).hexdigest()[:16]}.continuation"


def leave_note(path: Path, continuation: Continuation) -> None:
    """Without the traceback, which one node's span is enough to hold."""
    if (requeue := continuation.requeue) and requeue.cause:
        brief = replace(requeue, cause=replace(requeue.cause, traceback=None))
        continuation = replace(continuation, requeue=brief)
    with contextlib.suppress(OSError):
        path.unlink(missing_ok=True)
        with path.open("x") as file:
            json.dump(msgspec.to_builtins(continuation), file)


def read_note(path: Path, node: NodeHistory) -> Continuation | None:
    """None while there is none, or only that of an earlier launch at the same address."""
    try:
        note = msgspec.convert(json.loads(path.read_bytes()), Continuation)
    except (OSError, ValueError):
        return None
    fresh = node.agreed_launch or note.known_at > node.started_at - _CLOCKS_DIFFER_S
    return note if fresh else None
