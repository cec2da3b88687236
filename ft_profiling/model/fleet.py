"""Many jobs side by side, as types. docs/report.md defines each field."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import msgspec

from ft_profiling.model.report import Cause, Goodput, Job

SCHEMA = "ft_profiling.jobs/1"

Health = Literal["starting", "running", "stalled", "restarting", "lost", "ended"]
MachinesFault = Literal["no", "unexplained", "possibly", "yes"]


class Cost(NamedTuple):
    """What one kind of cause took from one job."""

    cause: str
    times: int
    lost_s: float
    device_hours_lost: float | None


class Stay(NamedTuple):
    """A stretch for which a job held a host."""

    host: str
    start: float
    end: float


class Incident(NamedTuple):
    """A failure, or a job's straggling, that was certainly on this host."""

    host: str
    at: float
    kind: str  # as a Cost's cause, or "straggler"
    machines_fault: MachinesFault


@dataclass(frozen=True, kw_only=True)
class JobDigest:
    """All that a list of jobs needs of one, and small enough to keep."""

    job: Job
    path: str  # what `ft-profile report` takes
    source: str  # "journal" or "log"
    health: Health
    problem: str | None
    goodput: Goodput | None
    costs: list[Cost]
    stays: list[Stay]
    incidents: list[Incident]
    node_ids: list[str] = field(default_factory=list)  # those that are not their hosts' names
    cause: Cause | None = None  # what ended it or holds it now, or else cost it most

    @property
    def goodput_ratio(self) -> float | None:
        return self.goodput.ratio if self.goodput else None

    @property
    def until(self) -> float:
        return self.job.started_at + self.job.wall_s


@dataclass(frozen=True, kw_only=True)
class FleetTotals:
    jobs: int
    restarts: int
    lost_s: float
    lost_is_lower_bound: bool
    device_hours_lost: float | None
    goodput: float | None
    failures_by_category: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class CauseTotal:
    cause: str
    count: int
    jobs: int
    lost_s: float
    device_hours_lost: float | None


@dataclass(frozen=True, kw_only=True)
class HostRecord:
    host: str
    node_hours: float
    failures_caused: int
    suspect: bool
    why: str | None


@dataclass(frozen=True, kw_only=True)
class Fleet:
    totals: FleetTotals
    jobs: list[JobDigest]  # those with a problem first, then the live ones, each the latest first
    causes: list[CauseTotal]
    hosts: list[HostRecord]
    warnings: list[str]

    @property
    def unhealthy(self) -> list[JobDigest]:
        return [digest for digest in self.jobs if digest.problem]

    @property
    def suspects(self) -> list[HostRecord]:
        return [host for host in self.hosts if host.suspect]

    def to_dict(self) -> dict[str, Any]:
        jobs = [
            vars(own.job)
            | {"health": own.health, "problem": own.problem, "goodput": own.goodput_ratio}
            | {"source": own.source, "path": own.path}
            for own in self.jobs
        ]
        as_dict: dict[str, Any] = msgspec.to_builtins(
            {"schema": SCHEMA, **vars(self), "jobs": jobs}
        )
        return as_dict
