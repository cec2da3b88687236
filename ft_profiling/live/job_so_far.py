"""A running job's report, which costs more the longer it runs, and so is made ever more rarely."""

import time
from collections.abc import Callable
from pathlib import Path

from ft_profiling.analysis.account import Account
from ft_profiling.history import NodeHistory
from ft_profiling.live.predecessors import Predecessors
from ft_profiling.report import Report
from ft_profiling.system.sidecar import Executor

AccountUpTo = Callable[[float], Account]

_REST = 200  # times as long as the work took: half a percent of a core
_FREE_S = 0.005  # a short job's report is so cheap that it need not wait


class JobSoFar:
    """Used on the recorder's thread."""

    def __init__(self, directory: Path, executor: Executor) -> None:
        self.predecessors = Predecessors(directory, executor)
        self._rested_at = 0.0

    @property
    def affordable(self) -> bool:
        return time.monotonic() >= self._rested_at

    def report(self, node: NodeHistory, account: AccountUpTo) -> Report:
        """Up to the node's latest step or event."""
        began = time.thread_time()
        report = self.predecessors.whole(account(node.last_seen))
        cost = time.thread_time() - began
        self._rested_at = time.monotonic() + _REST * max(0.0, cost - _FREE_S)
        return report
