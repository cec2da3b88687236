"""Matches the attempts of replica groups, each of which can fail and return while others train.

Each group's rounds are its *lives*. Lives that hand the weights on without a break are a *relay*.
Between two relays the whole job restarts. Within one, only a replica does.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ft_profiling.analysis import thresholds
from ft_profiling.analysis.timeline.progress import lead_attempt
from ft_profiling.analysis.timeline.transitions import Transition, match_attempts, world_size
from ft_profiling.model.history import Attempt, NodeHistory


@dataclass(eq=False)
class _Life:
    attempts: list[Attempt]

    def __post_init__(self) -> None:
        attempts, lead = self.attempts, lead_attempt(self.attempts)
        names = (attempt.node.settings.get("replica") for attempt in attempts)
        self.name: str = next(filter(None, names), attempts[0].node.launch)
        self.began, self.over_at = max(a.begun_at for a in attempts), min(map(_over_at, attempts))
        self.cut_short = self.over_at < math.inf and not all(a.finished_at for a in attempts)
        self.stepped = lead is not None
        # One that never steps stands only for the ranks that it came to replace.
        self.ranks = (world_size(attempts) or 1) * self.stepped
        self.first_at, self.last_at = math.inf, self.over_at
        self.first, self.last = math.inf, -math.inf
        if lead and (steps := lead.steps):
            self.first_at, self.last_at = steps.times[0], steps.times[-1]
            self.first, self.last = steps.numbers[0], steps.numbers[-1]

    @property
    def at_work(self) -> bool:
        return self.stepped and self.over_at == math.inf

    def outlasts(self, other: "_Life") -> bool:
        """One that fails as a result may still get a step further."""
        if not other.stepped:
            return self.at_work or (self.stepped and self.last_at > other.over_at)
        return self.at_work or self.last > other.last + self.cut_short


def _over_at(attempt: Attempt) -> float:
    """Infinite while it goes on."""
    signs = [*attempt.noticed, *(failure.at for failure in attempt.failures)]
    signs += [attempt.finished_at] if attempt.finished_at else []
    signs += [attempt.following.begun_at] if attempt.following else []
    signs += [] if attempt.node.alive else [attempt.node.until]
    stall = attempt.stalls[-1] if attempt.stalls else None
    if stall and stall.reported and (attempt.last_step or math.inf) <= stall.seen_at:
        signs.append(stall.since)
    return min(signs, default=math.inf)


def match_replicas(nodes: Sequence[NodeHistory]) -> list[Transition]:
    """As `match_attempts`. The restarts of single replicas are `within` those of the whole job."""
    groups: dict[str, list[NodeHistory]] = defaultdict(list)
    for node in nodes:
        groups[node.launch].append(node)
    rounds = (it for group in groups.values() for it in match_attempts(group))
    lives = [_Life(it.begun) for it in rounds if it.restarted and it.begun]
    if not any(life.stepped for life in lives):
        return match_attempts(nodes)
    found: list[Transition] = []
    ended: list[Attempt] = []
    size = 0
    for relay in _relays(lives):
        # Where nobody trains, several tries with no step between them are one restart.
        tries = _tries_before(relay) if found else []
        relay = [life for life in relay if life not in tries]
        leavers = [life for life in relay if _left_early(life, relay)]
        found.append(_with_replicas([*ended, *_attempts(tries)], relay, leavers, size))
        size = [found[-1], *found[-1].within][-1].size or 0
        stayed = [life for life in relay if life not in leavers]
        ended = _attempts([life for life in stayed if life.stepped] or stayed)
    return [*found, Transition(ended, [], [], restarted=False, size=size)]


def of_one_group(attempts: list[Attempt]) -> list[Attempt]:
    """All groups number their ranks alike, so only one's can be compared."""
    lead = lead_attempt(attempts)
    if lead is None or "replica" not in lead.node.settings:
        return attempts
    return [attempt for attempt in attempts if attempt.node.launch == lead.node.launch]


def _attempts(lives: Iterable[_Life]) -> list[Attempt]:
    return [attempt for life in lives for attempt in life.attempts]


