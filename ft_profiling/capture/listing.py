"""What became of captures, from their files and from what is known of their agents."""

import contextlib
import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from ft_profiling.analysis.timeline.jobs import JobHistory
from ft_profiling.capture.agents import Agents
from ft_profiling.capture.folder import CaptureFolder, Status, every_capture
from ft_profiling.capture.request import Request
from ft_profiling.model.report import Capture, CapturedRank
from ft_profiling.model.vocabulary import CaptureState

_WORST_FIRST: tuple[CaptureState, ...] = ("in_progress", "failed", "timed_out", "succeeded")
_GRACE_S = 2.0  # past the timeout, for the agent to give its own reason, which is better


def captures_of(job: JobHistory, folders: Iterable[Path]) -> list[Capture]:
    """Oldest first. Those that cannot be read are left out."""
    nodes = job.nodes
    found = [
        (folder, request)
        for directory in dict.fromkeys(map(os.path.abspath, folders))
        for folder, request in requests_in(Path(directory), [])
        if any(map(request.names, nodes))
    ]
    found.sort(key=lambda entry: entry[1].requested_at)
    return list({folder.id: look_up(folder, request, [job]) for folder, request in found}.values())


def requests_in(directory: Path, problems: list[str]) -> list[tuple[CaptureFolder, Request]]:
    """Oldest first. Adds a line to `problems` for each that cannot be read."""
    found = []
    try:
        for folder in every_capture(directory):
            try:
                found.append((folder, folder.request()))
            except (OSError, ValueError) as error:
                problems.append(refusal(folder, error))
    except OSError as error:
        problems.append(f"{error.filename}: {error.strerror}")
    return sorted(found, key=lambda entry: entry[1].requested_at)


def refusal(folder: CaptureFolder, error: Exception) -> str:
    return f"the request {folder.id} is refused: {getattr(error, 'strerror', None) or error}"


def look_up(folder: CaptureFolder, request: Request, jobs: Sequence[JobHistory]) -> Capture:
    agents = Agents.asked_by(request, jobs)
    statuses = {rank: folder.status(rank) for rank in ranks_of(request, agents)}
    age_s = 0.0 if all(map(has_ended, statuses.values())) else age_of(folder, request)
    judged = {rank: judge(request, rank, statuses[rank], agents, age_s) for rank in statuses}
    return describe(folder, request, judged)


def ranks_of(request: Request, agents: Agents) -> Sequence[int]:
    return request.ranks or range(agents.world_size(first=True) or 1)


def has_ended(status: Status | None) -> bool:
    return status is not None and status.status != "in_progress"


def age_of(folder: CaptureFolder, request: Request) -> float:
    try:
        return folder.age()
    except OSError:  # a reader may have no right to write
        return time.time() - request.requested_at


def is_overdue(request: Request, age_s: float) -> bool:
    return age_s > request.timeout_s + _GRACE_S


def judge(
    request: Request, rank: int, status: Status | None, agents: Agents, age_s: float
) -> Status:
    """A rank ends also when its agent cannot say so. Read `agents` before `status`."""
    if status is not None and has_ended(status):
        return status
    if gone := agents.why_gone(rank, status.agent if status else None, age_s):
        return Status("failed", gone)
    if not is_overdue(request, age_s):
        return Status("in_progress")
    if status is not None:
        return Status("timed_out", "its agent took the request, but gave no result in time")
    return Status(
        "timed_out",
        "no agent took the request: the worker has not started, or its agent is stopped, "
        "cannot write to this folder or only calls record_event",
    )


def describe(folder: CaptureFolder, request: Request, statuses: dict[int, Status]) -> Capture:
    ranks = [
        _describe_rank(rank, status, folder.output(request.kind, rank))
        for rank, status in sorted(statuses.items())
    ]
    seen = {rank.status for rank in ranks}
    overall = min(seen or _WORST_FIRST[-1:], key=_WORST_FIRST.index)
    return Capture(id=folder.id, kind=request.kind, status=overall, ranks=ranks)


def _describe_rank(rank: int, status: Status, output: Path) -> CapturedRank:
    if status.status != "succeeded":
        return CapturedRank(rank=rank, status=status.status, path=None, error=status.error)
    with contextlib.suppress(OSError):
        if output.stat().st_size == status.size:
            return CapturedRank(
                rank=rank, status="succeeded", path=str(output), error=None, warning=status.warning
            )
    error = f"{output.name} was written, but has since been removed or changed"
    return CapturedRank(rank=rank, status="failed", path=None, error=error)
