"""All the logs of one report."""

from collections.abc import Callable
from io import BufferedIOBase

from ft_profiling.analysis.account import Account
from ft_profiling.history import NodeHistory
from ft_profiling.logs.agent import TEXT_KEPT, LoggedAgent, MemoryBudget
from ft_profiling.logs.caveats import amend
from ft_profiling.logs.dates import Calendar
from ft_profiling.logs.launches import LoggedLaunch, assemble
from ft_profiling.logs.reader import LogReader


class Logs:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._calendar, self._budget = Calendar(), MemoryBudget()
        self._agents: list[LoggedAgent] = []
        self._launches: dict[str, LoggedLaunch] = {}
        self._assumed: str | None = None

    def __contains__(self, job_id: object) -> bool:
        return job_id in self._launches

    def read(self, file: BufferedIOBase, name: str, written_at: float) -> str | None:
        """Returns why the file is of no use, if it is of none."""
        reader = LogReader(name, self._calendar, self._budget, self._warn)
        agents = reader.read(file)
        if not agents:
            return reader.why_none
        self._agents += agents
        self._calendar.written_at(written_at)
        return None

    def histories(self) -> list[NodeHistory]:
        """Call it once, after the last log."""
        if not self._agents:
            return []
        self._assumed = self._calendar.settle()
        if self._budget.text < 0:
            self._warn(f"Tracebacks after the first {TEXT_KEPT >> 20} MiB of them were left out.")
        launches = assemble(self._agents, self._calendar.unix)
        self._launches = {launch.agents[0].node.launch: launch for launch in launches}
        return [agent.node for launch in launches for agent in launch.agents]

    def amend(self, account: Account) -> Account:
        amended = amend(account, self._launches[account.job.id])
        return amended.with_warnings([self._assumed] if self._assumed else [])
