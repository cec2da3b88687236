"""A job as a fold over its rounds: those that are summed up, and the histories of the rest.

A round is settled once no sound record can change it. The state notes what its settled rounds
rest on, so that one which a late record has overturned is known not to hold.
"""

import hashlib
import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile

from ft_profiling.analysis.describe import describe_cycle
from ft_profiling.analysis.time.cycles import Downtime, JobTimeline, build_timeline
from ft_profiling.analysis.time.replicas import training_in_relay
from ft_profiling.analysis.time.rounds import PassedStall, Round, passed_stalls, sum_up
from ft_profiling.analysis.time.training import Training, training_of
from ft_profiling.analysis.timeline.jobs import JobHistory
from ft_profiling.analysis.timeline.parts import WHOLE_AFTER_S, between, cuts_in, part_of
from ft_profiling.analysis.timeline.progress import lead_attempt
from ft_profiling.analysis.timeline.transitions import are_in_order


@dataclass(frozen=True)
class TrainingSoFar:
    until: float = -math.inf
    training: Training | None = None
    stalls: list[PassedStall] = field(default_factory=list)


@dataclass(frozen=True)
class FoldState:
    rounds: list[Round] = field(default_factory=list)
    running: frozenset[str] = frozenset()  # the sources of the nodes in the last of them
    begun: TrainingSoFar = field(default_factory=TrainingSoFar)  # the next one's settled parts
    settled_at: float | None = None
    gone: frozenset[str] = frozenset()  # the sources of the nodes that had ended or fallen silent
    premises: tuple[bytes, bytes] = (b"", b"")  # digests: of the nodes, and of the next cycle


def fold_part(so_far: TrainingSoFar, downtime: Downtime, cut: float, end: float) -> TrainingSoFar:
    """Add the training after a downtime up to `cut`, which for the last part is infinite."""
    transition, following = downtime.transition, downtime.following
    part = part_of(transition.running, so_far.until, cut)
    training = training_of(part, min(cut, end))
    if so_far.training and training:
        training = so_far.training.then(training)
    hung = cut == math.inf and following and following.cause and following.cause.type == "hang"
    begun = {attempt.node for attempt in transition.begun}
    stalls = passed_stalls([attempt for attempt in part if attempt.node in begun], bool(hung))
    return TrainingSoFar(cut, training, so_far.stalls + stalls)


