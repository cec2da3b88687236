"""The names of the launches and nodes that were found in logs."""

import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ft_profiling.model.history import NodeHistory
from ft_profiling.sources.logs.agent import LoggedAgent
from ft_profiling.sources.logs.launches import LoggedLaunch

_NAMELESS = "node"


def name_launch(launch: LoggedLaunch, others: Sequence[NodeHistory], taken: Counter[str]) -> None:
    """Name a launch, its agents and its other nodes. `taken` counts the launches' names."""
    agents = launch.agents
    nodes = [*(agent.node for agent in agents), *others]
    start = min(node.started_at for node in nodes)
    name = time.strftime("log-%Y%m%d-%H%M%S", time.gmtime(start))
    taken[name] += 1
    launch.name = name if taken[name] == 1 else f"{name}-{taken[name]}"
    choices = [_names_for(agent, len(agents) > 1) for agent in agents]
    uses = Counter(name for names in choices for name in set(names))
    for agent, names in zip(agents, choices, strict=True):
        agent.node.id = next((name for name in names if uses[name] == 1), names[0])
        if not agent.node.host and not _is_its_label(agent):
            agent.node.unobserved["host"] = None
    for node in others:
        node.id = node.host or "unknown"
    for number, node in enumerate(nodes):
        node.source = f"{launch.name}/{number}"
        node.own_launch = node.agreed_launch = launch.name
        node.continues = launch.follows.name if launch.follows else None
        if not node.host and node.id in (_NAMELESS, "unknown"):
            node.unobserved.update({"host": None, "placement": None})


def _is_its_label(agent: LoggedAgent) -> bool:
    return agent.node.id == agent.label and not agent.label.isdecimal()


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
    return [*filter(None, names), f"pid-{agent.pid}" if agent.pid else _NAMELESS]
