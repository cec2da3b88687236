"""What each node lived through: the facts that readers produce and the analysis consumes.

Times are Unix seconds on the node's own clock. None means not observed. A large job has
hundreds of thousands of attempts, so what every attempt has is a Struct, which is smaller than a
dataclass and quicker to make.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import Struct

from ft_profiling.model.collectives import CommState
from ft_profiling.model.launchers import Launcher, launcher_of
from ft_profiling.model.machine import MachineEvent, MemoryUse, SchedulerVerdict
from ft_profiling.model.places import Visit
from ft_profiling.model.report import Checkpoint, LastToExit, Resources
from ft_profiling.model.splits import Numbers, SplitWindow, Times
from ft_profiling.model.vocabulary import (
    Absence,
    BlindSpot,
    Category,
    CauseType,
    EvidenceSource,
    Outcome,
    Reason,
)


class Stop(Struct, gc=False):
    """An agent's stopping of its workers, from FAILURE_DETECTED to WORKER_TERMINATED."""

    detected: float | None
    terminated: float | None = None
    nodes_waiting: bool = False


@dataclass(frozen=True, slots=True)
class Observation:
    """Something that helps to explain a failure but is not one, such as a counter that rose."""

    text: str
    category: Category | None = None  # what it proves the failure to be, whatever its message says
    source: EvidenceSource = "log"


@dataclass(slots=True)
class Failure:
    """Something that went wrong on a node."""

    type: CauseType
    at: float
    timed: bool = True  # false when `at` is only the moment at which it was noticed
    rank: int | None = None
    exit_code: int | None = None
    signal: str | None = None
    message: str | None = None
    traceback: str | None = None
    died_at: float | None = None
    observations: tuple[Observation, ...] = ()
    only_left: bool = False  # it ended, or began to, with no sign of an error
    died_slowly: bool = False  # it was still dying when the agent came to stop it
    local_rank: int | None = None
    order: int = 0  # among failures with the same `at`, where the source shows their order
    doubt: str | None = None  # why it cannot be a certain cause, as the end of a warning
    waited_s: float | None = None  # how long it says that it waited for its peers
    reason: Reason | None = None  # the scheduler's
    scheduler: EvidenceSource | None = None  # which gave that reason
    step: int | None = None  # the last that its rank completed
    pid: int | None = None

    @property
    def began(self) -> float:
        return self.at - (self.waited_s or 0.0)

    @property
    def proven_category(self) -> Category | None:
        return next((seen.category for seen in self.observations if seen.category), None)


class LongSteps(NamedTuple):
    """Of the steps between two that are listed, those that were longer than the others."""

    busy_s: float  # for which the least busy rank computed in them
    waits: int  # how many were far longer because a rank waited
    waited_s: float  # and by how much


class Steps(Struct, gc=False):
    """When the node's lowest rank that reports steps completed them. Not every step is listed."""

    rank: int | None
    source: str
    numbered: bool
    numbers: Numbers
    times: Times
    on_accelerator: bool = False  # the times are the host's, which may run ahead of it
    long: dict[int, LongSteps] | None = None  # by the later step, where that was measured
    resumed_at: int | None = None  # the steps before the first, by the optimizer's own count
    skipped: int = 0  # so many of the latest, by a gradient scaler


class Save(Struct, gc=False):
    """The time for which a save held up a node's ranks, and the checkpoint that it made."""

    start: float
    end: float
    by_lead: bool  # made by the rank whose steps this node records
    completed: bool
    step: int | None = None  # that the checkpoint holds, as this node numbers its steps
    keys: tuple[str, ...] = ()  # digests that identify its files
    size: int = 0  # of the largest of them
    for_torch: bool = False  # it cannot be loaded without a record of that
    since: float | None = None  # if it stands for many, which lay anywhere from here to its end
    path: str | None = None  # of the checkpoint, or of the file that a cut save left damaged
    with_optimizer: bool = False  # it was seen to hold both weights and an optimizer's state
    gone: tuple[str, ...] = ()  # paths of this or earlier saves, at which nothing was left
    guessed: bool = False  # to be a checkpoint: it may be only a part of one, or one of several
    spare: str | None = None  # the path of another whole copy
    ranks: tuple[int, ...] = ()  # that wrote it, if it is not by the lead
    diverged: bool = False  # its weights were seen to be NaN
    vacated: tuple[str, ...] = ()  # paths of earlier saves, which were since renamed or deleted
    parts: tuple[str, ...] = ()  # the paths of a few files, if it goes by their folder
    weights: str | None = None  # the path of weights that were saved alone, without NaN
    networks: int = 1  # of different shapes, that it holds