@dataclass(eq=False)
class JobFold(JobHistory):
    """Its nodes need hold only the attempts that `state` does not sum up."""

    state: FoldState = field(default_factory=FoldState)

    def __post_init__(self) -> None:
        self._rounds = list(self.state.rounds)
        self._last_cut = -math.inf

    @cached_property
    def stepped(self) -> bool:
        return any(launch.stepped for launch in self.launches)

    @cached_property
    def timeline(self) -> JobTimeline:
        """Of the open rounds."""
        since = self.state.rounds[-1].end if self.state.rounds else 0.0
        return build_timeline(self.launches, self.stepped, self.state.running, since)

    def rounds(self, open_ones: int | None = None) -> list[Round]:
        """The settled ones, and so many of the others."""
        downtimes, settled = self.timeline.downtimes[:open_ones], len(self.state.rounds)
        with_spans, unobserved = [node for node in self.nodes if node.spans], self.unobserved
        for index in range(len(self._rounds) - settled, len(downtimes)):
            downtime = downtimes[index]
            cycle = describe_cycle(downtime, settled + index, with_spans, unobserved)
            if same_run := index > 0 and _has_the_same_lead(downtimes[index - 1], downtime):
                so_far = TrainingSoFar(stalls=passed_stalls(downtime.transition.begun, False))
            else:
                last = downtime
                while last.following and _has_the_same_lead(last, last.following):
                    last = last.following
                so_far = self._training(index, last.until)
            self._rounds.append(sum_up(downtime, cycle, so_far.training, same_run, so_far.stalls))
        return self._rounds[: settled + len(downtimes)]

    def _training(self, index: int, end: float) -> TrainingSoFar:
        downtime = self.timeline.downtimes[index]
        if relay := downtime.transition.relay:
            stalls = passed_stalls(downtime.transition.begun, ended_in_a_hang=True)
            return TrainingSoFar(math.inf, training_in_relay(relay, end), stalls)
        parts = self._parts(index, math.inf)
        self._last_cut = parts.until
        return fold_part(parts, downtime, math.inf, end)

    def _parts(self, index: int, horizon: float) -> TrainingSoFar:
        """All parts of an open round's training that are whole by `horizon`, but never its last."""
        downtime = self.timeline.downtimes[index]
        # Attempts that go on from the round before have lost what lay before its last cut.
        went_on = len(downtime.transition.running) > len(downtime.transition.begun)
        since = self._last_cut if went_on else -math.inf
        so_far = TrainingSoFar(since) if index else self.state.begun
        for cut in cuts_in(downtime.transition.running, so_far.until):
            if cut + WHOLE_AFTER_S <= horizon:
                so_far = fold_part(so_far, downtime, cut, cut)
        return so_far

    def settled(self, horizon: float) -> FoldState:
        """The state with all that is settled, given that every record up to `horizon` is here."""
        final = takewhile(lambda d: self._is_final(d, horizon), self.timeline.downtimes)
        clean = [index for index, downtime in enumerate(final) if _can_resume_at(downtime)]
        if not clean:
            return self.state
        downtime, begun = self.timeline.downtimes[clean[-1]], self._parts(clean[-1], horizon)
        if clean[-1] == 0 and begun.until == self.state.begun.until:
            return self.state
        state = FoldState(
            self.rounds(clean[-1]),
            frozenset(attempt.node.source for attempt in downtime.transition.ended),
            begun,
            downtime.end,
            frozenset(node.source for node in self.nodes if not node.alive),
        )
        premises = self._node_premises(state), self._cycle_premises(state, downtime)
        return replace(state, premises=premises)

    def holds(self) -> bool:
        """Whether the settled rounds are as a reading of all the records would make them."""
        state = self.state
        if state.settled_at is None:
            return True
        if self._node_premises(state) != state.premises[0] or not self.timeline.downtimes:
            return False
        if any(cycle < node.folded for node in self.nodes for cycle in node.resources):
            return False
        downtime, cut = self.timeline.downtimes[0], state.begun.until
        late = (between(a, -math.inf, cut) for a in downtime.transition.running if cut > -math.inf)
        if any(a.saves or a.side_work or a.collections or a.splits or a.stalls for a in late):
            return False
        return self._cycle_premises(state, downtime) == state.premises[1]

    def _is_final(self, downtime: Downtime, horizon: float) -> bool:
        """A node that fell out of a round and lives on may yet show why."""
        transition, following = downtime.transition, downtime.following
        launch, earlier = self.launches[downtime.launch], self.launches[: downtime.launch]
        if launch.of_replicas:
            return False  # its cycles overlap, and its training is pieced together from all groups
        if any(a.node.alive and not a.replaced for a in transition.ended):
            return False
        if any(node.alive for node in (earlier[-1].nodes if earlier else ())):
            return False
        if launch.stepped != self.stepped and launch is self.launches[-1]:
            return False
        if not (transition.restarted and are_in_order(launch.nodes)):
            return False
        replaced = following and following.transition.restarted and following.start <= horizon
        return bool(replaced) or (downtime.ended_by == "step" and downtime.end <= horizon)

    def _node_premises(self, state: FoldState) -> bytes:
        at = state.settled_at or 0.0
        nodes = [
            (
                (
                    index,
                    launch.of_replicas,
                    node.source,
                    node.id,
                    node.started_at,
                    node.clock_error,
                ),
                node.source in state.gone and (node.alive, node.until, node.records),
                sum((event.at or at) <= at for event in node.machine_events),
            )
            for index, launch in enumerate(self.launches)
            for node in launch.nodes
            if node.started_at <= at
        ]
        return _digest(self.stepped, nodes)

    def _cycle_premises(self, state: FoldState, downtime: Downtime) -> bytes:
        transition, cause = downtime.transition, downtime.cause
        lead = lead_attempt(transition.running) if state.begun.training else None
        steps = lead.steps if lead else None
        return _digest(
            (downtime.start, cause and (cause.type, cause.rank), downtime.launch),
            [
                [(a.node.source, a.ordinal) for a in own]
                for own in (transition.ended, transition.running)
            ],
            lead and steps and (lead.node.source, steps.rank, steps.source, steps.times[0]),
            [are_in_order(launch.nodes) for launch in self.launches[: downtime.launch + 1][-2:]],
        )


def _digest(*facts: object) -> bytes:
    return hashlib.blake2b(ascii(facts).encode(), digest_size=16).digest()


def _has_the_same_lead(earlier: Downtime, later: Downtime) -> bool:
    if later.transition.size:
        return later.transition.replica
    lead = lead_attempt(earlier.transition.running)
    return lead is not None and lead is lead_attempt(later.transition.running)


def _can_resume_at(downtime: Downtime) -> bool:
    """Under the static back end, an attempt can outlast the restarts of other nodes."""
    ended, begun = downtime.transition.ended, downtime.transition.begun
    whole = len(downtime.transition.running) == len(begun) and (ended or downtime.kind == "startup")
    return bool(whole and begun) and all(attempt.started for attempt in (*ended, *begun))
