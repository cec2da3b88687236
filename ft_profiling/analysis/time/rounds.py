"""A round, summed up: a cycle and the training that followed it.

The report is made from these alone. None holds an attempt, so a job's journals need never be in
memory together.
"""

import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple

from ft_profiling.analysis.blame.diagnosis import Diagnosis
from ft_profiling.analysis.blame.evidence import on_stale_keys, went_on_unrecorded
from ft_profiling.analysis.blame.hang_detection import open_stall, open_stalls
from ft_profiling.analysis.blame.stall_suspects import suspects_among
from ft_profiling.analysis.thresholds import LONGEST_INITIALIZATION_S
from ft_profiling.analysis.time.checkpoints import last_save_without_steps
from ft_profiling.analysis.time.cycles import Downtime
from ft_profiling.analysis.time.training import Training
from ft_profiling.analysis.timeline.phases import Phase
from ft_profiling.analysis.timeline.progress import lead_attempt
from ft_profiling.analysis.timeline.transitions import Transition, world_size
from ft_profiling.model.history import Attempt, Stall
from ft_profiling.model.report import Cause, Checkpoint, Cycle, Place, Resources
from ft_profiling.worker.saved_files import DAMAGED, key_of

_LONG_TO_JOIN_S = 10.0
_resource_fields = attrgetter(*Resources.__dataclass_fields__)


class PassedStall(NamedTuple):
    since: float
    phase: str | None
    behind: list[int]


class Rendezvous(NamedTuple):
    nodes: int
    seconds: float  # from the first arrival
    arrivals_s: float  # from that until the last


class Teardown(NamedTuple):
    """How the attempts before a cycle ended."""

    world_size: int | None
    step: int | None  # the last of the rank at fault; the others get a step further, or not
    host: str | None  # of the node at fault, which in another launch may be on another
    on_stale_keys: bool
    hung_in_rejoining: bool  # as stale keys can bring about too
    noticed_after_s: float  # from the first death
    noticed: bool
    was_stopped: bool  # a rank's process, so that it could run no handler
    on_nccl: bool


@dataclass(frozen=True, eq=False)
class Round:
    cycle: Cycle  # without its resources, and with only its own time as lost
    start: float
    end: float
    until: float  # the next one's start, or the job's end
    phases: list[Phase]
    parked_s: float  # of its rescheduling
    details: dict[str, Place]  # of its initialization, what an advice could spare
    diagnosis: Diagnosis | None
    teardown: Teardown
    restarted: bool
    began: bool  # a node set about starting workers
    started: bool  # and did
    rendezvous: Rendezvous | None
    world_size: int | None  # of the training
    absent: list[tuple[float, int]]  # replicas' ranks that it lacks: until when, and how many
    training: Training | None
    same_run: bool  # the round before has the training, since only other nodes restarted
    may_have_trained: bool  # although no step shows it
    stepless_save: Checkpoint | None  # the last, where no step was seen
    loaded: str | None  # the path of weights
    before_loaded: str | None
    load_failed: bool
    resumed: bool  # it loaded an optimizer's state too
    stalls: list[PassedStall]
    missing_events: set[str]
    nodes_seen: tuple[int, int] | None  # how many of how many, if not all
    slow_nodes: list[str]  # they missed the rendezvous while still alive
    unrecorded: list[tuple[str, str]]  # sources and names of nodes that went on without records
    most_throttled: Resources | None
    packed_resources: bytes  # the one thing that is kept of each node, and mostly not asked for

    @property
    def cause(self) -> Cause | None:
        return self.cycle.cause

    @property
    def failed(self) -> bool:
        return self.cause is not None and self.cause.is_failure

    @property
    def is_a_restart(self) -> bool:
        return self.cycle.kind == "restart" and not self.only_hangs

    @property
    def only_hangs(self) -> bool:
        """Whether it is a pause to which no launcher has reacted, and which may yet pass."""
        return self.diagnosis is not None and self.diagnosis.unnoticed and not self.restarted

    @property
    def of_restarting(self) -> bool:
        hung = self.teardown.hung_in_rejoining and not self.only_hangs
        return self.teardown.on_stale_keys or hung

    @property
    def of_a_replica(self) -> bool:
        """Whether the others trained on during its cycle."""
        return self.cycle.recovery == "replica"

    @property
    def trains_from(self) -> float:
        return self.start if self.of_a_replica else self.end

    @property
    def rescheduling_s(self) -> float:
        """Of the whole job."""
        waits = (end - start for name, start, end in self.phases if name == "rescheduling")
        return 0.0 if self.of_a_replica else sum(waits)

    @property
    def resources(self) -> list[Resources]:
        return [Resources(*row) for row in json.loads(zlib.decompress(self.packed_resources))]