@dataclass(slots=True)
class Load:
    """What a node's ranks loaded on the way to their first steps."""

    keys: tuple[str, ...]
    and_more: bool  # than the keys identify
    path: str | None = None  # of weights, or of a file that could not be read
    predecessor: str | None = None  # of that file, going by their names
    with_optimizer: bool = False  # weights and an optimizer's state, as in a resume


@dataclass(slots=True)
class RankActivity:
    """A stretch that some ranks spent on side work, or on collecting garbage."""

    name: str
    start: float
    end: float
    ranks: tuple[int, ...]
    since: float | None = None  # as in a Save


class Initialization(Struct, gc=False):
    """One rank's way to its first step. `times` holds a start and an end for each name."""

    rank: int | None
    first_step: float | None
    names: tuple[str, ...]
    times: Times
    expected_to_step: bool = False  # it has none, but had in an earlier attempt
    settled: bool = True  # no slower rank of this node is still awaited
    path: Sequence[Visit] = ()  # its node's critical path, if that was sampled
    until: float = 0.0  # from when the times in that count


@dataclass(slots=True)
class RankState:
    """Where a rank stood during a stall."""

    rank: int
    last_step_at: float | None = None
    phase: str | None = None
    collectives: int | None = None  # how many it has entered in the default process group
    waiting: bool | None = None  # whether it is known to wait for its peers
    stack: str | None = None
    where: str | None = None  # the user's innermost frame, which a stack that was cut may lack
    call: str | None = None  # the function of torch.distributed that it is in
    waits_for: int | None = None  # the peer of a send or receive that only its stack shows
    comms: CommState | None = None
    absence: Absence | None = None
    error: str | None = None  # one that it is handling, or that it is leaving with
    since: float | None = None  # when it was first seen to stand there
    moving: bool = False  # it went on with its collectives, though without a step
    working: bool = False  # it uses its CPU, and its stack moves
    step: int | None = None
    placed: bool = True  # it ran on the node whose stall lists it
    dead_thread: str | None = None  # the error that last ended one of its threads


@dataclass(slots=True)
class Stall:
    """A stretch in which no step completed, and where each rank stood meanwhile."""

    since: float
    seen_at: float
    reported: bool  # it outlasted FT_PROFILING_HANG_S
    ranks: list[RankState]
    worked_until: float | None = None  # the ranks were at work up to then, with no step that we saw

    @property
    def middle(self) -> float:
        """A moment well inside the pause, since each node's steps end a little apart."""
        return (self.since + self.seen_at) / 2


@dataclass(slots=True)
class LauncherSpan:
    """A stretch of its own work that a launcher named and timed."""

    name: str
    start: float
    end: float | None = None
    id: Any = None


class _OfANode:
    """`node` is no field of the dataclass, so that a history can be stored as a tree."""

    if not TYPE_CHECKING:
        __slots__ = ("node",)
    node: NodeHistory


