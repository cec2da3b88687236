"""The part of a log from one start of the workers to the next, and what it says of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from ft_profiling.model.history import RankState
from ft_profiling.model.vocabulary import Reason
from ft_profiling.sources.logs.held_errors import JUST_BEFORE
from ft_profiling.sources.logs.training import LoggedTraining
from ft_profiling.sources.logs.worker_errors import LoggedError

UNTIMED = math.inf  # a line without a time, until the time of a later one stands in for it
AT_THE_END = 30  # lines of other output
MOST_RANKS = 1 << 17
MOST_WORKERS = 1024  # of a node


@dataclass(slots=True)
class WorkerExit:
    """A launcher's word that a worker has died. A negative code is a signal."""

    exit_code: int | None
    local_rank: int | None = None
    rank: int | None = None
    error: LoggedError | None = None  # from its error file
    guessed: bool = False  # that an error is this worker's
    errors_before: int | None = None  # of its log, where the launcher tells of a death at once
    pid: int | None = None


@dataclass(slots=True)
class Cancel:
    """Something outside the job stopped it."""

    at: float
    errors_before: int
    text: str | None = None
    signal: str | None = None
    reason: Reason | None = None


@dataclass(slots=True)
class SlurmFacts:
    job: str | None = None
    step: int | None = None
    job_ended: bool = False
    step_ended: bool = False  # because a task failed, so that the others' ends are effects
    hosts: dict[int, str] = field(default_factory=dict)  # by task
    exits: dict[int, WorkerExit] = field(default_factory=dict)  # likewise
    out_of_memory: str | None = None
    failed_node: str | None = None


@dataclass(slots=True)
class OpenStall:
    seconds: float
    rank: int | None


