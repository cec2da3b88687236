"""The report's row for each node."""

from collections import Counter
from collections.abc import Container, Sequence

from ft_profiling.analysis.hangs import open_stall
from ft_profiling.history import NodeHistory
from ft_profiling.report import Cycle, Node


def describe_nodes(
    histories: Sequence[NodeHistory],
    cycles: Sequence[Cycle],
    unrecorded: Container[NodeHistory] = (),
) -> list[Node]:
    """A node that was launched several times has one row, for its latest life."""
    caused = Counter(
        cycle.cause.node
        for cycle in cycles
        if cycle.cause and cycle.cause.is_failure and cycle.cause.certain
    )
    latest = {node.id: node for node in sorted(histories, key=lambda node: node.started_at)}
    return [
        _describe(node, caused[name], node in unrecorded) for name, node in sorted(latest.items())
    ]


def _describe(node: NodeHistory, failures: int, unrecorded: bool) -> Node:
    steps = next((attempt.steps for attempt in reversed(node.attempts) if attempt.steps), None)
    return Node(
        id=node.id,
        host=node.host,
        failures_caused=failures,
        state="unknown" if unrecorded else _state(node),
        step=steps.numbers[-1] if steps else None,
        last_step_at=round(steps.times[-1], 6) if steps else None,
    )


def _state(node: NodeHistory) -> str:
    if node.ended_at is not None:
        return "ended"
    if not node.alive:
        return "lost"
    if not node.attempts:
        return "starting"
    attempt = node.attempts[-1]
    if attempt.stops or not attempt.started:
        return "restarting" if attempt.stops or attempt.ordinal else "starting"
    stall = open_stall(attempt)
    return "stalled" if stall and stall.reported else "running"
