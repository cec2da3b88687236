"""Which agent's workers printed an error, where the lines of several nodes are in one log."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence

from ft_profiling.sources.logs.agent import LoggedAgent
from ft_profiling.sources.logs.blame import Teardown
from ft_profiling.sources.logs.worker_errors import LoggedError


def place_errors(
    agents: Sequence[LoggedAgent], unclaimed: list[LoggedError], until: float
) -> list[LoggedError]:
    """Move the errors of the last stop to their agents. Return those of no agent in the log."""
    by_origin: dict[tuple[str, str], list[LoggedAgent]] = defaultdict(list)
    for agent in agents:
        by_origin[agent.file, agent.label].append(agent)
    finders = {origin: _Finder(near) for origin, near in by_origin.items()}
    anywhere, homeless = _Finder(agents), []
    for agent in agents:
        homeless += _give_away(agent, finders[agent.file, agent.label], until)
    for error in unclaimed:
        finder = finders.get(error.origin, anywhere)
        owner = finder.owner(error, labelled=bool(error.origin[1]) and finder is not anywhere)
        if owner is None:
            homeless.append(error)
        elif _counts(error, owner):
            _give(owner, error, until)
    for near in by_origin.values():
        _share_nameless([agent.teardown for agent in near if agent.teardown])
    _doubt_bare_exits([agent.teardown for agent in agents if agent.teardown])
    return homeless


def _share_nameless(teardowns: list[Teardown]) -> None:
    """The first launcher to speak claims all errors without a rank, even more than it ran."""
    for first in [it for it in teardowns if it.errors][:1]:
        nameless = [error for error in first.errors if error.rank is None]
        spare = sum(error.copies for error in nameless) - first.fewest_workers
        for teardown in teardowns:
            if spare > 0 and teardown.is_a_bare_exit:
                teardown.errors = nameless[-teardown.fewest_workers :]
                spare -= teardown.fewest_workers


def _doubt_bare_exits(teardowns: list[Teardown]) -> None:
    bare = [teardown for teardown in teardowns if teardown.is_a_bare_exit]
    for teardown in bare if len(bare) > 1 else ():
        teardown.guessed = True


class _Finder:
    def __init__(self, agents: Sequence[LoggedAgent]) -> None:
        self._agents = agents
        placed = ((ranks, agent) for agent in agents if (ranks := agent.ranks))
        self._placed = sorted(placed, key=lambda pair: pair[0].start)
        self._starts = [ranks.start for ranks, _ in self._placed]
        self.unplaced = [agent for agent in agents if not agent.ranks]

    def owner(self, error: LoggedError, labelled: bool) -> LoggedAgent | None:
        if len(self._agents) == 1 and (labelled or error.rank is None):
            return self._agents[0]
        if error.rank is None:
            lacking = (a for a in self._agents if a.teardown and a.teardown.deaths)
            return next((a for a in lacking if a.teardown and not a.teardown.errors), None)
        index = bisect_right(self._starts, error.rank) - 1
        if index >= 0:
            ranks, agent = self._placed[index]
            if error.rank in ranks or (not self.unplaced and _may_have_run(agent, error.rank)):
                return agent
        return self.unplaced[0] if len(self.unplaced) == 1 else None


def _may_have_run(agent: LoggedAgent, rank: int) -> bool:
    """A launcher lists no worker that dies while it stops the others.

    Where its first lines are in the log, those of another node would be too.
    """
    ranks = agent.ranks or range(0)
    whole = agent.pid is not None and bool(agent.openings)
    return whole and agent.workers is None and rank < ranks.stop + len(ranks)


def _give_away(agent: LoggedAgent, finder: _Finder, until: float) -> list[LoggedError]:
    """Pass on the errors that the agent claimed, and that the tables put on another node."""
    teardown, ranks, homeless = agent.teardown, agent.ranks, []
    if teardown is None or (not ranks and not agent.node.outcome):
        return []
    errors, teardown.errors = teardown.errors, []
    for error in errors:
        owner = agent if error.rank is None else finder.owner(error, bool(agent.label))
        if owner is agent or (owner is None and not ranks):
            teardown.errors.append(error)
        elif owner:
            _give(owner, error, until)
        else:
            homeless.append(error)
    if ranks and all(error.rank is not None for error in errors):
        teardown.guessed = False
    return homeless


def _give(agent: LoggedAgent, error: LoggedError, until: float) -> None:
    teardown = agent.last_teardown(agent.node.last_seen if agent.node.outcome else until)
    teardown.errors.append(error)


def _counts(error: LoggedError, agent: LoggedAgent) -> bool:
    """Say whether an error that no agent claimed may have caused this one's end."""
    teardown = agent.teardown
    if agent.node.outcome == "succeeded":
        return False
    if teardown is None or error.origin[0] != agent.file:
        return error.uncaught
    if error.index <= teardown.errors_before:
        return error.uncaught or bool(teardown.deaths)
    if teardown.deaths and not agent.node.outcome:
        return error.uncaught and agent.output_followed  # in the attempt after that stop
    # After the agent's signal, only a worker that it found dead has an error of its own.
    first = agent.first_rank or 0
    dead = (d for pid, d in teardown.deaths.items() if pid not in teardown.signalled)
    return error.uncaught and any(first + (d.local_rank or 0) == error.rank for d in dead)
