"""The nodes that were short of processor time or memory during a cycle."""

from collections import defaultdict

from ft_profiling.analysis.thresholds import NEARLY_FULL
from ft_profiling.model.quantities import counted, duration
from ft_profiling.model.report import Cycle, Resources

_THROTTLED_SHARE = 0.1
_SHORTEST_THROTTLING_S = 0.1


def shortages(cycle: Cycle) -> list[str]:
    """Each names its node, since it stands beside a cause that may be another node's."""
    nodes: dict[str, list[str]] = defaultdict(list)
    for used in _outliers(cycle):
        for shortage in _shortages(used, cycle):
            nodes[shortage].append(used.node)
    return [f"{shortage} on {_named(*nodes[shortage])}" for shortage in sorted(nodes)]


def starved_nodes(cycle: Cycle) -> list[list[str]]:
    """A row for each, the worst first."""
    return list(map(_row, _outliers(cycle)))


def _outliers(cycle: Cycle) -> list[Resources]:
    found = (used for used in cycle.resources if _shortages(used, cycle))
    return sorted(found, key=_severity, reverse=True)


def _named(first: str, *others: str) -> str:
    return f"{first} and {counted(len(others), 'other node')}" if others else first


def _shortages(used: Resources, cycle: Cycle) -> list[str]:
    found = ["OOM kill"] if used.oom_kills else []
    if _fullness(used) >= NEARLY_FULL:
        found.append("memory nearly full")
    if (used.throttled_s or 0) > max(_SHORTEST_THROTTLING_S, _THROTTLED_SHARE * cycle.length_s):
        found.append("CPU throttled")
    return found


def _severity(used: Resources) -> tuple[int, float, float]:
    return used.oom_kills or 0, used.throttled_s or 0, _fullness(used)


def _fullness(used: Resources) -> float:
    return (used.memory_bytes or 0) / used.memory_limit_bytes if used.memory_limit_bytes else 0.0


def _row(used: Resources) -> list[str]:
    return [
        used.node,
        _against(used.cpu_cores, used.cpu_limit_cores, 1, "cores"),
        duration(used.throttled_s),
        _against(used.memory_bytes, used.memory_limit_bytes, 1 << 30, "GiB"),
        "-" if used.oom_kills is None else str(used.oom_kills),
    ]


def _against(amount: float | None, limit: float | None, size: int, unit: str) -> str:
    if amount is None:
        return "-"
    of_the_limit = "" if limit is None else f" of {limit / size:,.1f}"
    return f"{amount / size:,.1f}{of_the_limit} {unit}"
