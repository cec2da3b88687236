"""Matches attempts across nodes, to find which belong to the same restart."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

from ft_profiling.analysis import thresholds
from ft_profiling.analysis.signatures import blames_a_peer
from ft_profiling.model.history import Attempt, NodeHistory


@dataclass(eq=False)
class Transition:
    """The attempts that ended together, and those that took their place."""

    ended: list[Attempt] = field(default_factory=list)
    begun: list[Attempt] = field(default_factory=list)
    running: list[Attempt] = field(default_factory=list)  # `begun`, and any that went on
    restarted: bool = True  # if not, `begun` holds rendezvous that led to no workers
    predecessors: Sequence[NodeHistory] = ()  # the nodes of the job's last few launches before
    # Only in a job of replica groups:
    size: int | None = None  # the most ranks that it has trained with
    relay: Sequence[list[Attempt]] = ()  # the attempts that trained after it, by group and round
    within: list["Transition"] = field(default_factory=list)  # the restarts of single groups there

    replica: bool = False  # it is one of those
    absent: list[tuple[float, int]] = field(default_factory=list)  # until when, so many ranks

    @property
    def latest(self) -> list[Attempt]:
        return self.running if self.restarted else self.ended

    @property
    def round(self) -> int | None:
        if self.size:
            return None  # each group counts its own
        return next((attempt.round for attempt in self.begun if attempt.round is not None), None)

    @property
    def world_size(self) -> int | None:
        return self.size if self.size and self.running else world_size(self.begun)

    @cached_property
    def clock_error(self) -> float:
        return max((a.node.clock_error for a in (*self.ended, *self.begun)), default=0.0)

    @property
    def restarted_at(self) -> float:
        return max(attempt.begun_at for attempt in self.begun)


def world_size(attempts: Sequence[Attempt]) -> int | None:
    return next((attempt.world_size for attempt in attempts if attempt.world_size), None)


def node_count(attempts: Sequence[Attempt]) -> int | None:
    return next((attempt.node_count for attempt in attempts if attempt.node_count), None)


def match_attempts(nodes: Sequence[NodeHistory], running: Collection[str] = ()) -> list[Transition]:
    """Return the startup, each restart, and last whatever followed the last worker start.

    Where the earlier rounds are summed up, it begins with the restart that ended the last of them.
    `running` then has the sources of that round's nodes.
    """
    firsts = [node.attempts[0] for node in nodes if node.attempts]
    before = [attempt for attempt in firsts if attempt.node.source in running]
    if rounds := _numbered_rounds(nodes) or counted_rounds(nodes):
        found = [Transition(old, new, new) for old, new in pairwise([before, *rounds])]
    elif started := [a for node in nodes for a in node.attempts if _is_open(a)]:
        found = _by_time(started, before, any(node.latest_step for node in nodes))
    else:
        found = [] if before else [Transition([], firsts, firsts)]
    # A failure before any worker started ends the startup, and what follows is a restart.
    begun = set() if before else set(found[0].begun)
    if failed := [a for a in firsts if not a.started and a.following in begun]:
        found[0].ended = failed
        found.insert(0, Transition([], failed, failed))
    last = found[-1].running if found else before
    waiting = [a.following for a in last if a.following and not a.replaced]
    return [*found, Transition(last, waiting, [], restarted=False)]


def _is_open(attempt: Attempt) -> bool:
    return attempt.started and attempt.ordinal >= attempt.node.folded


def are_in_order(nodes: Sequence[NodeHistory]) -> bool:
    """False where rounds have numbers that cannot be used, so that time has to do."""
    numbered = any(a.round is not None for node in nodes for a in node.attempts)
    return not numbered or _numbered_rounds(nodes) is not None


def _numbered_rounds(nodes: Sequence[NodeHistory]) -> list[list[Attempt]] | None:
    """Return each round's attempts, or None unless every node's round numbers rise."""
    rounds: dict[tuple[float, int], list[Attempt]] = defaultdict(list)
    for node in nodes:
        previous = float("-inf"), 0
        for attempt in node.attempts:
            if attempt.round is not None and (attempt.round, attempt.generation) > previous:
                previous = attempt.round, attempt.generation
                if _is_open(attempt):
                    rounds[previous].append(attempt)
            elif attempt.started:
                return None
    return [rounds[number] for number in sorted(rounds)]


def counted_rounds(nodes: Sequence[NodeHistory]) -> list[list[Attempt]]:
    """Return each round's attempts where rounds go unobserved but every node was in every one."""
    if not all(map(_shows_every_rendezvous, nodes)):
        return []
    met = [[attempt for attempt in node.attempts if attempt.started] for node in nodes]
    if len(set(map(len, met))) > 1 or any(a.node_count != len(met) for own in met for a in own):
        return []
    return [list(attempts) for attempts in zip(*met, strict=True)]