def sum_up(
    downtime: Downtime,
    cycle: Cycle,
    training: Training | None,
    same_run: bool,
    stalls: list[PassedStall],
) -> Round:
    transition, used = downtime.transition, cycle.resources
    load = next((a.loaded for a in transition.begun if a.loaded and a.loaded.path), None)
    return Round(
        cycle=replace(cycle, resources=[]),
        start=downtime.start,
        end=downtime.end,
        until=downtime.until,
        phases=downtime.phases,
        parked_s=downtime.parked_s,
        details=downtime.critical_path.details if downtime.critical_path else {},
        diagnosis=downtime.diagnosis,
        teardown=_teardown(downtime),
        restarted=transition.restarted,
        began=bool(transition.begun),
        started=any(attempt.started for attempt in transition.begun),
        rendezvous=_rendezvous(downtime),
        world_size=transition.size or world_size(transition.running),
        absent=[(downtime.end if transition.replica else at, n) for at, n in transition.absent],
        training=training,
        same_run=same_run,
        may_have_trained=_may_have_trained(downtime),
        stepless_save=None if training else last_save_without_steps(transition.begun),
        loaded=load.path if load else None,
        before_loaded=load.predecessor if load else None,
        resumed=load is not None and load.with_optimizer,
        load_failed=load is not None and key_of(DAMAGED, load.path or "") in load.keys,
        stalls=stalls,
        missing_events=downtime.missing,
        nodes_seen=_nodes_seen(transition),
        slow_nodes=_slow_nodes(transition),
        unrecorded=[(a.node.source, a.node.id) for a in went_on_unrecorded(transition)],
        most_throttled=max(used, key=lambda node: node.throttled_s or 0, default=None),
        packed_resources=zlib.compress(json.dumps(list(map(_resource_fields, used))).encode(), 1),
    )


def _teardown(downtime: Downtime) -> Teardown:
    ended, cause = downtime.transition.ended, downtime.cause or Cause(type="unknown")
    own = [attempt for attempt in ended if attempt.node.id == cause.node]
    step = downtime.diagnosis.step if downtime.diagnosis else None
    lead = lead_attempt(own) or lead_attempt(ended)
    if cause.type == "node_lost":  # its last steps may have gone unrecorded
        lead = lead_attempt([attempt for attempt in ended if attempt not in own]) or lead
    failures = [failure for attempt in ended for failure in attempt.failures]
    deaths = [failure.died_at for failure in failures if failure.died_at and not failure.only_left]
    noticed = [start for name, start, _ in downtime.phases if name == "termination"]
    states = [state for _, stall in open_stalls(ended) for state in stall.ranks]
    groups = {name for state in states if state.comms for name in state.comms.groups}
    aborted = any(f.signal == "SIGABRT" or "NCCL" in (f.message or "") for f in failures)
    after_a_restart = lead is None and any(
        attempt.ordinal and attempt.node.settings.get("shares_store") is not False
        for attempt in ended
    )
    return Teardown(
        world_size=downtime.transition.size or world_size(ended),
        step=lead.steps.numbers[-1] if step is None and lead and lead.steps else step,
        host=own[0].node.host if own else None,
        on_stale_keys=after_a_restart and on_stale_keys(f"{cause.message}{cause.traceback}"),
        hung_in_rejoining=after_a_restart and _waited_for_all(cause, ended),
        noticed_after_s=noticed[0] - min(deaths) if deaths and noticed else 0.0,
        noticed=any(attempt.stops for attempt in ended),
        was_stopped=any(state.absence == "stopped" for state in states),
        on_nccl=aborted or any(name.startswith("nccl") for name in groups),
    )


