"""Tells of each cycle once, as soon as its end is known."""

from collections.abc import Callable, Sequence

from ft_profiling.analysis.account import Account
from ft_profiling.analysis.node_view import node_cycles
from ft_profiling.history import NodeHistory
from ft_profiling.journal import Record
from ft_profiling.reports.text import cycle_line
from ft_profiling.settings import Settings


class Announcer:
    """Used on the recorder's thread. `say(text, level)` may be called from any."""

    def __init__(self, settings: Settings, header: Record, say: Callable[[str, int], None]) -> None:
        self._say = say
        self._told: dict[NodeHistory, int] = {}

    def announce(self, nodes: Sequence[NodeHistory], account: Callable[[], Account]) -> None:
        """`account` gives the whole story so far, at a cost that grows with the job."""
        for node in nodes:
            told, known = self._told.get(node, 0), _cycles_ended(node)
            if known > told:
                self._told[node] = known
                for view in node_cycles(node, told)[: known - told]:
                    self._say(cycle_line(view.cycle, view.node_id), 20)

    def finish(self, deadline: float) -> None:
        pass


def _cycles_ended(node: NodeHistory) -> int:
    """Cycle n leads to attempt n, and ends at its first step or at its failure."""
    if node.ended_at is not None:
        return len(node.attempts) + 2
    if not node.attempts:
        return 0
    last = node.attempts[-1]
    stepped = last.slowest.settled if last.slowest else last.steps is not None
    return len(node.attempts) - (not (stepped or last.stops))