@dataclass(slots=True, eq=False)
class Attempt(_OfANode):
    """One node's stretch of training, with how it began and how it ended.

    As a rule it begins with a rendezvous and new workers. One that is `in_process` goes on in the
    workers of the attempt before it, from `start_completed`.
    """

    ordinal: int
    rendezvous_started: float | None = None
    rendezvous_completed: float | None = None
    start_started: float | None = None
    start_completed: float | None = None
    round: int | None = None
    world_size: int | None = None
    node_count: int | None = None
    group_rank: int | None = None
    steps: Steps | None = None
    saves: list[Save] = field(default_factory=list)
    saves_are_shown: bool = False  # its source would show any, so having none means none
    loaded: Load | None = None
    side_work: list[RankActivity] = field(default_factory=list)
    collections: tuple[RankActivity, ...] = ()
    splits: list[SplitWindow] = field(default_factory=list)
    slowest: Initialization | None = None
    unfinished: tuple[Initialization, ...] = ()
    stalls: tuple[Stall, ...] = ()
    finished_at: float | None = None
    first_to_leave: int | None = None  # of its ranks, if it finished
    first_left_at: float | None = None
    stops: tuple[Stop, ...] = ()
    failures: tuple[Failure, ...] = ()
    last_to_exit: LastToExit | None = None  # of its workers, if that took long
    force_killed: tuple[int, ...] = ()
    start_unseen: bool = False  # its workers ran, but the source does not show their start
    ranks: Collection[int] = ()  # those known to have run here, where no record lists them
    generation: int = 0  # how many attempts its workers had made before
    same_state: bool = False  # it trains on with the weights that the one before left
    # Of steps that were summed up and dropped: their longest pauses, as `longest_pauses` gives.
    forgotten_pauses: dict[str, tuple[float, float]] | None = None

    def copy(self, **changes: Any) -> Attempt:
        twin = replace(self, **changes)
        twin.node = self.node
        return twin

    @property
    def in_process(self) -> bool:
        return self.generation > 0

    @property
    def following(self) -> Attempt | None:
        attempts = self.node.attempts
        index = self.ordinal + 1 - attempts[0].ordinal
        return attempts[index] if index < len(attempts) else None

    @property
    def replaced(self) -> bool:
        """Whether its node went on to train again."""
        return (following := self.following) is not None and following.started

    @property
    def started(self) -> bool:
        unrecorded = self.start_completed is None and self.start_started is None
        return not unrecorded or self.steps is not None or self.start_unseen

    @property
    def running_since(self) -> float | None:
        """When its workers had been started or, if that went unseen, the earliest possible time."""
        if not self.start_unseen:
            return self.start_completed
        stops = self.node.attempts[self.ordinal - 1].stops if self.ordinal else ()
        return (stops[-1].terminated or stops[-1].detected) if stops else self.node.started_at

    @property
    def noticed(self) -> list[float]:
        """The times of its FAILURE_DETECTED events."""
        return [stop.detected for stop in self.stops if stop.detected is not None]

    @property
    def first_step(self) -> float | None:
        """The first step of the slowest rank that reports steps."""
        if self.slowest is not None:
            return self.slowest.first_step
        return self.steps.times[0] if self.steps else None

    @property
    def last_step(self) -> float | None:
        return self.steps.times[-1] if self.steps else None

    @property
    def begun_at(self) -> float:
        """The moment nearest to the start of its workers."""
        if (since := self.running_since) is not None:
            return since
        earlier = (self.start_started, self.rendezvous_completed, self.rendezvous_started)
        return next(
            at for at in (*earlier, self.first_step, self.node.started_at) if at is not None
        )