def _waited_for_all(cause: Cause, attempts: Sequence[Attempt]) -> bool:
    """Someone may have ended it before we would call it a hang."""
    if cause.type != "interrupted":
        return cause.type == "hang" and not cause.ranks
    waits = [
        init.times[-1] - init.times[-2] if init.names[-1:] == ("process_group",) else 0.0
        for attempt in attempts
        for init in attempt.unfinished
    ]
    return min(waits, default=0.0) > _LONG_TO_JOIN_S


def _rendezvous(downtime: Downtime) -> Rendezvous | None:
    met = [a for a in downtime.transition.begun if a.rendezvous_started and a.rendezvous_completed]
    if not met:
        return None
    arrivals = [attempt.rendezvous_started or 0.0 for attempt in met]
    took = (met[0].rendezvous_completed or 0.0) - min(arrivals)
    spread = max(arrivals) - max(min(arrivals), downtime.start)
    return Rendezvous(met[0].node_count or len(met), took, spread)


def _may_have_trained(downtime: Downtime) -> bool:
    """False if the probe watched the workers, and saw no save."""
    started = [attempt for attempt in downtime.transition.begun if attempt.started]
    watched = [init for attempt in started for init in attempt.unfinished]
    long = downtime.until - downtime.end > LONGEST_INITIALIZATION_S
    uses_torch = any("import_torch" in init.names for init in watched)
    worked = any(attempt.saves or attempt.finished_at for attempt in started)
    blind = any("steps" in attempt.node.unobserved for attempt in downtime.transition.ended)
    return worked or blind or bool(started and not watched) or (long and not uses_torch)


def _nodes_seen(transition: Transition) -> tuple[int, int] | None:
    seen = [attempt for attempt in transition.running if attempt.node.name]
    expected = seen[0].node_count or 0 if seen else 0
    return (len(seen), expected) if len(seen) < expected else None


def _slow_nodes(transition: Transition) -> list[str]:
    if not transition.restarted or transition.round is None:
        return []
    met_at, met = transition.begun[0].begun_at, {attempt.node for attempt in transition.begun}
    absent = (a for a in transition.ended if a.node not in met and a.node.until > met_at)
    return sorted(attempt.node.id for attempt in absent if not _came_by(attempt, met_at))


def _came_by(attempt: Attempt, met_at: float) -> bool:
    """Whether its node came to the next rendezvous of a launcher that picks among those who do."""
    came_at = attempt.following.rendezvous_started if attempt.following else None
    return attempt.node.launcher.keeps_spares and came_at is not None and came_at < met_at


def passed_stalls(attempts: Sequence[Attempt], ended_in_a_hang: bool) -> list[PassedStall]:
    """Those that were logged, but for the one that became the next cycle's cause."""
    logged = (
        stall
        for attempt in attempts
        for stall in attempt.stalls
        if stall.reported and not (ended_in_a_hang and stall is open_stall(attempt))
    )
    groups: list[list[Stall]] = []
    for stall in sorted(logged, key=lambda stall: stall.since):
        if groups and stall.since < groups[-1][0].seen_at:
            groups[-1].append(stall)
        else:
            groups.append([stall])
    return [_as_passed(simultaneous) for simultaneous in groups]


def _as_passed(stalls: list[Stall]) -> PassedStall:
    suspects = suspects_among([state for stall in stalls for state in stall.ranks], None)
    return PassedStall(stalls[0].since, suspects.phase, [state.rank for state in suspects.states])
