"""The nodes that caused a job's failures."""

from collections import Counter, defaultdict
from typing import NamedTuple

from ft_profiling.model.report import Node, Report
from ft_profiling.render import figures
from ft_profiling.render.html.cycles import Entry


class FailingNode(NamedTuple):
    node: Node
    entries: list[Entry]
    lost: figures.Figure
    kinds: list[tuple[str, int]]


def most_failing(report: Report, entries: list[Entry]) -> list[FailingNode]:
    """The worst first."""
    caused: dict[str | None, list[Entry]] = defaultdict(list)
    for entry in entries:
        caused[entry.culprit].append(entry)
    found = [_failing(node, caused[node.id]) for node in report.nodes if node.failures_caused]
    return sorted(found, key=lambda own: (-own.node.failures_caused, -(own.lost.value or 0)))


def _failing(node: Node, entries: list[Entry]) -> FailingNode:
    kinds = Counter(entry.cycle.cause.kind for entry in entries if entry.cycle.cause)
    lost = figures.total(entry.lost for entry in entries if entry.lost)
    return FailingNode(node, entries, lost, kinds.most_common(3))