def _relays(lives: list[_Life]) -> Iterator[list[_Life]]:
    """Each in the order of its lives' starts. The last may have no step yet."""
    relays: list[list[_Life]] = []
    for life in sorted((it for it in lives if it.stepped), key=lambda it: it.first_at):
        if not relays or not any(_took_over(life, other) for other in relays[-1]):
            relays.append([])
        relays[-1].append(life)
    stepless = [life for life in lives if not life.stepped]
    for relay in relays:
        until = max(math.inf if life.at_work else life.last_at for life in relay)
        relay += [life for life in stepless if life.began <= until]
        stepless = [life for life in stepless if life.began > until]
    for relay in filter(None, [*relays, stepless]):
        yield sorted(relay, key=lambda life: life.began)


def _took_over(life: _Life, earlier: _Life) -> bool:
    """Whether the two made a step together."""
    soon = life.first_at <= earlier.last_at + thresholds.CLOCKS_DIFFER_S
    return (
        earlier.at_work or life.first_at <= earlier.last_at or (soon and life.first == earlier.last)
    )


def _tries_before(relay: list[_Life]) -> list[_Life]:
    if (first_at := min(life.first_at for life in relay)) < math.inf:
        return [life for life in relay if life.over_at < first_at and not life.stepped]
    latest = {life.name: life for life in relay}
    return [life for life in relay if latest[life.name] is not life]


def _left_early(life: _Life, relay: list[_Life]) -> bool:
    """A scheduler's signal to the whole job reaches one group after another."""
    if not life.cut_short:
        return False
    others = [other for other in relay if other.outlasts(life)]
    told = any(it.type == "interrupted" for attempt in life.attempts for it in attempt.failures)
    soon = life.over_at + thresholds.SLOW_TO_LEAVE_S
    with_all = told and all(it.began < life.over_at and it.over_at < soon for it in others)
    return bool(others) and not with_all


def _successors(relay: list[_Life], leavers: list[_Life]) -> dict[_Life, _Life]:
    """A newcomer takes the place of its namesake, or else of whoever has been missing longest."""
    found: dict[_Life, _Life] = {}
    vacant = sorted(leavers, key=lambda life: life.over_at)
    for life in relay:
        if gone := [it for it in vacant if it.last_at < life.began and it is not life]:
            replaced = next((it for it in gone if it.name == life.name), gone[0])
            vacant.remove(replaced)
            found[replaced], life.ranks = life, life.ranks or replaced.ranks
    return found


def _with_replicas(
    ended: list[Attempt], relay: list[_Life], leavers: list[_Life], size_before: int
) -> Transition:
    """The job's start or restart that led to a relay."""
    first, successors = min(life.first for life in relay), _successors(relay, leavers)
    founders = [life for life in relay if life.first == first]
    whole = Transition(ended, _attempts(founders), relay=[life.attempts for life in relay])
    missing = size_before - sum(life.ranks for life in founders)
    for life in sorted(relay, key=lambda life: life.first_at):
        if missing > 0 and life.stepped and life not in (*founders, *successors.values()):
            whole.absent.append((life.first_at, min(missing, life.ranks)))
            missing -= life.ranks
    whole.absent += [(math.inf, missing)] * (missing > 0)
    leavers = sorted(leavers, key=lambda life: life.over_at)
    for life in leavers:
        begun = successors[life].attempts if life in successors else []
        absent = [(math.inf, life.ranks)]
        whole.within.append(
            Transition(life.attempts, begun, restarted=bool(begun), replica=True, absent=absent)
        )
    sizes = [(life.first_at, _size_at(life.first, relay)) for life in relay if life.stepped]
    bounds = [*(life.over_at for life in leavers), math.inf]
    for index, transition in enumerate([whole, *whole.within]):
        gone = set(leavers[:index])
        present = (life for life in relay if life not in gone and life.began <= bounds[index])
        transition.running = list(dict.fromkeys([*transition.begun, *_attempts(present)]))
        so_far = (size for at, size in sizes if at <= max(bounds[index], founders[0].first_at))
        transition.size = max([size_before, *so_far])
    return whole


def _size_at(step: float, relay: list[_Life]) -> int:
    return sum(life.ranks for life in relay if life.first <= step <= life.last)
