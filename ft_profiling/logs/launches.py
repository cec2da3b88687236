"""Launchers' lifetimes, joined into launches and made ready for the analysis.

A journal's silence means that its node is gone. A log's means only that nothing happened.
"""

import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ft_profiling.history import NodeHistory
from ft_profiling.logs.agent import LoggedAgent

_STARTS_APART_S = 60.0
_COLLECTIVE_TIMEOUT_S = 1800.0
_AFTER_S = 0.001


@dataclass
class LoggedLaunch:
    agents: list[LoggedAgent] = field(default_factory=list)
    last_seen: float = float("-inf")
    ended: bool = True
    outputs: set[tuple[str, str]] = field(default_factory=set)
    counted_rounds: bool = False  # its rounds are our count, not the rendezvous's own numbers

    def add(self, agent: LoggedAgent) -> None:
        self.agents.append(agent)
        self.last_seen = max(self.last_seen, agent.node.last_seen)
        self.ended = self.ended and agent.node.outcome is not None
        self.outputs.add((agent.file, agent.label))

    def takes(self, agent: LoggedAgent) -> bool:
        gap = agent.node.started_at - self.last_seen
        if agent.openings:
            return gap < (0 if self.ended else _STARTS_APART_S)
        # Its first line is about a failure, which may be the echo of one elsewhere.
        elsewhere = (agent.file, agent.label) not in self.outputs
        return gap < _STARTS_APART_S or (
            elsewhere and (not self.ended or gap < _COLLECTIVE_TIMEOUT_S)
        )


def assemble(agents: Sequence[LoggedAgent], unix: Callable[[float], float]) -> list[LoggedLaunch]:
    distinct = {_identity(agent): agent for agent in agents}
    for agent in distinct.values():
        _set_times(agent.node, unix)
    launches = list(_group(sorted(distinct.values(), key=lambda agent: agent.node.started_at)))
    taken: Counter[str] = Counter()
    for launch in launches:
        name = time.strftime("log-%Y%m%d-%H%M%S", time.gmtime(launch.agents[0].node.started_at))
        taken[name] += 1
        _name(launch.agents, name if taken[name] == 1 else f"{name}-{taken[name]}")
        _count_rounds(launch)
        _fill_silences(launch)
    return launches


def _identity(agent: LoggedAgent) -> Hashable:
    """Equal for the same log given twice."""
    node = agent.node
    ranks = tuple(attempt.group_rank for attempt in node.attempts)
    return agent.label, agent.pid, node.host, node.started_at, node.last_seen, ranks


def _set_times(node: NodeHistory, unix: Callable[[float], float]) -> None:
    def convert(fact: Any, *names: str) -> None:
        for name in names:
            if (reading := getattr(fact, name)) is not None:
                setattr(fact, name, unix(reading))

    convert(node, "started_at", "last_seen")
    for span in node.spans:
        convert(span, "start", "end")
    for attempt in node.attempts:
        convert(attempt, "rendezvous_started", "rendezvous_completed")
        convert(attempt, "start_started", "start_completed", "finished_at")
        for stop in attempt.stops:
            convert(stop, "detected", "terminated")
        for failure in attempt.failures:
            convert(failure, "at")


def _group(agents: list[LoggedAgent]) -> Iterator[LoggedLaunch]:
    latest: dict[Hashable, LoggedLaunch] = {}
    for agent in agents:
        settings = agent.node.settings
        alone = settings.get("max_nodes") == 1 or settings.get("endpoint", "").endswith(":0")
        # Nodes may spell the store's host in different ways.
        port = settings.get("endpoint", "").rpartition(":")[2]
        place = agent if alone else (port, settings.get("run_id"))
        launch = latest.get(place)
        if launch is None or not launch.takes(agent):
            launch = latest[place] = LoggedLaunch()
            launch.add(agent)
            yield launch
        else:
            launch.add(agent)


def _name(agents: list[LoggedAgent], launch: str) -> None:
    choices = [_names_for(agent, len(agents) > 1) for agent in agents]
    uses = Counter(name for names in choices for name in set(names))
    for number, (agent, names) in enumerate(zip(agents, choices, strict=True)):
        node = agent.node
        node.id = next((name for name in names if uses[name] == 1), names[0])
        node.source, node.own_launch, node.agreed_launch = f"{launch}/{number}", launch, launch


def _names_for(agent: LoggedAgent, among_others: bool) -> list[str]:
    """The most telling first. A lone node's name does not depend on how its log was saved."""
    label = agent.label if among_others else ""
    ranks = [a.group_rank for a in agent.node.attempts if a.group_rank is not None]
    names = [
        agent.node.host,
        "" if label.isdecimal() else label,
        f"node-{ranks[0]}" if ranks else "",
        f"task-{label}" if label.isdecimal() else "",
        Path(agent.file.removesuffix(".gz")).stem if among_others else "",
    ]
    return [*filter(None, names), f"pid-{agent.pid}" if agent.pid else "node"]


def _count_rounds(launch: LoggedLaunch) -> None:
    """torchrun does not log rounds. Where all nodes met each time, counting aligns their clocks."""
    met = [[a for a in agent.node.attempts if a.started] for agent in launch.agents]
    launch.counted_rounds = all(
        agent.openings
        and agent.node.settings.get("backend") not in (None, "static")
        and len(attempts) == len(met[0])
        and all(a.round is None and a.node_count == len(met) for a in attempts)
        for agent, attempts in zip(launch.agents, met, strict=True)
    )
    for attempts in met if launch.counted_rounds else ():
        for number, attempt in enumerate(attempts):
            attempt.round = number


def _fill_silences(launch: LoggedLaunch) -> None:
    nodes = [agent.node for agent in launch.agents]
    start = nodes[0].started_at
    noticed = sorted(
        s.detected for node in nodes for a in node.attempts for s in a.stops if s.detected
    )
    last_met = _last_rendezvous(nodes)
    for agent in launch.agents:
        node = agent.node
        if not (agent.logs_starts or node.settings):
            _assume_it_ran(agent, start)
        if node.attempts and (stops := node.attempts[-1].stops) and stops[-1].terminated is None:
            node.begin_attempt()  # or its termination would count as ending with the log
        if node.outcome:
            node.ended_at = node.last_seen
        elif agent.logs_starts and node.last_seen < last_met and not launch.counted_rounds:
            # It went at some time before the others noticed.
            if (index := bisect_left(noticed, node.last_seen)) < len(noticed):
                node.last_seen = noticed[index] + _AFTER_S
        else:
            node.last_seen = launch.last_seen


def _assume_it_ran(agent: LoggedAgent, launch_start: float) -> None:
    node = agent.node
    if not node.attempts:
        node.begin_attempt().start_completed = node.started_at
    if not agent.openings:
        node.started_at = launch_start
        if node.attempts[0].started:
            node.attempts[0].start_completed = launch_start


def _last_rendezvous(nodes: list[NodeHistory]) -> float:
    """When the last one began that led to workers. Under the static back end nodes meet alone."""
    met = (n for n in nodes if n.settings.get("backend") != "static")
    return max((a.rendezvous_started or 0 for n in met for a in n.attempts if a.started), default=0)
