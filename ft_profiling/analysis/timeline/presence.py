"""How long a node was in its launch, where its source cannot show that.

A journal's silence means that its node is gone. A log's means only that nothing happened.
"""

from bisect import bisect_left
from collections.abc import Sequence

from ft_profiling.analysis.timeline.transitions import counted_rounds
from ft_profiling.model.history import NodeHistory

_JUST_AFTER_S = 0.001


def with_presence(nodes: Sequence[NodeHistory]) -> list[NodeHistory]:
    """Take each such node to have run throughout the launch, unless it missed a rendezvous."""
    nodes = [node.copy() for node in nodes]
    start, end = min(node.started_at for node in nodes), max(node.last_seen for node in nodes)
    noticed = sorted(at for node in nodes for attempt in node.attempts for at in attempt.noticed)
    last_met = 0.0 if counted_rounds(nodes) else _last_rendezvous(nodes)
    for node in nodes:
        if "worker_starts" in node.unobserved:
            _presume_running(node, start)
        if "liveness" not in node.unobserved or node.ended_at is not None:
            continue
        took_part = any(a.rendezvous_started or a.start_completed for a in node.attempts)
        if not took_part or node.last_seen >= last_met:
            node.last_seen = end
        elif (index := bisect_left(noticed, node.last_seen)) < len(noticed):
            # It went at some time before the others noticed.
            node.last_seen = noticed[index] + _JUST_AFTER_S
    return nodes


def _presume_running(node: NodeHistory, launch_start: float) -> None:
    if not node.attempts:
        node.begin_attempt().start_unseen = True
    if "launcher_start" in node.unobserved:
        node.started_at = launch_start


def _last_rendezvous(nodes: Sequence[NodeHistory]) -> float:
    """When the last one began that led to workers. Under the static back end nodes meet alone."""
    met = (attempt for node in nodes if not node.static for attempt in node.attempts)
    return max((attempt.rendezvous_started or 0 for attempt in met if attempt.started), default=0)
