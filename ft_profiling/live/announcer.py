"""Tells of each cycle once, as soon as its end is known."""

import logging
from collections.abc import Callable, Sequence

from ft_profiling.analysis.node_view import NodeCycle, node_cycles
from ft_profiling.history import NodeHistory
from ft_profiling.live.feed import Feed
from ft_profiling.live.job_so_far import AccountUpTo
from ft_profiling.reports.text import cycle_line


class Announcer:
    """Used on the recorder's thread. `say(text, level)` may be called from any."""

    def __init__(self, feed: Feed, say: Callable[[str, int], None]) -> None:
        self._say = say
        self._told: dict[NodeHistory, int] = {}
        self._feed = feed

    def announce(self, nodes: Sequence[NodeHistory], account: AccountUpTo) -> None:
        """`account` gives the whole story so far, at a cost that grows with the job."""
        ended = [view for node in nodes for view in self._newly_ended(node)]
        for view in ended:
            self._say(cycle_line(view.cycle, view.node_id), logging.INFO)
        self._feed.update(nodes, ended, account)

    def losses(self) -> list[str]:
        """The warnings about dropped cycles, for the journal to keep."""
        return self._feed.losses()

    def finish(self, deadline: float) -> None:
        self._feed.finish(deadline)

    def _newly_ended(self, node: NodeHistory) -> list[NodeCycle]:
        told, known = self._told.get(node, 0), node.cycles_ended
        if known <= told:
            return []
        self._told[node] = known
        return node_cycles(node, told)[: known - told]
