"""The launchers that were found in logs, joined into launches and given names."""

import time
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ft_profiling.model.history import NodeHistory
from ft_profiling.sources.logs.agent import LoggedAgent

_STARTS_APART_S = 60.0
_COLLECTIVE_TIMEOUT_S = 1800.0


@dataclass
class _OpenLaunch:
    agents: list[LoggedAgent] = field(default_factory=list)
    last_seen: float = float("-inf")
    ended: bool = True
    outputs: set[tuple[str, str]] = field(default_factory=set)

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


def assemble(agents: Sequence[LoggedAgent]) -> list[NodeHistory]:
    """Return the launchers' histories, each with its name and its launch."""
    distinct = {_identity(agent): agent for agent in agents}.values()
    launches = _group(sorted(distinct, key=lambda agent: agent.node.started_at))
    taken: Counter[str] = Counter()
    for launch in launches:
        name = time.strftime("log-%Y%m%d-%H%M%S", time.gmtime(launch[0].node.started_at))
        taken[name] += 1
        _name(launch, name if taken[name] == 1 else f"{name}-{taken[name]}")
        warnings = list(_warnings(launch))
        for agent in launch:
            agent.node.warnings += warnings
    return [agent.node for launch in launches for agent in launch]


def _identity(agent: LoggedAgent) -> Hashable:
    """Return a key that is equal for the same log given twice."""
    node = agent.node
    ranks = tuple(attempt.group_rank for attempt in node.attempts)
    return agent.label, agent.pid, node.host, node.started_at, node.last_seen, ranks


def _group(agents: list[LoggedAgent]) -> list[list[LoggedAgent]]:
    launches = []
    latest: dict[Hashable, _OpenLaunch] = {}
    for agent in agents:
        settings = agent.node.settings
        alone = settings.get("max_nodes") == 1 or settings.get("endpoint", "").endswith(":0")
        # Nodes may spell the store's host in different ways.
        port = settings.get("endpoint", "").rpartition(":")[2]
        place = agent if alone else (port, settings.get("run_id"))
        launch = latest.get(place)
        if launch is None or not launch.takes(agent):
            launch = latest[place] = _OpenLaunch()
            launches.append(launch.agents)
        launch.add(agent)
    return launches


def _name(agents: list[LoggedAgent], launch: str) -> None:
    choices = [_names_for(agent, len(agents) > 1) for agent in agents]
    uses = Counter(name for names in choices for name in set(names))
    for number, (agent, names) in enumerate(zip(agents, choices, strict=True)):
        node = agent.node
        node.id = next((name for name in names if uses[name] == 1), names[0])
        node.source, node.own_launch, node.agreed_launch = f"{launch}/{number}", launch, launch


def _names_for(agent: LoggedAgent, among_others: bool) -> list[str]:
    """Return possible names, the best first. A lone node's ignore how its log was saved."""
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


def _warnings(agents: list[LoggedAgent]) -> Iterator[str]:
    if forced := sum(agent.forced for agent in agents):
        yield f"{forced} worker(s) outlasted the launcher's grace period and got its SIGKILL."
    if len(agents) > 1 and not all(agent.node.settings for agent in agents):
        yield (
            f"{len(agents)} launchers were taken as the nodes of one job, by their times "
            "alone, and their clocks as equal. If they are not, report on them one by one."
        )
