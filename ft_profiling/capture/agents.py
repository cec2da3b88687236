"""What the journals say of the agents that a request is for."""

from collections.abc import Sequence

from ft_profiling.analysis.timeline.jobs import JobHistory
from ft_profiling.capture.request import Request
from ft_profiling.model.history import NodeHistory
from ft_profiling.model.ranks import MOST_RANKS

_TAKEN_WITHIN_S = 3.5


def is_alive(node: NodeHistory) -> bool:
    return node.alive and node.ended_at is None


class Agents:
    """Those of one launch."""

    def __init__(self, nodes: Sequence[NodeHistory]) -> None:
        self.nodes = nodes
        self.any_alive = any(map(is_alive, nodes))
        self._by_journal = {node.source: node for node in nodes}
        self._by_rank: dict[int, NodeHistory] = {}
        for node in sorted(nodes, key=lambda node: (is_alive(node), node.until)):
            self._by_rank.update(dict.fromkeys(_likely_ranks(node), node))

    @classmethod
    def asked_by(cls, request: Request, jobs: Sequence[JobHistory]) -> "Agents":
        launches = (launch for job in jobs for launch in job.launches)
        return cls(next((it.nodes for it in launches if any(map(request.names, it.nodes))), []))

    def world_size(self, first: bool = False) -> int | None:
        """Of the latest rendezvous, or of the first."""
        sizes = [
            (attempt.begun_at, attempt.world_size)
            for node in self.nodes
            for attempt in node.attempts
            if attempt.world_size
        ]
        return (min if first else max)(sizes)[1] if sizes else None

    def why_gone(self, rank: int, journal: str | None, age_s: float) -> str | None:
        """None while an agent may still serve this rank. `journal` has taken it on."""
        node = self._by_journal.get(journal) if journal else self._by_rank.get(rank)
        # Nodes of unequal sizes upset the guess at a rank's node, so the living get their turn.
        sure = journal or not self.any_alive or age_s > _TAKEN_WITHIN_S
        if node is not None and not is_alive(node) and sure:
            how = "has ended" if node.ended_at is not None else "was killed, or is silent"
            return f"the agent on {node.id} {how}"
        return None if self.any_alive else "the job is not running"


def _likely_ranks(node: NodeHistory) -> range:
    for attempt in reversed(node.attempts):
        if attempt.world_size and attempt.node_count and attempt.group_rank is not None:
            each = min(attempt.world_size, MOST_RANKS) // attempt.node_count
            return range(attempt.group_rank * each, (attempt.group_rank + 1) * each)
    return range(0)