@dataclass(eq=False)
class Run:
    file: str
    first: float | None = None  # the earliest time in it
    last: float | None = None
    opened_at: float | None = None  # when a launcher said that it was starting
    opened_under: str | None = None  # the label of that line
    over: bool = False
    launchers_left: int = 0  # of the nodes that are yet to say how they ended
    end_seen: bool = False  # a line that ended it has a time
    dated: bool = False  # any line has
    others_then: int = 0  # the file's count of other lines, when it was opened or over
    has_agents: bool = False  # torchelastic's, which tell their own story
    errors: list[LoggedError] = field(default_factory=list)  # that no agent has claimed
    exits: list[WorkerExit] = field(default_factory=list)
    noticed_at: float | None = None
    cancel: Cancel | None = None
    finished: int = 0  # workers that ended well
    succeeded: bool = False
    seems: Literal["finished", "cut"] | None = None  # by its last lines, if nothing else ended it
    restarted: bool = False  # the log says that another run follows from it
    world_size: int | None = None
    hosts: dict[int, str] = field(default_factory=dict)  # by rank
    host_of_label: dict[str, str] = field(default_factory=dict)
    named_hosts: set[str] = field(default_factory=set)
    past_startup: set[str] = field(default_factory=set)  # hosts, by ft_profiling's own lines
    own_restart: str | None = None  # the number of that which followed it, in those lines
    collectives: dict[int, RankState] = field(default_factory=dict)  # by rank
    stall: OpenStall | None = None
    wall_s: float | None = None  # as ft_profiling's own summary gives it
    slurm: SlurmFacts = field(default_factory=SlurmFacts)
    worker: int | None = None  # whose output alone the file holds, by its path
    attempt: tuple[str, int] | None = None  # the folder of torchrun's --log-dir, and the number
    workers: list[int] = field(default_factory=list)  # those of all the files that it joins
    number: int = 0  # in its file
    alone: bool = True  # likewise
    written_at: float = 0.0
    notes: dict[str, str] = field(default_factory=dict)  # warnings, the last of each kind
    trainings: list[LoggedTraining] = field(default_factory=list)
    at_work: bool = False  # it counts something, if not training steps
    outlived: int = 0  # how many errors its file had shown before training went on
    broken_link: str | None = None  # NCCL's words on it, if no step has followed them
    beside: list["Run"] = field(default_factory=list)  # its end, as the job's stderr tells it
    doubt: str | None = None  # why its errors may be another run's

    @property
    def all_ended(self) -> bool:
        return self.over and not self.launchers_left

    @property
    def reports_a_death(self) -> bool:
        return bool(self.exits or self.slurm.exits)

    @property
    def ended(self) -> bool:
        """Whether anything but the workers says how it ended."""
        by_slurm = self.slurm.out_of_memory or self.slurm.failed_node
        return bool(self.reports_a_death or self.cancel or self.succeeded or by_slurm)

    @property
    def eventful(self) -> bool:
        opened = self.opened_at is not None or self.at_work or self.seems == "finished"
        return self.ended or opened or bool(self.fatal_errors or self.sure_trainings)

    @property
    def has_stepped(self) -> bool:
        return any(it.steps and it.is_sure for it in self.trainings[-3:])

    @property
    def sure_trainings(self) -> list[LoggedTraining]:
        return [training for training in self.trainings if training.is_sure]

    @property
    def is_a_workers(self) -> bool:
        """Whether its file may hold the output of only some of a job's workers."""
        if self.has_agents or self.ended or not self.alone:
            return False
        return self.worker is not None or (self.opened_at is None and bool(self.failed_ranks))

    @property
    def failed_ranks(self) -> set[int]:
        return {error.rank for error in self.errors if error.rank is not None and error.uncaught}

    @property
    def fatal_errors(self) -> list[LoggedError]:
        """Those that may have ended it. Without a dead worker, that takes more than an error."""
        errors = [error for error in self.errors if error.index > self.outlived]
        # A rank's steps reach the log only as it ends, which may be after its peer's error.
        if (errors or self.reports_a_death) and all(error.blames_a_peer for error in errors):
            errors = self.errors
        if self.reports_a_death:
            return errors
        errors = [error for error in errors if not error.echoes_a_signal]
        if any(training.finished for training in self.sure_trainings[-1:]):
            errors = [error for error in errors if error.uncaught]
        if cancel := self.cancel:
            before = (e for e in errors if e.uncaught and e.index <= cancel.errors_before)
            # Ranks that lived to see the signal did not fail before they had their numbers.
            ran = any(e.rank is not None and e.echoes_a_signal for e in self.errors)
            recent = -1 if ran else JUST_BEFORE
            return [e for e in before if e.rank is not None or e.followed_by <= recent]
        last = (e for e in errors if e.type != "exit" and e.followed_by <= AT_THE_END)
        return sorted({*last, *(e for e in errors if e.uncaught)}, key=lambda error: error.index)

    def saw(self, at: float) -> None:
        if at != UNTIMED:
            self.first = at if self.first is None else min(self.first, at)
            self.last = at if self.last is None else max(self.last, at)
            for training in self.trainings[-1:]:
                training.followed_at(at)


def merged(runs: Sequence[Run]) -> Run:
    """Return what the runs of one launch say together. The one that tells its end leads."""
    lead = max(reversed(runs), key=lambda run: (run.cancel is not None, run.ended))
    whole = replace(lead, errors=[], hosts={}, collectives={}, notes={}, named_hosts=set())
    if len(runs) > 1:  # each file counts its own errors
        whole.outlived = 0
        runs = [
            replace(
                run, errors=[e for e in run.errors if e.index > run.outlived or e.rank is not None]
            )
            for run in runs
        ]
    for run in runs:
        whole.errors += run.errors
        whole.broken_link = whole.broken_link or run.broken_link
        whole.doubt = whole.doubt or run.doubt
        whole.hosts.update(run.hosts)
        whole.collectives.update(run.collectives)
        whole.notes.update(run.notes)
        whole.named_hosts |= run.named_hosts
        whole.workers += [] if run.worker is None else [run.worker]
        whole.world_size = whole.world_size or run.world_size
        whole.opened_at = run.opened_at if whole.opened_at is None else whole.opened_at
    return whole
