"""The report, as types. docs/report.md defines each field."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import msgspec

from ft_profiling.model import vocabulary

SCHEMA = "ft_profiling.report/1"


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    step: int | None
    path: str | None
    saved_at: float | None  # None from a log that does not time its steps
    certain: bool = True  # that this, of all that the job saved, is what it resumes from
    files: list[str] = field(default_factory=list)  # a few of that step, if `path` says too little


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """What to do with the job now."""

    action: vocabulary.Action = "restart"
    hosts: list[str] = field(default_factory=list)  # to leave out
    why: str = ""


@dataclass(frozen=True, kw_only=True)
class Job:
    id: str
    outcome: vocabulary.Outcome
    started_at: float
    wall_s: float
    world_size: int | None
    restarts: int
    lost_s: float
    mean_time_between_failures_s: float | None
    device_hours_lost: float | None
    failures_by_category: dict[str, int]
    end_cause: Cause | None = None
    name: str | None = None
    user: str | None = None
    scheduler_ids: list[str] = field(default_factory=list)
    lost_is_lower_bound: bool = False
    lost_is_estimate: bool = False  # where the job resumes from is only a guess
    wall_is_lower_bound: bool = False  # and so the goodput's ratio is an upper bound
    step_s: float | None = None
    launcher: str | None = None
    entrypoint: str | None = None
    step: int | None = None
    checkpoint: Checkpoint | None = None
    verdict: Verdict = field(default_factory=Verdict)
    loaded: str | None = None  # the path of the weights that it last loaded at a start
    before_loaded: str | None = None  # by their names, if that could not be read
    weights: Checkpoint | None = None  # the last that were saved alone, if there is no checkpoint


@dataclass(frozen=True, kw_only=True)
class Node:
    id: str
    host: str | None
    failures_caused: int
    state: vocabulary.NodeState
    step: int | None
    last_step_at: float | None


@dataclass(frozen=True, kw_only=True)
class EvidenceItem:
    source: vocabulary.EvidenceSource
    text: str


@dataclass(frozen=True, kw_only=True)
class Cause:
    type: vocabulary.CauseType
    rank: int | None = None
    node: str | None = None
    certain: bool = False
    exit_code: int | None = None
    signal: str | None = None
    category: vocabulary.Category | None = None
    message: str | None = None
    traceback: str | None = None
    where: str | None = None
    evidence: list[EvidenceItem] = field(default_factory=list)
    ranks: list[int] = field(default_factory=list)
    reason: vocabulary.Reason | None = None
    step: int | None = None

    @property
    def is_failure(self) -> bool:
        return self.type not in vocabulary.NOT_FAILURES

    @property
    def kind(self) -> str:
        """The one word by which causes are told apart and added up."""
        if self.type in ("hang", "node_lost"):
            return self.type
        return self.category or self.reason or self.type


@dataclass(frozen=True, kw_only=True)
class WaitedFor:
    node: str
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Place:
    part: str
    where: str | None
    seconds: float


@dataclass(frozen=True, kw_only=True)
class LastToExit:
    rank: int
    where: str


@dataclass(slots=True)
class Resources:
    """What a node's cgroup used during a cycle. A limit is None where there is none."""

    node: str
    cpu_cores: float | None
    cpu_limit_cores: float | None
    throttled_s: float | None
    memory_bytes: int | None
    memory_limit_bytes: int | None
    oom_kills: int | None


@dataclass(frozen=True, kw_only=True)
class Cycle:
    index: int
    kind: vocabulary.CycleKind
    round: int | None
    world_size: int | None
    started_at: float
    total_s: float | None  # None only from a log that shows one moment of the cycle
    lost_s: float
    ended_by: vocabulary.CycleEnd | None
    phases_s: dict[vocabulary.PhaseName, float | None]
    initialization_s: dict[str, float | None] | None
    slowest_rank: int | None
    spans_s: dict[str, float]
    waited_for: WaitedFor | None
    cause: Cause | None
    victims: list[int]
    force_killed: list[int]
    resources: list[Resources] = field(default_factory=list)
    recovery: vocabulary.Recovery | None = None
    resumed_from: int | None = None
    initialization_places: list[Place] = field(default_factory=list)
    last_to_exit: LastToExit | None = None
    total_is_lower_bound: bool = False  # its source does not time both of its ends
    of_restarting: bool = False  # it ended a restart whose ranks did not find each other again

    @property
    def length_s(self) -> float:
        """How much of the timeline it covers."""
        return self.total_s or 0.0

    @property
    def launcher_s(self) -> dict[str, float]:
        """What of the phase `other` was the launcher's own start."""
        return {name: s for name, s in self.spans_s.items() if name in vocabulary.LAUNCHER_SPANS}


@dataclass(frozen=True, kw_only=True)
class Goodput:
    ratio: float
    redone_steps: int | None  # None where saves may have gone unseen
    estimated: bool
    seconds: dict[vocabulary.Share, float]
    redone_steps_at_most: int = 0
    maybe_redone_s: float = 0.0  # of the productive time
    guessed_s: float = 0.0  # that is productive or side work only by its looks


@dataclass(frozen=True, kw_only=True)
class Slowdown:
    kind: vocabulary.SlowdownKind
    reason: str | None = None
    ranks: list[int] = field(default_factory=list)
    node: str | None = None
    certain: bool = False
    count: int | None = 1
    seconds: float = 0.0
    where: str | None = None
    origin: vocabulary.SlowdownOrigin | None = None
    step_share: float | None = None
    started_at: float | None = None
    at_most: bool = False


@dataclass(frozen=True, kw_only=True)
class Advice:
    id: str
    saves_s: float | None
    text: str


@dataclass(frozen=True, kw_only=True)
class CapturedRank:
    rank: int
    status: vocabulary.CaptureState
    path: str | None
    error: str | None
    warning: str | None = None


@dataclass(frozen=True, kw_only=True)
class Capture:
    id: str
    kind: vocabulary.CaptureKind
    status: vocabulary.CaptureState
    ranks: list[CapturedRank]


@dataclass(frozen=True, kw_only=True)
class Report:
    """What happened to one job, and what it cost."""

    schema: str = SCHEMA
    job: Job
    nodes: list[Node]
    cycles: list[Cycle]
    goodput: Goodput | None
    advice: list[Advice] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    captures: list[Capture] = field(default_factory=list)
    slowdowns: list[Slowdown] = field(default_factory=list)

    @property
    def parked_s(self) -> float:
        return self.goodput.seconds["parked"] if self.goodput else 0.0

    @property
    def unparked_s(self) -> float:
        """The time of which goodput and the time lost are shares."""
        return self.job.wall_s - self.parked_s

    def to_dict(self) -> dict[str, Any]:
        """The report as `ft-profile report --format json` prints it."""
        as_dict: dict[str, Any] = msgspec.to_builtins(self)
        return as_dict

    def __repr__(self) -> str:
        from ft_profiling.render.html.lead import in_a_console

        return in_a_console(self)

    def _repr_html_(self) -> str:
        """What a notebook's cell shows."""
        from ft_profiling.render.html.lead import in_a_notebook

        return in_a_notebook(self)
