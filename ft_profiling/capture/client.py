"""Files a request, and follows it to its end."""

import contextlib
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from ft_profiling.analysis.timeline.jobs import JobHistory, meeting_place
from ft_profiling.analysis.timeline.progress import StepProgress, median_step
from ft_profiling.capture import listing
from ft_profiling.capture.agents import Agents, is_alive
from ft_profiling.capture.folder import CaptureFolder, Status, pending, refresh
from ft_profiling.capture.request import LONGEST_TIMEOUT_S, Request
from ft_profiling.model.errors import InputError
from ft_profiling.model.report import Capture
from ft_profiling.model.vocabulary import CaptureKind

_ALLOWANCE_S = 20.0
_JOURNALS_EVERY_S = 1.0


def choose_job(jobs: Sequence[JobHistory], job_id: str | None, directory: Path) -> JobHistory:
    """The one with this id; else the latest that runs; else the latest."""
    named = [job for job in jobs if job_id is None or job.goes_by(job_id)]
    if not named:
        raise InputError(
            f"no job {job_id!r} in {directory}" if job_id else f"no journal in {directory}"
        )
    return ([job for job in named if any(map(is_alive, job.nodes))] or named)[-1]


def request_for(
    job: JobHistory,
    kind: CaptureKind,
    via: Literal["dynolog"] | None,
    ranks: list[int] | None,
    duration_s: float,
    timeout_s: float | None,
) -> Request:
    nodes = job.launches[-1].nodes
    size = Agents(nodes).world_size()
    if size and ranks and max(ranks) >= size:
        raise InputError(f"there is no rank {max(ranks)}: the job's world size is {size}")
    everyone = list(range(size)) if size else None
    if timeout_s is None:
        timeout_s = min(duration_s + _ALLOWANCE_S + 3 * _median_step(job), LONGEST_TIMEOUT_S)
    agreed = any(node.agreed_launch for node in nodes)
    try:
        return Request(
            kind=kind,
            via=via,
            ranks=ranks or (everyone if kind == "stacks" else [0]),
            duration_s=duration_s,
            timeout_s=timeout_s,
            requested_at=time.time(),
            launches=sorted({node.launch for node in nodes}),
            meeting_place=None if agreed else repr(meeting_place(nodes[0])),
        )
    except ValueError as error:
        raise InputError(str(error)) from None


def _median_step(job: JobHistory) -> float:
    lead = max(job.nodes, key=lambda node: sum(bool(it.steps) for it in node.attempts))
    return median_step(StepProgress.of(a, a.steps, [a]) for a in lead.attempts if a.steps) or 0.0


class CaptureClient:
    """A request that this process has filed."""

    def __init__(
        self,
        directory: Path,
        request: Request,
        job: JobHistory,
        jobs_now: Callable[[], Sequence[JobHistory]],
    ) -> None:
        self._request, self._jobs_now = request, jobs_now
        self._agents = Agents(job.launches[-1].nodes)
        self._ended: dict[int, Status] = {}
        try:
            _withdraw_stale(directory)
            self.folder = CaptureFolder.create(directory, request)
            self._filed_at = time.monotonic()
            self._read_journals_at = self._filed_at + _JOURNALS_EVERY_S
            self.folder.announce()
        except OSError as error:
            raise InputError(f"cannot file a request in {directory}: {error.strerror}") from None

    def look(self) -> Capture:
        """What it returns as ended is stored, so that later readers see the same."""
        self._keep_up_with_agents()
        age_s = time.monotonic() - self._filed_at
        with contextlib.suppress(OSError):
            refresh(self.folder.path)
        ranks = listing.ranks_of(self._request, self._agents)
        statuses = {rank: self._ended.get(rank) or self._status(rank, age_s) for rank in ranks}
        if all(map(listing.has_ended, statuses.values())):
            self.folder.withdraw()
        return listing.describe(self.folder, self._request, statuses)

    def _status(self, rank: int, age_s: float) -> Status:
        stored = self.folder.status(rank)
        status = listing.judge(self._request, rank, stored, self._agents, age_s)
        if listing.has_ended(status):
            self._ended[rank] = status
            if status is not stored:
                with contextlib.suppress(OSError):
                    self.folder.set_status(rank, status)
        return status

    def _keep_up_with_agents(self) -> None:
        began = time.monotonic()
        unsized = self._request.ranks is None and not self._agents.world_size()
        if began >= self._read_journals_at or (unsized and self.folder.status(0)):
            self._agents = Agents.asked_by(self._request, self._jobs_now())
            took = time.monotonic() - began  # seconds, for thousands of nodes
            self._read_journals_at = began + max(_JOURNALS_EVERY_S, 5 * took)


def _withdraw_stale(directory: Path) -> None:
    """Those that nobody waited for. This keeps short the one folder that agents list."""
    for folder in pending(directory):
        try:
            request = folder.request()
            if listing.is_overdue(request, listing.age_of(folder, request)):
                folder.withdraw()
        except (FileNotFoundError, ValueError):
            folder.withdraw()
        except OSError:
            continue
