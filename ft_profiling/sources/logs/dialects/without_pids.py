"""Which launcher said a line at the INFO level, where torch printed no pid, as before 2.3.

Each launcher says the same things in the same order, so a line is given to one that has yet to
say it. That keeps their number and their times. Which ranks each ran is left to the final table.
"""

from collections.abc import Callable

from ft_profiling.sources.logs.agent import LoggedAgent
from ft_profiling.sources.logs.agents import LoggedAgents


def _has_not_begun(agent: LoggedAgent) -> bool:
    return not agent.node.attempts


def _is_to_meet(agent: LoggedAgent) -> bool:
    return not agent.node.attempts or agent.teardown is not None


def _is_meeting(agent: LoggedAgent) -> bool:
    return any(it.rendezvous_completed is None for it in agent.node.attempts[-1:])


def _is_starting(agent: LoggedAgent) -> bool:
    return any(not it.started for it in agent.node.attempts[-1:])


def _is_running(agent: LoggedAgent) -> bool:
    return agent.teardown is None


def _has_named_none(agent: LoggedAgent) -> bool:
    return not (agent.teardown and agent.teardown.deaths)


_MAY_SAY: dict[str, Callable[[LoggedAgent], bool]] = {
    "starting workers for": lambda it: _has_not_begun(it) and not _has_said(it, "starting workers"),
    "Rendezvous'ing": _is_to_meet,
    "Rendezvous complete": _is_meeting,
    "Starting worker group": _is_starting,
    "new nodes from": _is_running,
    "successfully finished": _is_running,
    "death signal": _is_running,
    "closing signal": _has_named_none,
    "failed (exitcode": _has_named_none,
}


def _has_said(agent: LoggedAgent, words: str) -> bool:
    return any(words in opening for opening in agent.openings)


def find_speaker(agents: LoggedAgents, label: str, message: str) -> None:
    """Make the launcher whose turn it is the one that lines without a pid belong to."""
    may_say = next((test for words, test in _MAY_SAY.items() if words in message), None)
    if may_say is None:
        return
    able = [
        agent
        for agent in agents.last_speakers(label)
        if agent.pid is None and agent.node.settings and not agent.node.outcome and may_say(agent)
    ]
    if may_say is _is_meeting and len(able) > 1:
        for agent in able:
            agent.shared = True
    if able:
        agents.takes_over(able[0])