def _shows_every_rendezvous(node: NodeHistory) -> bool:
    meets_others = node.settings.get("backend") not in (None, "static")
    return meets_others and "rounds" in node.unobserved and "launcher_start" not in node.unobserved


def _by_time(attempts: list[Attempt], before: list[Attempt], job_steps: bool) -> list[Transition]:
    """Match attempts by time where rounds have no numbers, as under the static back end."""
    transitions = [Transition()]
    current = {attempt.node: attempt for attempt in before}
    joined: set[NodeHistory] = set()
    resumed = _Resumption()
    for attempt in _in_time_order(attempts):
        previous = current.get(attempt.node)
        if previous:
            late = resumed.before_end_of(previous, job_steps)
            starting_up = len(transitions) == 1 and not before
            opens_another = attempt.node in joined or starting_up or late
        else:
            opens_another = resumed.stopped_before(attempt)
        if opens_another and transitions[-1].begun:
            transitions[-1].running = _still_running(current, transitions[-1])
            transitions.append(Transition())
            joined, resumed = set(), _Resumption()
        if previous:
            transitions[-1].ended.append(previous)
        transitions[-1].begun.append(attempt)
        joined.add(attempt.node)
        resumed.add(attempt)
        current[attempt.node] = attempt
    transitions[-1].running = _still_running(current, transitions[-1])
    return transitions


def _in_time_order(attempts: list[Attempt]) -> list[Attempt]:
    """Sort attempts by time, keeping each node's own order even if its clock went back."""
    latest: dict[NodeHistory, float] = {}
    place = {}
    for attempt in attempts:
        began = attempt.begun_at
        place[attempt] = latest[attempt.node] = max(began, latest.get(attempt.node, began))
    return sorted(attempts, key=place.__getitem__)


def _still_running(current: dict[NodeHistory, Attempt], transition: Transition) -> list[Attempt]:
    """Return the attempts that go on, and move those of nodes left behind into `ended`."""
    attempts = sorted(current.values(), key=lambda a: (a.node.started_at, a.node.id))
    if transition.ended:
        begun, restarted_at = set(transition.begun), transition.restarted_at
        for attempt in attempts:
            if (
                attempt not in begun
                and attempt.node.until < restarted_at
                and not attempt.node.alive
            ):
                transition.ended.append(current.pop(attempt.node))
    return [attempt for attempt in attempts if attempt.node in current]


class _Resumption:
    """When the nodes that have restarted in a transition were back at work."""

    def __init__(self) -> None:
        self._started = float("-inf")
        self._stepped = self._stopped = float("inf")

    def add(self, attempt: Attempt) -> None:
        self._started = max(self._started, attempt.begun_at)
        if attempt.first_step is not None:
            self._stepped = min(self._stepped, attempt.first_step)
        self._stopped = min([self._stopped, *attempt.noticed])

    def stopped_before(self, newcomer: Attempt) -> bool:
        return self._stopped < (newcomer.rendezvous_completed or newcomer.begun_at)

    def before_end_of(self, attempt: Attempt, job_steps: bool) -> bool:
        own = [it.at for it in attempt.failures if not (it.only_left or blames_a_peer(it))]
        if job_steps:
            return self._stepped < min(own or attempt.noticed, default=float("-inf"))
        return bool(own) and self._started + thresholds.ECHO_S < min(own)