@dataclass(slots=True, eq=False)
class NodeHistory:
    """One agent's lifetime, or one participant's in a profiler that records for several."""

    id: str
    source: str  # the journal's id; histories with one source share a clock
    started_at: float
    last_seen: float
    host: str | None = None
    job_id: str | None = None  # only as the user gave it
    own_launch: str = ""
    agreed_launch: str | None = None
    scheduler_job: str | None = None
    requeues: int = 0  # of that job, before this launch
    continues: str | None = None  # the launch that its own took over from, if the source shows it
    settings: dict[str, Any] = field(default_factory=dict)
    attempts: list[Attempt] = field(default_factory=list)
    spans: list[LauncherSpan] = field(default_factory=list)
    resources: dict[int, Resources] = field(default_factory=dict)  # by this node's cycle
    ended_at: float | None = None
    outcome: Outcome | None = None
    alive: bool = False
    clock_offset: float = 0.0  # from the other nodes of its launch
    clock_error: float = 0.0
    warnings: list[str] = field(default_factory=list)
    source_kind: str = "journal"  # what warnings call the source
    # What the source cannot show, each with the warning that tells the user, if one is needed.
    unobserved: dict[BlindSpot, str | None] = field(default_factory=dict)
    job_name: str | None = None  # the scheduler's
    user: str | None = None
    array_task: str | None = None  # an array task's id, such as "4711_3"
    pod: str | None = None  # its own host name, which is also `host` if its node is not known
    # From a log: what the readers of sacct's and kubectl's output can know it by.
    numbers_in_names: Sequence[str] = ()
    labelled_pods: Sequence[str] = ()
    # From a log whose steps have no times, and so are in no attempt.
    untimed_step: int | None = None
    untimed_save: Checkpoint | None = None
    machine_events: tuple[MachineEvent, ...] = ()
    memory: MemoryUse | None = None  # at its last sign of life
    verdict: SchedulerVerdict | None = None  # on the end of its launch
    folder: str | None = None  # in which its journal was found
    presumed_s: float = 0.0  # for so long before `last_seen` it is only taken to be alive
    records: int = 0  # how many it was built from
    damaged_lines: str | None = None  # the warning about them
    # Once attempts are summed up, only the last of those stays in `attempts`, with these:
    folded: int = 0  # how many there were
    forgotten_step: tuple[int, float] | None = None  # the last, and its time
    forgotten_loads: tuple[str, ...] = ()  # the keys of what it loaded before its very first step
    forgotten_saves: tuple[str, ...] = ()  # the keys of the job's checkpoints

    def __post_init__(self) -> None:
        for attempt in self.attempts:
            attempt.node = self

    def copy(self, **changes: Any) -> NodeHistory:
        """A history whose own fields, attempts and steps can be changed without changing this."""
        attempts = [replace(attempt) for attempt in self.attempts]
        for attempt in attempts:
            if attempt.steps:
                attempt.steps = steps = copy(attempt.steps)
                steps.numbers, steps.times = steps.numbers[:], steps.times[:]
        return replace(self, **{"attempts": attempts, "warnings": [*self.warnings], **changes})

    @property
    def launcher(self) -> Launcher:
        return launcher_of(self.settings)

    @property
    def group_rank(self) -> int | None:
        ranks = (attempt.group_rank for attempt in reversed(self.attempts))
        return next((rank for rank in ranks if rank is not None), None)

    @property
    def latest_step(self) -> tuple[int, float] | None:
        steps = next((attempt.steps for attempt in reversed(self.attempts) if attempt.steps), None)
        return (steps.numbers[-1], steps.times[-1]) if steps else self.forgotten_step

    @property
    def launch(self) -> str:
        return self.agreed_launch or self.own_launch

    @property
    def name(self) -> str | None:
        """What a cause calls it. Ranks whose node is not known are on no node."""
        return None if "placement" in self.unobserved else self.id

    @property
    def static(self) -> bool:
        """Whether it uses the static rendezvous back end, under which a node restarts alone."""
        return self.settings.get("backend") == "static"

    @property
    def until(self) -> float:
        return self.last_seen if self.ended_at is None else self.ended_at

    @property
    def cycles_ended(self) -> int:
        """How many of its cycles are over. Cycle n ends at attempt n's first step or failure."""
        if self.ended_at is not None:
            return len(self.attempts) + 2
        if not self.attempts:
            return 0
        last = self.attempts[-1]
        stepped = last.slowest.settled if last.slowest else last.steps is not None
        return len(self.attempts) - (not (stepped or last.stops))

    def begin_attempt(self) -> Attempt:
        attempt = Attempt(self.attempts[-1].ordinal + 1 if self.attempts else 0)
        attempt.node = self
        self.attempts.append(attempt)
        return attempt

    def warn(self, text: str) -> None:
        if text not in self.warnings and len(self.warnings) < 100:
            self.warnings.append(text)
